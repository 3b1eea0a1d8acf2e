"""Kills, full disks, crowds, read-only folders and hangs, through the real command line."""

import os
import signal
import subprocess
import sys

import pytest
from tests.replay.processes import (
    TORCHSLEUTH,
    command,
    contents,
    disk_for,
    finish,
    obey_permissions,
    processes_in,
    replayed,
    start,
    wait_until,
)

from torchsleuth.replay.recordings import Store
from torchsleuth.replay.replaying import run_replay
from torchsleuth.replay.request import ReplayRequest

PYTHON = (sys.executable, "train.py")
FAILS = "print('trained')\nraise ValueError('late')\n"
TRAINS = """
weight = torch.ones(100_000, requires_grad=True)
for step in range(40):
    weight.sum().backward()
"""
FILLS = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
# Python ignores this signal. By default the kernel kills with it, in the middle of the write.
DIES_AT_A_LARGE_WRITE = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
"""


def drafts(root):
    return list(root.rglob("*.part"))


def test_a_kill_during_a_write_leaves_both_recordings_usable_and_is_cleaned_up(project):
    training = project(f"exec(os.environ.get('TRAP', ''))\n{TRAINS}{FAILS}")
    root = training.root
    command(root, "run", *training.command)
    first = training.recording
    before = contents(first.folder, but="")
    command(root, "run", *training.command, TRAP=DIES_AT_A_LARGE_WRITE)
    assert [draft.stat().st_size for draft in drafts(root)] == [100_000]
    assert contents(first.folder, but="") == before

    earlier, killed = replayed(root, "--recording", first.id), replayed(root)
    assert (earlier["outcome"], earlier["method"]) == ("reproduced", "snapshot")
    assert (killed["outcome"], killed["method"]) == ("reproduced", "start")
    command(root, "run", "true")
    assert (drafts(root), len(training.store.list())) == ([], 3)


@pytest.fixture
def recorded(write_project):
    """A failed run that read 200 kB of data."""
    data = os.urandom(200_000)
    root = write_project({"train.py": f"open('data.bin')\n{FAILS}", "data.bin": data})
    assert command(root, "run", *PYTHON).code == 1
    return root


def test_a_kill_during_an_export_or_import_leaves_no_half_and_is_cleaned_up(recorded, tmp_path):
    laptop, packed = tmp_path / "laptop", tmp_path / "run.zip"
    laptop.mkdir()
    main = "from torchsleuth.cli.main import main; main()"
    dying = [sys.executable, "-Bc", DIES_AT_A_LARGE_WRITE + main]
    for folder, verb in ((recorded, "export"), (laptop, "import")):
        killed = subprocess.run([*dying, "recordings", verb, packed], cwd=folder)
        assert (killed.returncode, len(drafts(tmp_path))) == (-signal.SIGXFSZ, 1)
        assert (packed.exists(), Store(laptop).names()) == (verb == "import", [])
        assert command(folder, "recordings", verb, packed).code == 0
        assert drafts(tmp_path) == []
    assert Store(laptop).last_failure().headline == "ValueError: late"


@pytest.mark.parametrize("room", [0, 600])
def test_a_full_disk_costs_the_recording_and_not_the_run(recorded, room):
    plain = subprocess.run(PYTHON, cwd=recorded, capture_output=True, text=True)
    done = command(recorded, "run", *PYTHON, before=disk_for(room))
    ours = [line for line in done.err.splitlines(True) if line.startswith("torchsleuth: ")]
    assert len(ours) == 1 and "File too large" in ours[0]
    assert (done.code, done.out, done.err.replace(ours[0], "")) == (1, plain.stdout, plain.stderr)
    assert (drafts(recorded), Store(recorded).last_failure().headline) == ([], "ValueError: late")
    assert command(recorded, "recordings").err == ""


def test_a_disk_that_takes_no_snapshot_costs_only_the_snapshots(real_project, any_python):
    training = real_project(TRAINS + FAILS)
    done = command(training.root, "run", any_python, "train.py", before=disk_for(100_000))
    assert (done.code, done.out) == (1, "trained\n")
    assert done.err.endswith("could not be written in full: File too large.\n")
    assert (drafts(training.root), training.recording.headline) == ([], "ValueError: late")


def test_a_healthy_run_stays_healthy_when_the_disk_that_holds_its_log_fills(real_project):
    training = real_project(TRAINS + FILLS)
    for words, before in ((training.command, None), (["true"], disk_for(0))):
        with (training.root / "log").open("w") as log:
            run = [*TORCHSLEUTH, "run", *words]
            assert subprocess.call(run, cwd=training.root, stderr=log, preexec_fn=before) == 0
    assert training.store.last_failure() is None


@pytest.mark.parametrize(
    ("room", "edit"),
    [
        pytest.param(100, "", id="before the start"),
        pytest.param(10**6, FILLS, id="for the probe"),
        pytest.param(10**6, "open('model.pt', 'wb').write(bytes(10**7))\n", id="for the program"),
    ],
)
def test_a_replay_without_room_gives_one_message_and_no_verdict(recorded, tmp_path, room, edit):
    scratch, script = tmp_path / "scratch", recorded / "train.py"
    scratch.mkdir()
    script.write_text(edit + script.read_text())
    before = contents(recorded)
    done = command(recorded, "replay", before=disk_for(room), TMPDIR=str(scratch))
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert "cannot be written" in done.err or "could not write" in done.err
    assert (contents(recorded), list(scratch.iterdir())) == (before, [])
    assert Store(recorded).last_failure().headline == "ValueError: late"


def test_an_export_or_import_without_room_leaves_nothing(recorded, tmp_path):
    laptop, packed = tmp_path / "laptop", tmp_path / "run.zip"
    laptop.mkdir()
    for folder, verb in ((recorded, "export"), (laptop, "import")):
        done = command(folder, "recordings", verb, packed, before=disk_for(100_000))
        assert (done.code, done.err.count("\n")) == (2, 1) and "File too large" in done.err
        assert (packed.exists(), Store(laptop).names()) == (verb == "import", [])
        assert drafts(tmp_path) == []
        assert command(folder, "recordings", verb, packed).code == 0


def test_two_runs_and_a_replay_in_one_folder_keep_apart(project):
    waits = "open('out.txt', 'a').write('line\\n')\nsys.stdin.read()\n"
    training = project(f"{TRAINS}{waits}raise ValueError(sys.argv[1])\n")
    root, store = training.root, training.store
    command(root, "run", *training.command, "first")
    runs = [start(root, "run", *training.command, name) for name in ("second", "third")]
    wait_until(lambda: (root / "out.txt").read_text() == "line\n" * 3)
    assert [recording.is_running for recording in store.list()] == [True, True, False]

    beside = replayed(root)
    assert (beside["outcome"], beside["method"]) == ("reproduced", "snapshot")
    assert [finish(run).code for run in runs] == [1, 1]
    assert (root / "out.txt").read_text() == "line\n" * 3
    found = {r.headline: (r.command[-1], len(r.run.processes)) for r in store.list()}
    assert found == {f"ValueError: {name}": (name, 1) for name in ("first", "second", "third")}


def test_a_recording_that_is_removed_during_its_run_comes_back_whole(project):
    training = project(f"{TRAINS}print(flush=True); sys.stdin.read()\n{FAILS}")
    run = start(training.root, "run", *training.command)
    run.stdout.readline()
    assert command(training.root, "recordings", "remove", "--all").code == 0
    assert finish(run).code == 1
    assert training.replay().outcome == "reproduced"


@pytest.fixture
def read_only(recorded):
    modes = {path: path.stat().st_mode for path in [recorded, *recorded.rglob("*")]}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    yield recorded
    for path, mode in modes.items():
        path.chmod(mode)


def test_a_read_only_project_runs_replays_and_exports(read_only, tmp_path):
    def unprivileged(*words):
        return command(read_only, *words, before=obey_permissions)

    before = contents(read_only, but="")
    done = unprivileged("run", *PYTHON)
    assert (done.code, done.out) == (1, "trained\n")
    assert done.err.startswith("torchsleuth: this run is not recorded: Permission denied\n")
    assert replayed(read_only, before=obey_permissions)["outcome"] == "reproduced"
    fresh = unprivileged("replay", "--", *PYTHON, "--other")
    assert fresh.code == 1 and "could not be kept" in fresh.out
    assert unprivileged("recordings", "export", tmp_path / "run.zip").code == 0
    refused = unprivileged("recordings", "remove", "--all")
    assert refused.code == 2 and "Permission denied" in refused.err
    assert contents(read_only, but="") == before


HANGS = """
import os, signal, subprocess
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
    signal.signal(number, signal.SIG_IGN)
