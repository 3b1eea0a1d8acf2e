"""Stored recordings. The fixtures are format 1, which every release must open: never redo them."""

import json
import os
import shutil
import sys

import pytest
from tests.replay.projects import FORMAT_1, rewrite
from tests.support.command import torchsleuth

from torchsleuth.probe import storage
from torchsleuth.replay import recordings


def test_format_1_opens(store):
    recording = store.last_failure()
    assert (recording.command, recording.cwd) == (("python", "train.py"), store.root)
    assert (recording.steps, recording.device, recording.failed) == (3, "cpu", True)
    cause = recording.run.cause
    assert (cause.step, cause.site.path, cause.site.line) == (3, "train.py", 5)
    assert cause.incident.headline.startswith("IndexError: index 3 is out of bounds")
    assert recording.kept_file("train.py").startswith(b"import torch\n")


def test_format_1_replays_and_judges_an_edit(store):
    source = store.last_failure().kept_file("train.py")
    (store.root / "train.py").write_bytes(source.replace(b"ones(3", b"ones(5"))
    done = torchsleuth(store.root, "replay", "--format", "json", "--python", sys.executable)
    assert (done.code, done.json["replay"]["outcome"]) == (0, "passed")


@pytest.mark.parametrize("travels", [False, True])
def test_a_recording_by_the_first_release_resumes_from_its_snapshot(project, tmp_path, travels):
    training = project("")
    store = recordings.Store(tmp_path) if travels else training.store
    shutil.copytree(FORMAT_1.with_name("format-1-snapshot"), store.folder / "released")
    if travels:
        said = torchsleuth(tmp_path, "recordings", "export", tmp_path / "run.zip").out
        assert "An earlier release made these snapshots" in said
        torchsleuth(training.root, "recordings", "import", tmp_path / "run.zip")
    (training.root / "train.py").write_bytes(training.recording.kept_file("train.py"))
    result = training.replay(command=(training.command[0], "train.py"), recording="released")
    assert (result.outcome, result.method, result.failing_step) == ("reproduced", "snapshot", 30)
    assert result.failures[0].incident.message == training.recording.run.cause.incident.message


def test_a_recording_travels_to_another_folder(store, tmp_path):
    old_root = json.loads((FORMAT_1 / "recording.json").read_text())["root"]
    rewrite(store.folder / "format-1/recording.json", command=["python", f"{old_root}/train.py"])
    laptop, packed = tmp_path / "laptop", tmp_path / "run.zip"
    laptop.mkdir()
    assert torchsleuth(store.root, "recordings", "export", packed).code == 0
    assert torchsleuth(store.root, "recordings", "export", packed).code == 2
    assert torchsleuth(laptop, "recordings", "import", packed).code == 0
    (listed,) = torchsleuth(laptop, "recordings", "list", "--format", "json").json["recordings"]
    assert (listed["id"], listed["command"]) == ("format-1", ["python", str(laptop / "train.py")])
    assert "IndexError" in torchsleuth(laptop, "recordings").out
    assert "here already" in torchsleuth(laptop, "recordings", "import", packed).err


@pytest.mark.parametrize(
    ("limit", "value", "kept"), [("MOST_RECORDINGS", 3, 4), ("MOST_BYTES", 1, 2)]
)
def test_old_recordings_go_but_the_last_failure_stays(store, monkeypatch, limit, value, kept):
    os.utime(store.folder / "format-1/recording.json", (0, 0))
    monkeypatch.setattr(recordings, limit, value)
    for _ in range(6):
        storage.create_recording(
            storage.new_manifest(str(store.root), str(store.root), ["true"], {})
        )
    store.prune()
    assert (len(store.names()), store.last_failure().id) == (kept, "format-1")


def test_a_killed_run_is_not_taken_for_whatever_process_has_its_number_now(store):
    report = store.folder / "format-1/process-1.json"
    rewrite(report, status="running", failures=[], pid=os.getpid(), born="on another machine")
    assert store.last_failure().headline == "ended without warning"
