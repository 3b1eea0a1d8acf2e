"""Blame follows what code does, so renaming all of a project's identifiers changes none."""

import json
from textwrap import dedent

import pytest
from tests.support.analysis import check, explain, places
from tests.support.renaming import Renamed, meaningless, misleading, renamed
from tests.support.samples import CHECKOUT

from torchsleuth.engine.registry import installed_rules

# Each has a name that could be mistaken for what it says, or that says what it is.
UNDER_A_FLAG = """\
import os, torch
head = torch.nn.Linear(4, 1)
for rows in torch.utils.data.DataLoader(torch.ones(10, 4), batch_size=4):
    flag = os.path.exists("on")
    if flag:
        head(rows).view(4)
"""
UNDER_A_SIZE = UNDER_A_FLAG.replace('os.path.exists("on")', 'len(os.listdir("."))')
STEEP = """\
import torch
weight, eps = torch.zeros(3, requires_grad=True), 1e-8
safe = torch.log(weight + eps)
steep = torch.sqrt(weight)
loss = (safe + steep).sum()
"""
ON_A_DEVICE = """\
import torch
dev = [1, 2]
device = torch.device("cuda")
def shifted(rows):
    return torch.relu(rows) + torch.ones(4)
shifted(torch.ones(2, 4, device=device))
"""


def programs():
    """The files, the opt-in rules to add, whether it raises, and whether it needs CUDA."""
    for file in sorted((CHECKOUT / "tests/projects").glob("*/case.json")):
        root, on_cuda = file.with_name("project"), json.loads(file.read_text())["device"] == "cuda"
        texts = (path for path in root.rglob("*.*") if path.suffix != ".pyc")
        files = {path.relative_to(root).as_posix(): path.read_text() for path in texts}
        yield pytest.param(files, [], True, on_cuda, id=file.parent.name)
    for name, rule in installed_rules().rules.items():
        for number, example in enumerate(rule.examples):
            files = {"train.py": dedent(example.bad).lstrip("\n")}
            case = (files, [name], bool(example.raises), example.needs_cuda)
            yield pytest.param(*case, id=f"{name}-{number}")
    for name, text in {"under-a-flag": UNDER_A_FLAG, "under-a-size": UNDER_A_SIZE}.items():
        yield pytest.param({"train.py": text}, [], False, False, id=name)


def as_it_is_and_renamed(files, write_project):
    """Writes each version in turn."""
    for version in (Renamed(files, {}), renamed(files, meaningless), renamed(files, misleading)):
        yield version, write_project({p: text.encode() for p, text in version.files.items()})


@pytest.mark.parametrize(("files", "also", "raises", "on_cuda"), list(programs()))
def test_the_same_rule_blames_the_same_line(files, also, raises, on_cuda, write_project, log_of):
    blames, log = [], None
    for version, root in as_it_is_and_renamed(files, write_project):
        if raises:
            log = log or log_of(root, simulated_cuda=on_cuda)
        explained = explain(version.log(log, root), root) if raises else []
        blames.append((places(check(root, also=also)), places(explained)))
    assert blames == [blames[0]] * 3


def test_an_epsilon_is_known_by_its_value(write_project):
    for _, root in as_it_is_and_renamed({"train.py": STEEP}, write_project):
        (finding,) = explain("step 1 loss 0.5\nstep 2 loss 0.4\nstep 3 loss nan\n", root)
        assert {place.line for place in finding.places} == {4}


def test_a_device_is_known_by_its_value(write_project):
    for version, root in as_it_is_and_renamed({"train.py": ON_A_DEVICE}, write_project):
        (finding,) = check(root)
        device = version.names.get("device", "device")
        assert finding.fixes[0].edits[0].text.endswith(f"device={device}")


def test_only_the_projects_own_names_are_renamed():
    before = """\
from torch import nn
class Net(nn.Module):
    def __init__(self, width, bias):
        self.fc = nn.Linear(width, 1, bias=bias)
    def forward(self, x):
        return f"é{self.fc(x).size()}"
net = Net(width=args.width, bias=False)
"""
    after = """\
from torch import nn
class q0(nn.Module):
    def __init__(self, q4, q1):
        self.q2 = nn.Linear(q4, 1, bias=q1)
    def forward(self, q5):
        return f"é{self.q2(q5).size()}"
q3 = q0(q4=args.width, q1=False)
"""
    assert renamed({"a.py": before}, meaningless).files == {"a.py": after}
