"""Rehearsals of real programs, asked for over LSP."""

import asyncio
import os
import sys

import pytest
from tests.lsp.editor import started_editor
from tests.lsp.projects import GRADES, HANGS, children_in

from torchsleuth.lsp.features.scripts import training_start
from torchsleuth.replay.trials import BUDGET_VARIABLE

in_session = pytest.mark.asyncio(loop_scope="session")

STALE_HEAD = {
    "train.py": """
        import torch
        from torch import nn

        model = nn.Sequential(nn.Linear(8, 256), nn.ReLU(), nn.Linear(256, 10)).cuda()
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        model[2] = nn.Linear(256, 3).cuda()
        for step in range(100_000):
            features = torch.randn(64, 8).cuda()
            loss = nn.functional.cross_entropy(model(features), features[:, :3].argmax(1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        """
}


def statuses(run):
    return {answer["question"]: answer["status"] for answer in run["rehearsal"]["answers"]}


@in_session
async def test_a_script_is_rehearsed_from_its_lens(editor, open_folder):
    root = open_folder(STALE_HEAD)
    train = root / "train.py"
    editor.configure(gpuMemory="1GB")
    await editor.open(train)
    reply = await editor.press((await editor.lenses(train))["Rehearse"])
    run = reply["run"]
    assert (run["kind"], run["title"], run["replay"]) == ("rehearsal", "python train.py", None)
    assert statuses(run).items() >= {"crash": "passed", "learn": "failed", "fit": "passed"}.items()
    assert "Will it learn? Failed: parameter-not-updated at train.py:" in editor.messages[-1]
    [diagnostic] = await editor.until(lambda: editor.diagnostics(train))
    assert diagnostic.data["runId"] == run["runId"]
    assert "of activations" in " ".join(label for _, label in await editor.hints(train))
    await editor.execute("showReport")
    assert "of 1 GiB" in editor.latest["showReport"]["html"]
    assert (await editor.execute("replay", runId=run["runId"]))["status"] == "refused"

    actions = await editor.actions(train, diagnostic.range)
    assert not [action for action in actions if "eplay" in action.title]
    editor.apply(next(action.edit for action in actions if action.is_preferred))
    await editor.until(lambda: not editor.diagnostics(train))
    assert editor.runs[0]["rehearsal"]["stale"]
    assert {label[:4] for _, label in await editor.hints(train)} == {"was:"}

    editor.answer = lambda choices: "Save and Rehearse"
    again = (await editor.lenses(train))["Edited since: rehearse to verify"]
    run = (await editor.press(again))["run"]
    assert (statuses(run)["learn"], run["causes"]) == ("passed", [])
    assert [each["runId"] for each in editor.runs] == [run["runId"]]


@pytest.mark.stacks
@in_session
@pytest.mark.parametrize(
    ("files", "question"), [(STALE_HEAD, "learn"), (GRADES, "crash")], ids=["silent", "crash"]
)
async def test_fixes_are_tried_and_say_that_they_were_rehearsed(write_project, files, question):
    root = write_project(files)
    async with started_editor(root, env={**os.environ, BUDGET_VARIABLE: "60"}) as editor:
        for name in files:
            await editor.open(root / name)
        run = (await editor.execute("rehearse", commandLine="python train.py"))["run"]
        assert statuses(run)[question] == "failed"
        assert run["causes"][0]["fixes"][0]["outcome"] == "passed"
        titles = [action.title for name in files for action in await editor.actions(root / name)]
        assert any(title.startswith("Rehearsed, passed: ") for title in titles)


@in_session
async def test_a_cancel_ends_the_processes_and_lists_nothing(editor, open_folder):
    root = open_folder(HANGS)
    editor.end_run(editor.start_run(root), 0)
    rehearsing = asyncio.ensure_future(editor.execute("rehearse"))
    await editor.until(lambda: children_in(root))
    assert editor.latest["status"]["message"] == "Rehearsing python train.py"
    await editor.execute("cancel")
    assert (await rehearsing)["status"] == "cancelled"
    assert not children_in(root)
    assert await editor.execute("listRuns") == {"runs": []}


@in_session
async def test_earlier_commands_are_offered_and_none_is_guessed(editor, open_folder):
    root = open_folder(STALE_HEAD)
    assert (await editor.execute("rehearse"))["status"] == "needsCommand"
    typed = f"{sys.executable} train.py --lr 1"
    running = editor.start_run(root, typed)
    editor.end_run(editor.start_run(root, "python plot.py"), 0)
    editor.end_run(editor.start_run(root, "ls"), 0)
    assert await editor.execute("listCommands") == {"commands": ["python plot.py", typed]}
    for_script = await editor.execute("listCommands", uri=(root / "train.py").as_uri())
    assert for_script == {"commands": [typed, "python plot.py"]}
    editor.end_run(running, 0)


@in_session
async def test_bad_requests_and_untrusted_workspaces_run_nothing(editor, open_folder):
    root = open_folder(STALE_HEAD)
    script = (root / "train.py").as_uri()
    await editor.open(root / "train.py")
    assert "24GB" in (await editor.execute("rehearse", uri=script, gpuMemory="lots"))["message"]
    assert (await editor.execute("rehearse", uri="untitled:one"))["status"] == "refused"
    editor.configure(trusted=False)
    assert "not trusted" in (await editor.execute("rehearse", uri=script))["message"]
    assert not await editor.lenses(root / "train.py")


GUARD = 'if __name__ == "__main__":\n    main()\n'
LOOP = "for x in data:\n    loss.backward()\n"


@pytest.mark.parametrize(
    ("path", "text", "line"),
    [
        ("run.py", f"import torch\n\n{LOOP}", 2),
        ("run.py", f"import torch\ndef main():\n    loss.backward()\n{GUARD}", 3),
        ("run.py", "import lightning\ntrainer = make()\ntrainer.fit(model)\n", 2),
        ("train.py", f"from engine import main\n{GUARD}", 1),
        (
            "engine.py",
            "import torch\nclass Engine:\n    def go(self):\n        l.backward()\n",
            None,
        ),
        ("plot.py", f"import torch\n# loss.backward()\n{GUARD}", None),
        ("cursor.py", LOOP, None),
    ],
)
def test_only_a_training_script_gets_the_lens(path, text, line):
    assert training_start(path, text) == line
