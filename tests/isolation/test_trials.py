"""A trial is held in as any replay is, although it is a fork of a process that goes on."""

import subprocess
import sys

from tests.replay.processes import contents, processes_in

from torchsleuth.replay.replaying import run_replay
from torchsleuth.replay.request import ReplayRequest
from torchsleuth.replay.trials import BUDGET_VARIABLE

FAILS = "import os, shutil, sys, torch, urllib.request\n{}\ntorch.ones(2) + torch.ones({})\n"
MEDDLES = """
assert "_torchsleuth_probe.warm.forking" in sys.modules
assert open("out/best.pt").read() == "best" and not os.path.exists("moved")
torch.save(torch.ones(1), "out/best.pt")
os.rename("out", "moved")
shutil.rmtree("moved/logs")
urllib.request.urlopen({url!r}, b"alert").read()
os.kill({pid}, 15)
"""


def test_each_trial_finds_the_files_anew_and_changes_nothing(any_sandbox, outside, monkeypatch):
    monkeypatch.setenv(BUDGET_VARIABLE, "600")
    any_sandbox.write("train.py", FAILS.format("", 3))
    before, outcomes = contents(any_sandbox.root), []
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        edit = {"train.py": FAILS.format(MEDDLES.format(url=outside.web(), pid=bystander.pid), 2)}
        run_replay(
            ReplayRequest(any_sandbox.root, command=(sys.executable, "train.py")),
            investigate=lambda _, trials: outcomes.extend(
                [trials.screen(edit), trials.judge(edit)]
            ),
        )
        assert bystander.poll() is None
    assert outcomes == ["passed", "passed"]
    assert outside.requests == []
    assert contents(any_sandbox.root) == before and not processes_in(any_sandbox.root)
