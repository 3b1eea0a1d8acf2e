"""A replay changes no file, and says why it cannot start."""

import subprocess
import sys

import psutil
import pytest
from tests.replay.processes import contents, processes_in

from torchsleuth.findings import InputError
from torchsleuth.replay.replaying import run_replay
from torchsleuth.replay.request import DeviceUnavailableError, ReplayRequest


def replay(root, *command, **options):
    return run_replay(ReplayRequest(root, command=command, **options))


def test_a_replay_through_a_shell_script_changes_no_file(real_project):
    training = real_project(
        """
        import shutil, subprocess
        from safetensors.torch import save_file
        open("notes.txt", "w").write("new")
        torch.save(torch.zeros(1), "model.pt")
        save_file({"a": torch.zeros(1)}, "model.safetensors")
        os.rename("notes.txt", "moved.txt")
        shutil.rmtree("out")
        subprocess.run([sys.executable, "-c", "open('notes.txt', 'w')"], check=True)
        subprocess.run("echo new >> moved.txt", shell=True)
        assert torch.load("model.pt") == 0 and open("moved.txt").read() == "newnew\\n"
        raise ValueError("all written")
        """,
        notes_txt="old",
        model_pt="old",
        model_safetensors="old",
        start_sh=f"rm -f notes.txt; touch made.txt; {sys.executable} train.py; rm -r out",
    )
    (training.root / "out").mkdir()
    (training.root / "out/log").write_text("old")
    before = contents(training.root)
    result = replay(training.root, "sh", "start.sh")
    assert result.failures[0].incident.headline == "ValueError: all written"
    assert contents(training.root) == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (("no-such-python", "train.py"), "no-such-python cannot be started"),
        (("echo", "hello"), "started no Python .* It said: hello"),
        ((sys.executable, "-E", "train.py"), "ignores PYTHONPATH .* with -E"),
        (("sh", "start.sh"), "start.sh replaces PYTHONPATH"),
        ((sys.executable, "missing.py"), "can't open file"),
    ],
)
def test_a_command_that_cannot_be_followed_gets_one_message(write_project, command, message):
    root = write_project({"train.py": "", "start.sh": "export PYTHONPATH=.\npython train.py"})
    with pytest.raises(InputError, match=message):
        replay(root, *command)


def test_an_interpreter_without_torch_is_named_and_sees_nothing_of_ours(write_project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    python = str(tmp_path / "bare/bin/python")
    root = write_project({"train.py": "import torch", "other.py": "import torchsleuth"})
    with pytest.raises(InputError, match="bare/bin/python has no torch"):
        replay(root, "python", "train.py", python=python)
    (failure,) = replay(root, python, "other.py").failures
    assert failure.incident.message == "No module named 'torchsleuth'"


def test_without_a_gpu_another_device_is_offered(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    training = project("print(1)")
    with pytest.raises(DeviceUnavailableError, match="no GPU") as caught:
        training.replay(command=training.command, device="cuda")
    assert "simulated-cuda" in caught.value.alternatives


def test_a_debugger_is_awaited_on_the_loopback_interface(real_project):
    training, listening = real_project("1 / 0"), []
    training.record()

    def on_port(port):
        sockets = [c for c in psutil.net_connections() if c.laddr and c.laddr.port == port]
        listening.extend(connection.laddr.ip for connection in sockets)

    request = ReplayRequest(training.root, command=training.command, debug=on_port)
    assert run_replay(request, cancelled=lambda: bool(listening)).outcome == "not-reached"
    assert set(listening) == {"127.0.0.1"}
    assert not processes_in(training.root)


def test_a_script_that_records_its_own_command_is_still_replayed_in_the_overlay(write_project):
    train = "open('notes.txt', 'w').write('new')\nraise ValueError(open('notes.txt').read())"
    start = f"{sys.executable} -m torchsleuth run -- {sys.executable} train.py"
    root = write_project({"train.py": train, "start.sh": start, "notes.txt": "old"})
    assert replay(root, "sh", "start.sh").failures[0].incident.headline == "ValueError: new"
    assert (root / "notes.txt").read_text() == "old"
