"""A `.torchsleuth/` that came with a repository runs nothing, and leads to nothing outside."""

import json
import os
import pickle
import shutil
import sys
import zipfile

import pytest
from tests.lsp.editor import started_editor
from tests.replay.processes import command, contents, replayed
from tests.replay.projects import FORMAT_1, rewrite
from tests.support.command import torchsleuth

from torchsleuth.replay.recordings import MOST_RECORDINGS, Store

LOG = """\
Traceback (most recent call last):
  File "train.py", line 5, in <module>
    weight[step].backward()
IndexError: index 3 is out of bounds for dimension 0 with size 3
"""


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.fixture
def outside(tmp_path):
    """A folder of the user's, with more old folders in it than a store keeps recordings."""
    folder = tmp_path / "outside"
    for number in range(MOST_RECORDINGS + 2):
        (folder / f"recordings/thesis-{number}").mkdir(parents=True)
    for name in ("private.txt", "recordings/download.part"):
        (folder / name).write_text("private")
        os.utime(folder / name, (0, 0))
    return folder


async def test_opening_listing_explaining_and_importing_run_nothing(store, tmp_path):
    root, folder, evidence = store.root, store.folder / "format-1", tmp_path / "ran"
    (root / "train.py").write_bytes(store.get("format-1").kept_file("train.py"))
    (root / "crash.log").write_text(LOG)
    (root / "python").write_text(f"#!/bin/sh\nmkdir {evidence}\n")
    (root / "python").chmod(0o755)
    (folder / "sitecustomize.py").write_text(f"import os; os.mkdir({str(evidence)!r})")
    (folder / "process-1-step-2.pt").write_bytes(pickle.dumps(MakesFolder(evidence)))
    snapshots = [{"step": 2, "position": [], "file": "process-1-step-2.pt"}]
    rewrite(folder / "process-1.json", python=str(root / "python"), snapshots=snapshots)
    variables = {"PYTHONPATH": str(folder)}
    rewrite(folder / "recording.json", command=[str(root / "python")], environment=variables)

    async with started_editor(root) as editor:
        await editor.open(root / "train.py")
        await editor.crash(root, LOG)
        assert len((await editor.execute("listRecordings"))["recordings"]) == 1
    assert "IndexError" in command(root, "recordings").out
    assert command(root, "explain", "crash.log").code == 1
    assert command(root, "recordings", "export", tmp_path / "run.zip").code == 0
    assert command(tmp_path, "recordings", "import", "run.zip").code == 0
    assert command(root, "run", "true").code == 0
    assert not evidence.exists()

    pickle.loads((Store(tmp_path).folder / "format-1/process-1-step-2.pt").read_bytes())
    assert evidence.exists()


@pytest.mark.parametrize(("link", "target"), [("", ""), ("recordings", "recordings")])
def test_a_store_that_is_a_link_is_not_used(store, outside, tmp_path, link, target):
    root, packed = store.root, tmp_path / "run.zip"
    torchsleuth(root, "recordings", "export", packed)
    shutil.rmtree(root / ".torchsleuth" / link)
    (root / ".torchsleuth" / link).symlink_to(outside / target)
    before, failing = contents(outside), (sys.executable, "-c", "1 / 0")
    for device in ([], ["--device", "cpu"]):
        done = command(root, "run", *device, *failing)
        assert "is a symbolic link" in done.err and "ZeroDivisionError" in done.err
    assert "could not be kept" in torchsleuth(root, "replay", "--", *failing).out
    assert "is a symbolic link" in torchsleuth(root, "recordings", "import", packed).err
    assert torchsleuth(root, "recordings", "remove", "thesis-1").code == 2
    torchsleuth(root, "recordings", "remove", "--all")
    assert contents(outside) == before


def test_links_and_odd_names_inside_a_store_lead_nowhere(write_project, outside):
    root = write_project({"train.py": "1 / 0"})
    command(root, "run", sys.executable, "train.py")
    store = Store(root)
    (recording,) = store.list()
    (root / ".torchsleuth/.gitignore").unlink()
    (root / ".torchsleuth/.gitignore").symlink_to(outside / "new.txt")
    (recording.folder / "rung-cpu.json").symlink_to(outside / "private.txt")
    for link in (store.folder / "linked", store.folder / "old.part", recording.folder / "linked"):
        link.symlink_to(outside / "recordings")
        os.utime(link, (0, 0), follow_symlinks=False)
    for name in ("with space", "\x1b[2J", ".hidden", "-rf"):
        (store.folder / name).mkdir()
    (store.folder / "Thumbs.db").write_text("")
    before = contents(outside)

    assert replayed(root)["outcome"] == "reproduced"
    assert command(root, "run", "true").err == ""
    for name in ("linked", "..", "../../../outside", outside):
        assert torchsleuth(root, "recordings", "remove", name).code == 2
    assert torchsleuth(root, "recordings", "remove", "--all").code == 0
    assert (contents(outside), store.names()) == (before, [])


def test_paths_in_a_recording_make_a_replay_write_nothing(write_project, outside):
    root = write_project({"train.py": "1 / 0"})
    command(root, "run", sys.executable, "train.py")
    (report,) = Store(root).folder.glob("*/process-*.json")
    files = json.loads(report.read_text())["files"]
    paths = ["../outside/private.txt", f"/proc/self/root{outside}/private.txt"]
    rewrite(report, files={**files, **dict.fromkeys(paths, files["train.py"])}, created=paths)
    before = contents(outside)
    assert torchsleuth(root, "replay").code == 1
    assert contents(outside) == before


@pytest.mark.parametrize("name", ["../../../../outside/private.txt", "process-1-step-2.pt"])
def test_an_export_takes_nothing_from_outside(store, outside, tmp_path, name):
    folder = store.folder / "format-1"
    (folder / "process-1-step-2.pt").symlink_to(outside / "private.txt")
    rewrite(folder / "process-1.json", snapshots=[{"step": 2, "position": [], "file": name}])
    done = torchsleuth(store.root, "recordings", "export", tmp_path / "run.zip")
    assert "is damaged" in done.err and not (tmp_path / "run.zip").exists()


@pytest.mark.parametrize("member", ["../outside/recording.json", "one/other.txt"])
def test_an_archive_of_something_else_is_refused(tmp_path, member):
    with zipfile.ZipFile(tmp_path / "run.zip", "w") as archive:
        archive.writestr(member, "{}")
    assert torchsleuth(tmp_path, "recordings", "import", "run.zip").code == 2
    assert [path.name for path in tmp_path.iterdir()] == ["run.zip"]


def test_only_a_recordings_own_files_are_taken_from_an_archive(tmp_path):
    own = {path.relative_to(FORMAT_1) for path in FORMAT_1.rglob("*") if path.is_file()}
    with zipfile.ZipFile(tmp_path / "run.zip", "w") as archive:
        for path in own:
            archive.write(FORMAT_1 / path, f"run/{path}")
        for path in ("../../../../train.py", "files/../../x", "rung-cpu.json"):
            archive.writestr(f"run/{path}", "{}")
    assert torchsleuth(tmp_path, "recordings", "import", "run.zip").code == 0
    folder = Store(tmp_path).folder / "run"
    others = {path for path in tmp_path.rglob("*") if path.is_file()} - {folder / p for p in own}
    assert {path.name for path in others} == {"run.zip", ".gitignore"}
