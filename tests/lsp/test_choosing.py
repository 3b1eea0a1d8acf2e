"""Which command a replay runs, and which run it belongs to. None of these programs needs torch."""

import asyncio
import os
import subprocess
import sys
import time

import pytest
from tests.lsp.editor import started_editor
from tests.lsp.projects import LOOKUP, lookup_crash

pytestmark = pytest.mark.asyncio(loop_scope="session")

SCRIPTS = {
    "train.py": "import model\n\nif __name__ == '__main__':\n    model.build()\n",
    "model.py": "def build():\n    width = 4\n    return width\n",
    "export.py": "import train\n",
    "plot.py": "print('plotted')\n",
}


async def titles(editor):
    return [run["title"] for run in (await editor.execute("listRuns"))["runs"]]


async def ran(editor, root, command, exit_code=0, **more):
    editor.end_run(editor.start_run(root, command, **more), exit_code)


async def test_one_fault_has_one_row_until_its_command_passes(editor, open_folder):
    root = open_folder(LOOKUP)
    await editor.crash(root, lookup_crash(root), f"{sys.executable} train.py")
    await ran(editor, root, "nohup python train.py &")
    await ran(editor, root, "python train.py", python=str(root / "other/bin/python"))
    await editor.crash(root, lookup_crash(root), "python train.py --small")
    assert len(editor.runs) == 2
    await editor.crash(root, lookup_crash(root), "python -u ./train.py", python=sys.executable)
    assert await titles(editor) == ["python -u ./train.py", "python train.py --small"]
    await ran(editor, root.parent, f"cd {root.name} && python train.py | tee log")
    await editor.until(lambda: len(editor.runs) == 1)
    assert await titles(editor) == ["python train.py --small"]


async def test_a_run_with_no_cwd_counts_as_run_in_the_folder_of_its_traceback(editor, open_folder):
    open_folder({"plot.py": ""})
    root = open_folder(LOOKUP)
    editor.client.protocol.notify(
        "torchsleuth/runStarted", {"runId": "a", "commandLine": "python train.py"}
    )
    editor.print("a", lookup_crash(root))
    editor.end_run("a", 1)
    await editor.until(lambda: editor.runs and editor.runs[0]["state"] == "ended")
    await ran(editor, root, "python train.py")
    await editor.until(lambda: not editor.runs)


async def test_a_log_keeps_only_a_command_that_meets_its_failure(editor, open_folder):
    others = {
        "usage.py": "import argparse; argparse.ArgumentParser().parse_args()",
        "broken.py": "[][0]",
    }
    root = open_folder({**LOOKUP, **others, "plot.py": ""})
    (root / "nohup.out").write_text(lookup_crash(root))
    written = int(time.time()) + 60
    os.utime(root / "nohup.out", (written, written))
    [log] = await editor.until(lambda: editor.runs)
    assert (log["state"], log["startedAt"]) == ("ended", written * 1000)

    for line, told in [
        ("pyhton train.py", "pyhton"),
        ("python trian.py", "trian.py"),
        ("python usage.py --epcohs", "unrecognized arguments: --epcohs"),
        ("python plot.py", "did not reach this failure"),
    ]:
        reply = await editor.execute("replay", runId=log["runId"], commandLine=line)
        assert reply["status"] == "refused" and told in reply["message"], reply["message"]
        assert (await editor.execute("listRuns"))["runs"] == [log]
    assert (await editor.execute("replay"))["status"] == "needsCommand"
    assert await editor.execute("listCommands", folder=root.as_uri()) == {"commands": []}

    await editor.execute("replay", runId=log["runId"], commandLine="python broken.py")
    assert await titles(editor) == ["python broken.py", "nohup.out"]
    assert editor.run(log["runId"]) == log

    reply = await editor.execute("replay", runId=log["runId"], commandLine="python train.py")
    assert reply["replay"]["outcome"] == "reproduced"
    assert reply["run"]["commandLine"] == "python train.py"
    await ran(editor, root, "./train.py")
    await editor.until(lambda: not editor.run(log["runId"]))


async def test_a_command_that_is_given_after_the_fix_is_kept(editor, open_folder):
    """It meets the failure only on the source as it was."""
    root = open_folder(LOOKUP)
    await editor.open(root / "train.py")
    run = (await editor.execute("explain", text=lookup_crash(root), folder=root.as_uri()))["run"]
    await editor.edit(root / "train.py", 'settings["rate"]', 'settings.get("rate", 0.1)')
    editor.save(root / "train.py")
    reply = await editor.execute("replay", runId=run["runId"], commandLine="python train.py")
    assert reply["status"] == "done", reply["message"]
    assert reply["run"]["commandLine"] == "python train.py"


