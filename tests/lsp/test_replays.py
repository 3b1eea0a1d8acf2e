"""Replays of real programs, asked for over LSP."""

import asyncio
import os
import subprocess
import sys

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcException
from tests.lsp.editor import started_editor
from tests.lsp.projects import (
    GRADES,
    HANGS,
    LOOKUP,
    children_in,
    grades_crash,
    lookup_crash,
    traceback,
)

from torchsleuth.replay.trials import BUDGET_VARIABLE

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_replay_then_try_a_fix_then_apply_and_verify_it(editor, open_folder):
    root = open_folder(GRADES)
    data, train = root / "data.py", root / "train.py"
    await editor.open(train)
    await editor.open(data)
    await editor.crash(root, grades_crash(root), "python train.py 2>&1 | tee train.log")

    run = (await editor.press((await editor.lenses(data))["Replay on CPU"]))["run"]
    [cause] = run["causes"]
    assert (run["replay"]["outcome"], run["replay"]["device"]) == ("reproduced", "cpu")
    assert "replay" in {evidence["witness"] for evidence in cause["evidence"]}
    assert cause["message"] in editor.messages[-1]
    assert not (root / "train.log").exists()
    await editor.until(lambda: editor.latest.get("observed", {}).get("values"))
    assert len(editor.diagnostics(data)) == 1
    assert any(label.startswith("observed: ") for _, label in await editor.hints(train))
    assert "Observed" in await editor.hover(train, "labels)")
    await editor.execute("showReport")
    assert "reproduced" in editor.latest["showReport"]["html"]

    before = data.read_text(), train.read_text()
    first = {"findingId": cause["findingId"], "fix": 0, "title": cause["fixes"][0]["title"]}
    reply = await editor.execute("tryFix", **first)
    assert reply["run"]["causes"][0]["fixes"][0]["tried"] == reply["replay"]
    assert reply["replay"]["outcome"] == "passed"
    assert (data.read_text(), train.read_text()) == before
    assert len(editor.diagnostics(data)) == 1

    assert await editor.execute("applyFix", findingId=cause["findingId"], fix=0) == {
        "applied": True
    }
    await editor.until(lambda: not editor.diagnostics(data))
    assert editor.runs[0]["causes"][0]["fixes"] == []
    assert await editor.execute("applyFix", **first) == {"applied": False}
    assert all(value["stale"] for value in editor.latest["observed"]["values"])
    await editor.edit(train, "lr=0.1", "lr=0.2")
    editor.answer = lambda choices: "Save and Replay"
    run = (await editor.execute("replay"))["run"]
    assert (run["replay"]["outcome"], run["causes"]) == ("passed", [])
    assert len(editor.questions) == 1
    assert editor.messages[-1] == "The replay passed on CPU: the failure is gone."


async def test_replay_to_cursor_uses_the_command_of_a_run_that_did_not_fail(editor, open_folder):
    root = open_folder({**GRADES, "data.py": GRADES["data.py"].replace("4, 5]", "4, 0]")})
    train = root / "train.py"
    await editor.open(train)
    editor.end_run(editor.start_run(root), 0)
    editor.end_run(editor.start_run(root, "ls"), 0)
    line = editor.position(train, "scores =").line
    await editor.execute("replayToCursor", uri=train.as_uri(), line=line)
    assert "scores: float32[5, 5]" in dict(await editor.hints(train))["scores = head(features)"]


async def test_without_a_gpu_another_device_is_offered(editor, open_folder):
    root = open_folder(GRADES)
    run = await editor.crash(root, grades_crash(root), env={"CUDA_VISIBLE_DEVICES": ""})
    editor.answer = lambda choices: next(choice for choice in choices if "simulated" in choice)
    reply = await editor.execute("replay", runId=run["runId"], device="cuda")
    assert "CUDA" in editor.questions[0] or "GPU" in editor.questions[0]
    assert reply["run"]["replay"]["device"] == "simulated-cuda"


async def test_nothing_runs_in_an_untrusted_workspace(editor, open_folder):
    root = open_folder(LOOKUP)
    await editor.open(root / "train.py")
    editor.configure(trusted=False)
    await editor.crash(root, lookup_crash(root))
    assert not [title for title in await editor.lenses(root / "train.py") if "Replay" in title]
    for name in ("replay", "debugFailingStep", "replayToCursor"):
        reply = await editor.execute(name, uri=(root / "train.py").as_uri(), line=0)
        assert reply["status"] == "refused" and "not trusted" in reply["message"]
    assert await editor.execute("recordingEnvironment") == {"set": {}, "prepend": {}}


