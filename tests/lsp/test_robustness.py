"""Servers of their own, which are started oddly, flooded or killed."""

import asyncio
import os
import sys

import psutil
import pytest
from tests.lsp.editor import started_editor
from tests.lsp.projects import GRADES, HANGS, LOOKUP, children_in, lookup_crash

COMMENT = "# torchsleuth: ignore[class-target-range]"
_LAUNCHER = f"import sys; sys.path[:] = {sys.path!r}; import torchsleuth.lsp.server as s; s.serve()"
BUNDLED = (sys.executable, "-I", "-S", "-c", _LAUNCHER)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_killed_workers_are_replaced_and_nothing_is_lost(write_project):
    root = write_project(LOOKUP)
    train = root / "train.py"
    async with started_editor(root) as editor:
        await editor.open(train)
        run_id = editor.start_run(root)
        editor.print(run_id, lookup_crash(root))
        await editor.until(lambda: editor.diagnostics(train))
        for worker in editor.workers("analysis") + editor.workers("reading"):
            worker.kill()
        editor.print(run_id, lookup_crash(root, "OSError: no disk").replace("line 6", "line 5"))
        editor.end_run(run_id, 1)
        await editor.until(lambda: editor.run(run_id)["state"] == "ended")
        assert len(editor.run(run_id)["causes"]) == 2
        found = await editor.edit(train, "import json", f"import json  {COMMENT}")
        assert "unused-suppression" in {diagnostic.code for diagnostic in found}
        assert editor.messages == []


async def test_edits_are_checked_during_a_flood_and_its_last_traceback_is_found(write_project):
    root = write_project(LOOKUP)
    train = root / "train.py"
    async with started_editor(root) as editor:
        await editor.open(train)
        run_id = editor.start_run(root)
        editor.print(run_id, "starting\n")
        [reader] = await editor.until(lambda: editor.workers("reading"))
        reader.suspend()
        await editor.edit(train, "import json", "import json, os")
        before = editor.process.memory_info().rss
        for _ in range(60):
            editor.print(run_id, "step 1 loss 0.25 accuracy 0.75 " * 32_000 + "\n")
        assert len(await editor.edit(train, "json, os", f"json  {COMMENT}")) == 1
        assert editor.process.memory_info().rss - before < 35 * 2**20
        editor.print(run_id, lookup_crash(root))
        reader.resume()
        await editor.until(lambda: editor.run(run_id))


async def test_open_files_are_checked_while_the_indexing_is_stuck(write_project):
    root = write_project({"a.py": f"import torch  {COMMENT}\ntorch.ones(2).view(3)\n"})
    async with started_editor() as editor:
        [analyst] = editor.workers("analysis")
        analyst.suspend()
        editor.change_folders(added=[root])
        await editor.execute("listRuns")
        await asyncio.sleep(1)  # Past the debounce, so that the indexing has begun.
        # A script that is not indexed yet may need the comment.
        [early] = await editor.open_early(root / "a.py")
        assert early.code == "reshape-size-mismatch"
        assert editor.latest["status"]["state"] == "indexing"
        analyst.resume()
        await editor.until(lambda: editor.latest["status"]["state"] == "ready")
        assert len(editor.diagnostics(root / "a.py")) == 2
        await editor.until(lambda: editor.workers("analysis") == [analyst])


async def test_two_servers_in_one_folder_keep_their_own_buffers_and_encodings(write_project):
    line = f'name = "😀学习"  {COMMENT}\n'
    root = write_project({"a.py": line})
    async with (
        started_editor(root, encoding="utf-8") as one,
        started_editor(root, encoding="utf-16") as other,
    ):
        [[in_bytes], [in_units]] = await asyncio.gather(
            one.open(root / "a.py"), other.open(root / "a.py")
        )
        assert (in_bytes.range.start.character, in_units.range.start.character) == (21, 15)
        assert await one.edit(root / "a.py", COMMENT, "") == []
        assert len(await other.edit(root / "a.py", "name", "title")) == 1
    assert os.listdir(root) == ["a.py"]


async def test_opening_a_project_executes_nothing_from_it(write_project, tmp_path):
    trap = f"open({str(tmp_path / 'executed')!r}, 'a').write(__name__)\n"
    modules = ("sitecustomize", "usercustomize", "conftest", "setup", "torch", "jedi", "parso")
    modules += ("pygls", "pathspec", "yaml", "tomllib", "difflib", "asyncio", "torchsleuth_rules")
    root = write_project({**GRADES, **{f"{name}.py": trap for name in modules}})
    (root / "evil.pth").write_text(f"import os; {trap}")
    (root / "python").write_text(f"#!{sys.executable}\n{trap}")
    (root / "python").chmod(0o755)
    async with started_editor(root, cwd=root) as editor:
        editor.configure(python=str(root / "python"))
        await editor.open(root / "train.py")
        await editor.edit(root / "train.py", "import torch", "import setup, conftest, torch\nx = (")
        await editor.hover(root / "train.py", "scores =")
        await editor.execute("listRecordings")
        await editor.until(lambda: editor.latest["status"]["state"] == "ready")
        assert editor.messages == []
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize("way", ["shutdown", "terminate"])
async def test_a_bundled_server_leaves_no_process_behind(write_project, way):
    root = write_project(HANGS)
    async with started_editor(root, command=BUNDLED) as editor:
        assert await editor.open(root / "train.py") == []
        replay = asyncio.ensure_future(editor.execute("replay", commandLine="python train.py"))
        await editor.until(lambda: children_in(root))
        descendants = editor.process.children(recursive=True)
        if way == "terminate":
            editor.process.terminate()
            await editor.client._server.wait()
    await asyncio.gather(replay, return_exceptions=True)
    await editor.until(lambda: all(map(is_gone, descendants)) and not children_in(root))


async def test_a_bundled_server_indexes_a_large_project_and_follows_edits(write_project, tmp_path):
    root = write_project({**GRADES, **{f"part{n}.py": "import torch\n" for n in range(50)}})
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    async with started_editor(root, command=BUNDLED, env=environment) as editor:
        await editor.until(lambda: editor.diagnostics(root / "data.py"))
        await editor.open(root / "train.py")
        assert "(5, 5)" in await editor.hover(root / "train.py", "scores =")
        await editor.edit(root / "train.py", "Linear(8, 5)", "Linear(8, 6)")
        assert (editor.diagnostics(root / "data.py"), editor.messages) == ([], [])
