"""`torchsleuth rehearse`, as a command."""

import json
import signal
import subprocess
import sys

import pytest
from tests.lsp.projects import GRADES, HANGS, children_in
from tests.support.command import torchsleuth


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ((), "give the training command"),
        (("--gpu-memory", "24", "--", "python", "train.py"), "a size such as 24GB, not 24"),
        (("--gpu-memory", "0GB", "--", "python", "train.py"), "a size such as 24GB"),
        (("train.ipynb",), "export it as a script"),
        (("--", "no-such-program"), "no-such-program cannot be started"),
    ],
)
def test_bad_input_gets_one_message(tmp_path, words, said):
    done = torchsleuth(tmp_path, "rehearse", *words)
    assert (done.code, done.out) == (2, "")
    assert said in done.err and done.err.count("\n") == 1


@pytest.mark.stacks
def test_a_crash_fails_the_first_answer_and_vouches_for_nothing_else(write_project, warm):
    root = write_project(GRADES)
    words = ("--format", "json", "--report", "report.md", "--", warm(sys.executable), "train.py")
    done = torchsleuth(root, "rehearse", *words)
    crash, *others = done.json["rehearsal"]["answers"]
    assert (done.code, crash["status"], crash["findings"]) == (1, "failed", [0])
    assert {answer["status"] for answer in others} == {"not-checked"}
    assert "**Will it crash later?** failed: class-target-range" in (root / "report.md").read_text()


def test_ctrl_c_ends_the_program_and_says_what_was_not_checked(write_project):
    root = write_project(HANGS)
    words = ("rehearse", "--format", "json", "--", sys.executable, "train.py")
    command = (sys.executable, "-m", "torchsleuth", *words)
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE) as process:
        while not children_in(root):
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        rehearsal = json.loads(process.communicate()[0])["rehearsal"]
    assert (process.returncode, rehearsal["outcome"]) == (1, "not-reached")
    assert "cancelled" in rehearsal["summary"]
    assert {answer["status"] for answer in rehearsal["answers"]} == {"not-checked"}
    assert not children_in(root)