async def test_declining_to_save_runs_nothing(editor, open_folder):
    root = open_folder(LOOKUP)
    await editor.open(root / "train.py")
    await editor.crash(root, lookup_crash(root))
    await editor.edit(root / "train.py", "import json", "import json, os")
    assert (await editor.execute("replay"))["status"] == "cancelled"
    assert "train.py" in editor.questions[0]


async def test_a_replay_has_the_folder_and_variables_of_its_run(editor, open_folder):
    script = "import os\nraise KeyError(os.environ['SPLIT'] + open('name.txt').read())\n"
    root = open_folder({"src/train.py": script, "src/name.txt": "-set"})
    output = traceback(root, "KeyError: 'test-set'", ("src/train.py", "raise"))
    await editor.crash(root / "src", output, env={"SPLIT": "test"})
    run = (await editor.execute("replay"))["run"]
    assert run["replay"]["outcome"] == "reproduced"
    assert "test-set" in run["causes"][0]["message"]


async def test_a_missing_interpreter_gets_one_message(editor, open_folder):
    root = open_folder(LOOKUP)
    await editor.crash(root, lookup_crash(root), python=str(root / "gone" / "python"))
    assert (await editor.execute("replay"))["status"] == "refused"
    [message] = editor.messages
    assert "gone" in message


@pytest.mark.parametrize("way", ["progress", "request", "command"])
async def test_cancelling_ends_the_whole_process_tree(editor, open_folder, way):
    root = open_folder(HANGS)
    editor.client.progress_reports.clear()
    params = types.ExecuteCommandParams("torchsleuth.replay", [{"commandLine": "python train.py"}])
    send = editor.client.protocol.send_request_async
    request = asyncio.ensure_future(send("workspace/executeCommand", params, way))
    await editor.until(lambda: children_in(root))
    assert editor.latest["status"]["state"] == "replaying"
    if way == "request":
        editor.client.cancel_request(types.CancelParams(way))
        with pytest.raises(JsonRpcException):
            await request
    else:
        if way == "progress":
            [token] = editor.client.progress_reports
            editor.client.window_work_done_progress_cancel(
                types.WorkDoneProgressCancelParams(token)
            )
        else:
            await editor.execute("cancel")
        assert (await request)["status"] == "cancelled"
    await editor.until(lambda: not children_in(root) and not editor.runs)


async def test_a_failure_is_shown_while_edits_are_tried_and_outlasts_a_cancel(write_project):
    root = write_project(GRADES)
    async with started_editor(root, env={**os.environ, BUDGET_VARIABLE: "600"}) as editor:
        await editor.open(root / "data.py")
        replaying = asyncio.ensure_future(editor.execute("replay", commandLine="python train.py"))
        await editor.until(lambda: editor.runs and editor.runs[0]["causes"])
        await editor.execute("cancel")
        reply = await replaying
        assert (reply["status"], reply["replay"]["outcome"]) == ("done", "failed")
        assert [cause["rule"] for cause in reply["run"]["causes"]] == ["class-target-range"]


async def test_debugging_announces_a_port_that_is_listening(editor, open_folder):
    root = open_folder(GRADES)
    await editor.crash(root, grades_crash(root))
    debugging = asyncio.ensure_future(editor.execute("debugFailingStep"))
    address = await editor.until(lambda: editor.latest.get("debugReady") or debugging.done())
    _, connection = await asyncio.open_connection(address["host"], address["port"])
    await editor.execute("cancel")
    connection.close()
    assert (await debugging)["status"] == "cancelled"


async def test_a_recording_is_listed_replayed_and_removed(editor, open_folder):
    root = open_folder(GRADES)
    command = [sys.executable, "-m", "torchsleuth", "run", "--", sys.executable, "train.py"]
    await asyncio.to_thread(subprocess.run, command, cwd=root, capture_output=True)
    [recording] = (await editor.execute("listRecordings", folder=root.as_uri()))["recordings"]
    assert recording["failed"] and "Target 5" in recording["summary"]
    run = (await editor.execute("replay", recording=recording["id"]))["run"]
    assert (run["kind"], run["replay"]["outcome"]) == ("recording", "reproduced")
    assert await editor.execute("removeRecording", recording=recording["id"]) == {"removed": True}
    assert await editor.execute("listRecordings", folder=root.as_uri()) == {"recordings": []}
    environment = await editor.execute("recordingEnvironment", folder=root.as_uri())
    assert environment["prepend"]["PYTHONPATH"]