async def test_a_changed_command_keeps_the_folder_and_replaces_the_title(editor, open_folder):
    root = open_folder({f"src/{name}": text for name, text in LOOKUP.items()})
    run = await editor.crash(root / "src", lookup_crash(root / "src"))
    reply = await editor.execute("replay", runId=run["runId"], commandLine="python train.py -v")
    assert reply["replay"]["outcome"] == "reproduced" and "python train.py -v" in reply["message"]
    assert await titles(editor) == ["python train.py -v"]


async def test_the_cursor_gets_the_command_that_reaches_its_file_or_a_question(editor, open_folder):
    root = open_folder(SCRIPTS)
    for name in ("train.py", "model.py"):
        await editor.open(root / name)

    async def to_cursor(name, line):
        return await editor.execute("replayToCursor", uri=(root / name).as_uri(), line=line)

    await ran(editor, root, "python plot.py")
    assert (await to_cursor("model.py", 2))["status"] == "needsCommand"
    await ran(editor, root, "python export.py")
    assert (await to_cursor("train.py", 3))["status"] == "needsCommand"
    await ran(editor, root, "python train.py --epochs 1")
    await ran(editor, root, "python plot.py")
    reply = await to_cursor("model.py", 2)
    assert reply["commands"] == ["python train.py --epochs 1", "python export.py"]
    assert (await editor.execute("replay", folder=root.as_uri()))["status"] == "needsCommand"
    assert "no code" in (await to_cursor("train.py", 1))["message"]

    editor.questions.clear()
    editor.client.progress_reports.clear()
    assert "`python train.py --epochs 1`" in (await to_cursor("train.py", 3))["message"]
    [[began, *_]] = editor.client.progress_reports.values()
    assert "python train.py --epochs 1" in began.title
    assert not editor.questions and not await titles(editor)
    editor.answer = lambda choices: choices[1]
    assert "`python export.py`" in (await to_cursor("model.py", 2))["message"]


async def test_a_command_that_the_shell_or_python_rejected_is_forgotten(editor, open_folder):
    root = open_folder(LOOKUP)
    await ran(editor, root, "python trian.py", 2)
    await ran(editor, root, "python3 train.py", 130)
    await editor.crash(root, lookup_crash(root))
    listed = await editor.execute("listCommands", folder=root.as_uri())
    assert listed == {"commands": ["python train.py"]}


CRASHING_RULE = """
from torchsleuth.engine.rule import Rule

class Clumsy(Rule):
    name = "clumsy"

    def clues(self, failure):
        raise ValueError("dropped it")
"""


async def test_a_rule_that_crashes_during_a_replay_is_logged(write_project):
    root = write_project(
        {
            **LOOKUP,
            ".plugins/clumsy.py": CRASHING_RULE,
            ".plugins/clumsy-1.dist-info/METADATA": "Name: clumsy\nVersion: 1\n",
            ".plugins/clumsy-1.dist-info/entry_points.txt": "[torchsleuth.rules]\nc = clumsy\n",
        }
    )
    environment = {**os.environ, "PYTHONPATH": str(root / ".plugins")}
    async with started_editor(root, env=environment) as editor:
        reply = await editor.execute("replay", commandLine="python train.py")
        assert "'rate'" in reply["run"]["causes"][0]["message"]
        logged = [params.message for params in editor.client.log_messages]
        assert any("`clumsy` crashed at clumsy.py" in line for line in logged)


async def test_a_secret_in_a_command_is_used_but_never_shown(editor, open_folder):
    # Only `.env` shows that the second is a secret.
    named, unnamed = "madeup0Key123456", "madeup0Pass987654"
    check = "import json, sys; print(sys.argv); assert 'removed' not in str(sys.argv)"
    script = LOOKUP["train.py"].replace("import json", check)
    root = open_folder({**LOOKUP, "train.py": script, ".env": f"DB_PASSWORD={unnamed}\n"})
    words = [sys.executable, "train.py", "--api-key", named, "--db", unnamed]
    recorder = [sys.executable, "-m", "torchsleuth", "run", "--"]
    await asyncio.to_thread(subprocess.run, [*recorder, *words], cwd=root, capture_output=True)
    await editor.crash(root, lookup_crash(root), f"python train.py --api-key {named}")
    place = {"folder": root.as_uri()}
    listed = await editor.execute("listCommands", **place)
    shown = [listed, await editor.execute("listRecordings", **place)]
    assert len(listed["commands"]) == 2
    for line in listed["commands"]:
        reply = await editor.execute("replay", commandLine=line, **place)
        assert "'rate'" in reply["run"]["causes"][0]["message"]
        run = {"runId": reply["run"]["runId"]}
        shown += [reply, await editor.execute("htmlReport", **run)]
        shown.append(await editor.execute("markdownReport", **run))
        edited = await editor.execute("replay", commandLine=f"{line} -v", **run)
        assert edited["status"] == "refused" and "type the secret" in edited["message"]
    shown.append(await editor.execute("rehearse", commandLine=line, **place))
    assert "madeup0" not in str([shown, editor.runs, editor.client.progress_reports])
