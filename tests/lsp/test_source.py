"""Findings from the source, as the user types."""

import pytest
from lsprotocol import types
from tests.lsp.projects import GRADES

pytestmark = pytest.mark.asyncio(loop_scope="session")
RULE = "class-target-range"
STALE_COMMENT = "import torch  # torchsleuth: ignore[class-target-range]\n"


def codes(diagnostics):
    return [diagnostic.code for diagnostic in diagnostics]


async def test_a_fault_across_files_is_marked_where_to_change_it(editor, open_folder):
    root = open_folder(GRADES)
    assert await editor.open(root / "train.py") == []
    [found] = await editor.until(lambda: editor.diagnostics(root / "data.py"))
    assert (found.code, found.source, found.range.start.line) == (RULE, "torchsleuth", 5)
    related = {
        (each.location.uri, each.location.range.start.line) for each in found.related_information
    }
    assert ((root / "train.py").as_uri(), 11) in related


async def test_an_unsaved_edit_in_one_file_clears_the_mark_in_another(editor, open_folder):
    root = open_folder(GRADES)
    await editor.open(root / "train.py")
    await editor.until(lambda: editor.diagnostics(root / "data.py"))
    await editor.edit(root / "train.py", "Linear(8, 5)", "Linear(8, 6)")
    await editor.until(lambda: not editor.diagnostics(root / "data.py"))
    editor.close((root / "train.py").as_uri())
    assert codes(await editor.until(lambda: editor.diagnostics(root / "data.py"))) == [RULE]


async def test_half_typed_code_keeps_its_findings_and_raises_no_message(editor, open_folder):
    data = open_folder(GRADES) / "data.py"
    await editor.open(data)
    await editor.until(lambda: editor.diagnostics(data))
    [found] = await editor.edit(data, "import torch\n", "import torch\n\x0c\nx = torch.\n")
    assert (found.code, found.range.start.line) == (RULE, 7)
    assert editor.messages == []


async def test_the_hover_explains_the_fault_and_links_its_lines(editor, open_folder):
    root = open_folder(GRADES)
    await editor.open(root / "data.py")
    [found] = await editor.until(lambda: editor.diagnostics(root / "data.py"))
    params = types.HoverParams(
        types.TextDocumentIdentifier((root / "data.py").as_uri()), found.range.start
    )
    text = (await editor.client.text_document_hover_async(params)).contents.value
    assert RULE in text
    assert f"[train.py:12]({(root / 'train.py').as_uri()}#L12)" in text


async def test_the_hover_of_a_tensor_gives_its_shape_and_origin(editor, open_folder):
    train = open_folder(GRADES) / "train.py"
    await editor.open(train)
    text = await editor.hover(train, "scores =")
    assert "scores: float32 (5, 5) on cpu" in text
    assert "[train.py:7]" in text
    assert await editor.hover(train, "range(3)") == ""


async def test_inferred_shapes_are_hinted_only_when_asked_for(editor, open_folder):
    train = open_folder(GRADES) / "train.py"
    await editor.open(train)
    assert await editor.hints(train) == []
    editor.configure(inlayHints={"inferred": True})
    assert ("scores = head(features)", ": (5, 5)") in await editor.hints(train)


async def test_the_first_fix_is_preferred_states_its_assumption_and_works(editor, open_folder):
    root = open_folder(GRADES)
    await editor.open(root / "train.py")
    await editor.open(root / "data.py")
    [found] = await editor.until(lambda: editor.diagnostics(root / "data.py"))
    first, *others = await editor.actions(root / "data.py", found.range)
    assert first.is_preferred and "(unsafe, assumes: " in first.title
    assert not any(action.is_preferred for action in others)
    editor.apply(first.edit)
    await editor.until(lambda: not editor.diagnostics(root / "data.py"))


async def test_a_fix_follows_keystrokes_that_are_not_checked_yet(editor, open_folder):
    file = open_folder({"a.py": STALE_COMMENT}) / "a.py"
    await editor.open(file)
    editor.type(file.as_uri(), "\n\n" + STALE_COMMENT)
    editor.apply((await editor.actions(file))[0].edit)
    assert editor.texts[file.as_uri()] == "\n\nimport torch\n"


async def test_a_suppression_silences_the_finding(editor, open_folder):
    data = open_folder(GRADES) / "data.py"
    await editor.open(data)
    await editor.until(lambda: editor.diagnostics(data))
    [ignore] = [a for a in await editor.actions(data) if a.title.startswith("Ignore")]
    editor.apply(ignore.edit)
    assert await editor.diagnostics_once_checked(data.as_uri()) == []
    assert f"# torchsleuth: ignore[{RULE}]" in editor.texts[data.as_uri()]


