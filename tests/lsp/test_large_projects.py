"""In a large project, the far effects of an edit follow its near ones."""

import asyncio
import os

import pytest
from lsprotocol import types
from tests.engine.test_editing import FILES
from tests.lsp.editor import PATIENCE_SECONDS, started_editor


@pytest.fixture
def environment(tmp_path):
    return {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}


def codes(diagnostics):
    return [diagnostic.code for diagnostic in diagnostics]


async def offered(editor, file, kinds):
    while not await editor.actions(file, only=kinds):
        await asyncio.sleep(0.1)


async def test_a_fault_that_only_an_importer_shows_arrives_and_goes(write_project, environment):
    root = write_project(FILES)
    layers = root / "layers.py"
    async with started_editor(root, env=environment) as editor:
        await editor.until(lambda: editor.diagnostics(root / "other.py"))
        await editor.open(layers)
        await editor.edit(layers, "(3, 1)", "(4, 1)")
        assert codes(editor.diagnostics(root / "other.py")) == ["reshape-size-mismatch"]
        await editor.until(lambda: codes(editor.diagnostics(layers)) == ["matmul-shape-mismatch"])
        assert await editor.edit(layers, "(4, 1)", "(3, 1)") == []
        (root / "other.py").write_text("import torch\n")
        editor.file_changed(root / "other.py")
        await editor.until(lambda: not editor.diagnostics(root / "other.py"))
        (root / "new.py").write_text(FILES["other.py"])
        editor.file_changed(root / "new.py", types.FileChangeType.Created)
        await editor.until(lambda: editor.diagnostics(root / "new.py"))
        assert editor.messages == []


async def test_saving_keeps_a_comment_that_a_postponed_script_needs(write_project, environment):
    silenced = "(4, 1)  # torchsleuth: ignore[matmul-shape-mismatch]"
    root = write_project({**FILES, "layers.py": FILES["layers.py"].replace("(3, 1)", silenced)})
    layers, on_save = root / "layers.py", ["source.fixAll"]
    async with started_editor(root, env=environment) as editor:
        assert await editor.open_early(layers) == []
        assert await editor.actions(layers, only=on_save) == []
        await editor.edit(layers, "(4, 1)", "(3, 1)")
        await asyncio.wait_for(offered(editor, layers, on_save), PATIENCE_SECONDS)
        editor.type(layers.as_uri(), layers.read_text())
        assert await editor.actions(layers, only=on_save) == []
