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
(safe + steep).sum().backward()
"""
ON_A_DEVICE = """\
import torch
dev = [1, 2]
device = torch.device("cuda")
def shifted(rows):
    return torch.relu(rows) + torch.ones(4)
shifted(torch.ones(2, 4, device=device))
"""

# The findings of `check`, and a program in which only the spelling would suggest others.
BY_FACTS = {
    "fields-of-a-batch": (["discarded-result train.py:4"], """\
import torch
def train(model, loader, device):
    for images, _ in loader:
        images.to(device)
        model(images)
def prepare(batches, device):
    for name, model in batches:
        model.to(device)
        print(name, model)
"""),
    "a-device-or-a-dtype": (["dtype-mismatch train.py:3"], """\
import torch
def placed(place):
    rows = torch.ones(2, 4, dtype=torch.float64).to(place)
    return torch.nn.Linear(4, 1, device=place)(rows)
def converted(device):
    return torch.nn.Linear(4, 1)(torch.ones(2, 4, dtype=torch.float64).to(device))
"""),
    "versions": (["removed-api train.py:11"], """\
import os
import numpy as np
def is_old():
    return np.__version__ < "1.20"
major = os.path.exists("labels")
if is_old():
    kind = np.float
else:
    kind = float
if major:
    kind = np.int
"""),
    "clearing": (["missing-zero-grad train.py:16"], """\
import torch
class Meter:
    def set_zero(self):
        self.total = 0
model, meter = torch.nn.Linear(4, 1), Meter()
def forget():
    model.weight.grad = None
cleared = torch.optim.SGD(model.parameters(), 0.1)
stale = torch.optim.SGD(model.parameters(), 0.1)
for step in range(9):
    model(torch.ones(4)).backward()
    cleared.step()
    forget()
for step in range(9):
    model(torch.ones(4)).backward()
    stale.step()
    meter.set_zero()
"""),
    "ranks": (["missing-distributed-sampler train.py:13"], """\
import os, torch
from torch.utils.data import DataLoader, Dataset
class Rows(Dataset):
    def __init__(self, start):
        self.rows = torch.ones(8, 1)[start::2]
    def __getitem__(self, index):
        return self.rows[index]
mine = int(os.environ["RANK"]); rank = 0
split = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
for x in DataLoader(Rows(mine)):
    split(x).sum().backward()
whole = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
for x in DataLoader(Rows(rank)):
    whole(x).sum().backward()
"""),
    "expected-errors": (["matmul-shape-mismatch train.py:6"], """\
import torch
def check(refused, raises_nothing):
    with refused(RuntimeError):
        torch.ones(2, 3) @ torch.ones(2, 3)
    with raises_nothing():
        torch.mm(torch.ones(4, 3), torch.ones(4, 3))
"""),
}  # fmt: skip
GIVEN_A_DEVICE = """\
import torch
def shifted(rows, device, place):
    shift = torch.ones(4)
    return torch.relu(rows.to(place)) + shift
shifted(torch.ones(2, 4), "phone", torch.device("cuda"))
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
        assert finding.location.line == 4
        assert 3 not in {place.line for place in finding.places}


@pytest.mark.parametrize(("program", "name"), [(ON_A_DEVICE, "device"), (GIVEN_A_DEVICE, "place")])
def test_a_device_is_known_by_its_value_or_its_use(program, name, write_project):
    for version, root in as_it_is_and_renamed({"train.py": program}, write_project):
        (finding,) = check(root)
        assert finding.fixes[0].edits[0].text.endswith(f"device={version.names.get(name, name)}")


@pytest.mark.parametrize(("expected", "program"), BY_FACTS.values(), ids=BY_FACTS)
def test_what_is_reported_rests_on_what_the_code_does(expected, program, write_project):
    for _, root in as_it_is_and_renamed({"train.py": program}, write_project):
        assert places(check(root)) == expected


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