async def test_fix_all_waits_for_the_check_and_applies_only_safe_fixes(editor, open_folder):
    data = open_folder(GRADES) / "data.py"
    await editor.open(data)
    original = editor.texts[data.as_uri()]
    editor.type(data.as_uri(), original.replace("import torch\n", STALE_COMMENT))
    [action] = await editor.actions(data, only=["source.fixAll"])
    editor.apply(action.edit)
    assert editor.texts[data.as_uri()] == original


async def test_settings_reload_and_a_bad_one_gets_one_message(editor, open_folder):
    root = open_folder(GRADES)
    data, settings = root / "data.py", root / "pyproject.toml"
    await editor.open(data)
    await editor.until(lambda: editor.diagnostics(data))
    settings.write_text(f'[tool.torchsleuth]\nignore = ["{RULE}"]\n')
    editor.file_changed(settings)
    await editor.until(lambda: not editor.diagnostics(data))
    settings.write_text("[tool.torchsleuth]\nignor = []\n")
    editor.file_changed(settings)
    await editor.until(lambda: editor.latest["status"]["state"] == "error")
    assert await editor.edit(data, "import", "\nimport") == []
    [message] = editor.messages
    assert "did you mean `ignore`" in message


async def test_an_excluded_file_stays_unmarked_when_opened(editor, open_folder):
    settings = '[tool.torchsleuth]\nexclude = ["old/"]\n'
    root = open_folder({"old/a.py": STALE_COMMENT, "pyproject.toml": settings})
    assert await editor.open(root / "old/a.py") == []


async def test_files_that_come_and_go_on_disk_are_followed(editor, open_folder):
    file = open_folder({}) / "new.py"
    await editor.until(lambda: editor.registrations and editor.latest["status"]["state"] == "ready")
    file.write_text(STALE_COMMENT)
    editor.file_changed(file, types.FileChangeType.Created)
    assert codes(await editor.until(lambda: editor.diagnostics(file))) == ["unused-suppression"]
    file.unlink()
    editor.file_changed(file, types.FileChangeType.Deleted)
    await editor.until(lambda: not editor.diagnostics(file))


async def test_a_file_outside_any_folder_is_checked_with_what_it_imports(editor, write_project):
    root = write_project({**GRADES, "neighbour.py": STALE_COMMENT})
    await editor.open(root / "train.py")
    assert codes(editor.diagnostics(root / "data.py")) == [RULE]
    assert editor.diagnostics(root / "neighbour.py") == []
    editor.close((root / "train.py").as_uri())
    await editor.until(lambda: not editor.diagnostics(root / "data.py"))


async def test_a_removed_folder_takes_its_marks_with_it(editor, open_folder):
    root = open_folder(GRADES)
    await editor.until(lambda: editor.diagnostics(root / "data.py"))
    editor.change_folders(removed=[root])
    await editor.until(lambda: not editor.diagnostics(root / "data.py"))


async def test_a_bad_option_gets_one_message_and_its_default(editor):
    editor.configure(device="tpu", codeLens="yes")
    editor.configure(device="tpu", codeLens="yes")
    await editor.execute("listRuns")
    [message] = editor.messages
    assert "`device`" in message and "`codeLens`" in message


async def test_a_folder_within_another_marks_a_fault_once_and_clears_it(editor, open_folder):
    wrong = "import torch\n\ntorch.ones(2).view(3)\n"
    root = open_folder({"outer.py": wrong, "inner/a.py": wrong})
    file = root / "inner" / "a.py"
    editor.change_folders(added=[file.parent])
    try:
        await editor.until(lambda: editor.diagnostics(root / "outer.py"))
        assert codes(await editor.open(file)) == ["reshape-size-mismatch"]
        assert await editor.edit(file, "(3)", "(2)") == []
    finally:
        editor.change_folders(removed=[file.parent])


async def test_a_relative_interpreter_is_looked_for_in_the_folder(editor, open_folder):
    files = {
        "a.py": "import torch\n\ntorch.symeig(torch.eye(2))\n",
        ".old/lib/python3.7/site-packages/torch-1.7.1.dist-info/METADATA": "",
    }
    file = open_folder(files) / "a.py"
    editor.configure(python=".old/bin/python")
    assert await editor.open(file) == []
    editor.configure()
    assert codes(await editor.until(lambda: editor.diagnostics(file))) == ["removed-api"]
