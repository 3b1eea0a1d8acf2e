"""An edit that changes no finding costs only the work near it. Any other shows at once."""

import os
import random

import pytest
from tests.engine.test_editing import FILES, Editing
from tests.support.analysis import places

from torchsleuth.engine.blaming import Blamer
from torchsleuth.engine.engine import Engine
from torchsleuth.engine.settings import Settings
from torchsleuth.source.analysis import Analyzer

LONG = "def long():\n" + "    x = torch.ones(1)\n" * 120 + "    return x\n"
MODELS = f"""\
import torch

{LONG}
def make():
    width = 3
    return torch.ones(8, width)

def use():
    return make().view(24)

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.build()

    def build(self):
        self.head = torch.nn.Linear(6, 1)

    def forward(self):
        return self.head(torch.ones(2, 6))

def broken():
    layer = torch.nn.Linear(4, 1)
    rows = 2
    return layer(torch.ones(rows, 5))
"""
EDITS = [
    ("    width = 3\n", "    unused = 1\n    width = 3\n"),
    ("width = 3", "width = 5"),
    ("Linear(6, 1)", "Linear(7, 1)"),
    ("        self.build()\n", "        self.build()\n        self.head = torch.nn.Linear(9, 1)\n"),
    ("Linear(4, 1)", "Linear(5, 1)"),
    ("    rows = 2\n", "    rows = 2\n    rows += 1\n"),
    ("    return x\n", "    return x +\n"),
    ("import torch\n", "import torch\n\n\n"),
    ("def use():\n", ""),
]


@pytest.fixture
def editing(write_project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    return Editing(write_project(FILES | {"models.py": MODELS}))


def cold(editing):
    return Engine().check(editing.project.edited({}), Settings()).findings


def test_unrelated_functions_and_blame_wait_while_the_findings_stay(editing, monkeypatch):
    entered, analyze_unit = set(), Analyzer.analyze_unit

    def watched(*arguments):
        facts, reader = analyze_unit(*arguments)
        entered.update(node.name for trace in facts.traces for node in trace.reached)
        return facts, reader

    with monkeypatch.context() as patch:
        patch.setattr(Analyzer, "analyze_unit", watched)
        patch.delattr(Blamer, "in_source")
        at_once = editing.type("models.py", MODELS.replace(*EDITS[0]))
    assert entered == {"make", "use", "broken"}
    assert {unit.path for unit in editing.engine.postponed} == {"models.py"}
    assert at_once == cold(editing) == editing.catch_up()
    assert any(finding.location.path == "models.py" and finding.fixes for finding in at_once)


@pytest.mark.parametrize("edit", EDITS[1:5], ids=["callee", "builder", "constructor", "mended"])
def test_a_fault_comes_or_goes_at_once_wherever_it_raises(editing, edit):
    before = editing.findings()
    at_once = editing.type("models.py", MODELS.replace(*edit))
    assert len(places(at_once)) != len(places(before))
    assert at_once == cold(editing)


def test_any_run_of_edits_ends_with_the_findings_of_a_cold_check(editing):
    chance, made, seen = random.Random(0), set(), set()
    for _ in range(24):
        made ^= {chance.choice(EDITS)}
        text = MODELS
        for edit in sorted(made):
            text = text.replace(*edit)
        editing.type("models.py", text)
        if chance.random() < 0.4:
            seen.add(expected := cold(editing))
            assert editing.catch_up() == expected
    assert len(seen) > 3