subprocess.Popen(["sleep", "600"], start_new_session=True)
subprocess.run("sleep 600 &", shell=True, start_new_session=True)
os.execvp("sleep", ["hanging", "600"])
"""


def is_hanging(folder):
    return any(process.info["cmdline"][:1] == ["hanging"] for process in processes_in(folder))


def test_a_hanging_replay_ends_with_its_budget_and_leaves_no_process(write_project):
    root = write_project({"train.py": HANGS})
    result = replayed(root, "--budget", "2", "--", *PYTHON)
    assert (result["outcome"], processes_in(root)) == ("not-reached", [])
    assert "budget" in result["summary"]


def test_a_cancelled_replay_leaves_no_process(write_project):
    root = write_project({"train.py": HANGS})
    result = run_replay(ReplayRequest(root, command=PYTHON), cancelled=lambda: is_hanging(root))
    assert (result.outcome, processes_in(root)) == ("not-reached", [])
    assert "cancelled" in result.summary


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_hanging_replay_that_is_ended_leaves_nothing(recorded, tmp_path, number):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    (recorded / "train.py").write_text(HANGS)
    replay = start(recorded, "replay", TMPDIR=str(scratch))
    wait_until(lambda: is_hanging(recorded))
    replay.send_signal(number)
    finish(replay)
    wait_until(lambda: not processes_in(recorded))
    assert not list(scratch.iterdir())
