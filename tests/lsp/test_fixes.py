"""Listing, applying and trying fixes over LSP."""

import os

import pytest
from lsprotocol import types
from tests.lsp.editor import started_editor
from tests.lsp.projects import GRADES, grades_crash, traceback

from torchsleuth.replay.trials import BUDGET_VARIABLE

in_session = pytest.mark.asyncio(loop_scope="session")

# The head does not fit the body, and the folder for the checkpoint is missing.
LAYERS = """
    import torch
    from torch import nn

    FEATURES, HIDDEN, CLASSES = 12, 32, 5

    body = nn.Linear(FEATURES, HIDDEN)
    head = nn.Linear(FEATURES, CLASSES)
    optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
    for step in range(6):
        hidden = body(torch.randn(8, FEATURES)).relu()
        scores = head(hidden)
        loss = nn.functional.cross_entropy(scores, torch.arange(8) % CLASSES)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    torch.save(head.state_dict(), "missing/head.pt")
    """


def naming(listed):
    return {key: listed[key] for key in ("findingId", "fix", "title")}


async def fixes_in(editor, root):
    return [f for f in (await editor.execute("listFixes"))["fixes"] if f["folder"] == root.as_uri()]


@in_session
async def test_fixes_found_before_a_run_are_listed_at_their_own_places(editor, open_folder):
    root = open_folder(GRADES)
    await editor.open(root / "train.py")
    await editor.open(root / "data.py")
    fixes = await fixes_in(editor, root)
    assert {fix["place"] for fix in fixes} == {"data.py:6", "train.py:7"}
    assert all(fix["canTry"] and fix["runId"] is None for fix in fixes)
    [file] = [name for name in GRADES if editor.diagnostics(root / name)]
    [elsewhere] = [fix["place"] for fix in fixes if not fix["place"].startswith(file)]
    titles = [action.title for action in await editor.actions(root / file)]
    assert sum(f"({elsewhere})" in title for title in titles) == 1


@in_session
@pytest.mark.parametrize("way", ["command", "code action"])
async def test_an_applied_fix_is_shown_and_saved_in_its_own_file(editor, open_folder, way):
    root = open_folder(GRADES)
    data, train = root / "data.py", root / "train.py"
    await editor.open(train)
    await editor.open(data)
    await editor.crash(root, grades_crash(root))
    [wider] = [fix for fix in await fixes_in(editor, root) if fix["place"] == "train.py:7"]
    if way == "command":
        await editor.execute("applyFix", **naming(wider))
    else:
        actions = [*await editor.actions(data), *await editor.actions(train)]
        await editor.take(next(a for a in actions if a.title.startswith(wider["title"])))
    shown = editor.latest["showDocument"]
    seventh = types.Range(types.Position(6, 0), types.Position(7, 0))
    assert (shown.uri, shown.selection) == (train.as_uri(), seventh)
    assert "Linear(8, 6)" in train.read_text()
    assert editor.questions == []


@in_session
@pytest.mark.parametrize("agrees", [False, True])
async def test_the_users_unsaved_changes_are_saved_only_if_they_agree(editor, open_folder, agrees):
    root = open_folder(GRADES)
    train = root / "train.py"
    await editor.open(train)
    await editor.edit(train, "lr=0.1", "lr=0.5")
    before = train.read_text()
    editor.answer = lambda choices: choices[0] if agrees else None
    [wider] = [fix for fix in await fixes_in(editor, root) if fix["place"] == "train.py:7"]
    await editor.execute("applyFix", **naming(wider))
    await editor.until(lambda: editor.questions and (not agrees or train.read_text() != before))
    assert "other unsaved changes in train.py" in editor.questions[0]
    assert "Linear(8, 6)" in editor.texts[train.as_uri()]
    assert train.read_text() == (editor.texts[train.as_uri()] if agrees else before)


@pytest.mark.stacks
@pytest.mark.asyncio
async def test_a_fix_with_a_second_fault_behind_it_is_said_to_have_worked(write_project):
    root = write_project({"train.py": LAYERS})
    train = root / "train.py"
    error = "RuntimeError: mat1 and mat2 shapes cannot be multiplied (8x32 and 12x5)"
    async with started_editor(root, env={**os.environ, BUDGET_VARIABLE: "0"}) as editor:
        await editor.open(train)
        await editor.crash(root, traceback(root, error, ("train.py", "scores =")))
        right = (await fixes_in(editor, root))[0]
        reply = await editor.execute("tryFix", **naming(right))
        assert (reply["replay"]["outcome"], reply["replay"]["editWorked"]) == ("next-failure", True)
        assert reply["nextFailure"]["place"] == "train.py:16"
        assert "worked" in reply["message"] and "missing" in reply["message"]
        assert (await editor.actions(train))[0].title.startswith("Tried, worked: ")
        assert "it worked" in await editor.hover(train, "FEATURES, CLASSES)")
        markdown = (await editor.execute("markdownReport"))["markdown"]
        assert "it worked" in markdown and "The next failure: train.py:16" in markdown


@pytest.mark.stacks
@pytest.mark.asyncio
async def test_after_a_wrong_edit_its_fix_is_judged_against_the_failure_that_it_caused(
    write_project,
):
    root = write_project({"train.py": LAYERS.replace("(FEATURES, CLASSES", "(HIDDEN, CLASSES")})
    train = root / "train.py"
    error = "RuntimeError: Parent directory missing does not exist."
    async with started_editor(root, env={**os.environ, BUDGET_VARIABLE: "60"}) as editor:
        await editor.open(train)
        await editor.crash(root, traceback(root, error, ("train.py", "torch.save")))
        await editor.edit(train, "(HIDDEN, CLASSES", "(FEATURES, CLASSES")
        editor.save(train)
        replay = (await editor.execute("replay"))["replay"]
        assert (replay["outcome"], replay["editWorked"]) == ("next-failure", False)
        undo = (await fixes_in(editor, root))[0]
        assert undo["label"] == "Tried, got further: Change `FEATURES` to `HIDDEN`"
        reply = await editor.execute("tryFix", **naming(undo))
        assert (reply["replay"]["outcome"], reply["replay"]["editWorked"]) == ("next-failure", True)
        assert reply["nextFailure"]["place"] == "train.py:16"
