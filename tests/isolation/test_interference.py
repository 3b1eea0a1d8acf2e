"""A failure that the sandbox caused is not the program's, and the program's own still is."""

import socket

import pytest

from torchsleuth.findings import InputError
from torchsleuth.probe.protection import landlock

POST = "import urllib.request\nanswer = urllib.request.urlopen({url!r}, b'started')\n"


@pytest.mark.parametrize(
    "program",
    [
        POST + "assert answer.status == 201",
        POST + "size = json.load(answer)['size']\nfor _ in range(3): pass\nsize + 1",
        "import poplib\npoplib.POP3(*{address})",
        "import socket\nline = socket.create_connection({address})\nline.send(b'PING\\n')\n"
        "line.recv(1) or sys.exit(3)",
    ],
    ids=["status", "made-up-answer", "library", "exit"],
)
def test_what_follows_from_holding_back_is_not_reported(sandbox, outside, program, monkeypatch):
    monkeypatch.setattr("torchsleuth.replay.network.relay._SILENCE_SECONDS", 0.5)
    address = outside.silent(socket.AF_INET, socket.SOCK_STREAM)
    result = sandbox.python(program.format(url=outside.web(), address=address))
    assert (result.outcome, result.failures, result.recording) == ("not-reached", (), None)
    assert "no fault of its own" in result.summary
    assert "--allow-network" in result.summary


@pytest.mark.parametrize("mistake", ["missing", "{}['rate']", "open('gone')", "json.loads('a')"])
def test_a_mistake_after_a_webhook_is_still_the_programs(sandbox, outside, mistake):
    assert sandbox.python(POST.format(url=outside.web()) + mistake).outcome == "failed"


@pytest.mark.skipif(not landlock.version(), reason="needs Landlock")
def test_a_write_that_the_kernel_refused_is_not_reported(sandbox):
    sandbox.restrict("ptrace")
    result = sandbox.python("import io\nio.FileIO('config.json', 'w')")
    assert (result.outcome, result.failures) == ("not-reached", ())
    assert any(note.startswith("Not protected") for note in result.notes)


def test_a_script_that_gives_up_before_python_is_told_why(sandbox, outside):
    host, port = outside.silent(socket.AF_INET, socket.SOCK_STREAM)
    with pytest.raises(InputError, match=f"held back a connection to {host}:{port}"):
        sandbox.shell(f"exec 3<>/dev/tcp/{host}/{port}; echo PING >&3; read -r pong <&3")
