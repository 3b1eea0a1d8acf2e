"""A damaged or newer recording gets one message, is left as it is, and spoils no other."""

import json
import os
import shutil
import sys
import zipfile

import pytest
from tests.replay.processes import command, contents, replayed
from tests.replay.projects import FORMAT_1, rewrite
from tests.support.command import torchsleuth

from torchsleuth.findings import InputError
from torchsleuth.replay.recordings import MOST_RECORDINGS, Store


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 0x80
    file.write_bytes(content)


def truncate(file):
    os.truncate(file, file.stat().st_size // 2)


def make_pipe(file):
    file.unlink()
    os.mkfifo(file)


def make_endless(file):
    file.unlink()
    file.symlink_to("/dev/zero")


def nest(file):
    file.write_text("[" * 100_000)


DAMAGE = [flip, truncate, make_pipe, make_endless, nest]
PARTS = ["recording.json", "process-1.json", "files/*"]


@pytest.mark.parametrize(
    ("part", "damage"), [*((p, d) for p in PARTS for d in DAMAGE), ("files/*", os.unlink)]
)
def test_a_damaged_file_gets_one_message(store, tmp_path, part, damage):
    damage(next((store.folder / "format-1").glob(part)))
    for words in (["replay"], ["recordings", "export", tmp_path / "run.zip"]):
        done = torchsleuth(store.root, *words)
        assert (done.code, done.err.count("\n")) == (2, 1)
        assert done.err.startswith("torchsleuth: the recording format-1 is damaged")
    assert torchsleuth(store.root, "recordings").code == 0
    assert torchsleuth(store.root, "recordings", "remove", "format-1").code == 0


def test_a_damaged_recording_spoils_no_other(store):
    shutil.copytree(FORMAT_1, store.folder / "broken", copy_function=shutil.copy)
    truncate(store.folder / "broken/process-1.json")
    shutil.copytree(FORMAT_1, store.folder / "headless", ignore=lambda *_: ["recording.json"])
    before = contents(store.root, but="")
    listed = command(store.root, "recordings", "list", "--format", "json")
    assert [recording["id"] for recording in listed.json["recordings"]] == ["format-1"]
    assert listed.err.count("is damaged\n") == listed.err.count("\n") == 2
    refused = command(store.root, "replay")
    assert refused.code == 2 and "broken is damaged; remove it, or choose another" in refused.err
    assert contents(store.root, but="") == before


def variants(value):
    """The document with each of its values in turn replaced by a wrong one."""
    yield from (None, True, -1, 10**400, float("nan"), "\0", "\ud800", [], [[]], {}, {"a": 1})
    if isinstance(value, dict):
        yield from ({**value, key: wrong} for key in value for wrong in variants(value[key]))
    elif isinstance(value, list) and value:
        yield from ([wrong, *value[1:]] for wrong in variants(value[0]))


@pytest.mark.parametrize("name", ["recording.json", "process-1.json"])
def test_a_wrong_value_anywhere_is_refused_or_harmless(store, name):
    refused = 0
    for document in variants(json.loads((FORMAT_1 / name).read_text())):
        (store.folder / "format-1" / name).write_text(json.dumps(document))
        done = torchsleuth(store.root, "recordings", "list", "--format", "json")
        listed = json.loads(done.out, parse_constant=pytest.fail)["recordings"]
        assert (done.code, len(listed)) == (0, int("is damaged" not in done.err))
        refused += not listed
    assert refused > 50


@pytest.mark.parametrize(
    "fields", [{"command": "python"}, {"command": []}, {"cwd": "\0"}, {"version": "1"}]
)
def test_a_value_that_could_be_misread_is_refused(store, fields):
    rewrite(store.folder / "format-1/recording.json", **fields)
    with pytest.raises(InputError, match="damaged"):
        store.get("format-1")


def test_a_damaged_snapshot_or_rung_costs_only_the_shortcut(project):
    training = project(
        """
        weight = torch.ones(100_000, requires_grad=True)
        for step in range(40):
            weight[step * 3000].backward()
        """
    )
    training.record()
    assert training.replay().method == "snapshot"
    folder = training.recording.folder
    rung = folder / "rung-cpu.json"
    rung.write_text(rung.read_text().replace("IndexError", "IndexErros"))
    for snapshot in folder.glob("*.pt"):
        flip(snapshot)
    result = replayed(training.root)
    assert (result["outcome"], result["method"]) == ("reproduced", "start")
    assert "the snapshot is damaged" in result["notes"][0]


def test_a_newer_format_is_refused_and_never_pruned(store):
    folder = store.folder / "format-1"
    rewrite(folder / "recording.json", version=2)
    done = command(store.root, "replay")
    assert done.code == 2 and "needs a newer torchsleuth" in done.err
    before = contents(folder, but="")
    for number in range(MOST_RECORDINGS):
        shutil.copytree(FORMAT_1, store.folder / f"later-{number}", copy_function=shutil.copy)
    command(store.root, "run", sys.executable, "-c", "")
    assert (contents(folder, but=""), len(store.names())) == (before, MOST_RECORDINGS + 1)


def test_an_archive_with_any_byte_damaged_comes_in_whole_or_not_at_all(store, tmp_path):
    packed, laptop = tmp_path / "run.zip", tmp_path / "laptop"
    laptop.mkdir()
    torchsleuth(store.root, "recordings", "export", packed)
    whole, theirs = packed.read_bytes(), Store(laptop)
    for place in range(0, len(whole), 5):
        packed.write_bytes(whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :])
        done = torchsleuth(laptop, "recordings", "import", packed)
        if done.code == 0:
            assert theirs.get("format-1").run == store.get("format-1").run
            theirs.remove("format-1")
        else:
            assert (done.code, done.err.count("\n")) == (2, 1)
        assert not list(theirs.folder.glob("*"))


def test_an_archive_of_a_newer_format_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "run.zip", "w") as archive:
        archive.writestr("later/recording.json", '{"version": 2}')
    done = command(tmp_path, "recordings", "import", "run.zip")
    assert done.code == 2 and "needs a newer torchsleuth" in done.err
    assert Store(tmp_path).names() == []
