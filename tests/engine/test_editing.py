"""While a large project is edited, what is near comes first, and the end result is a cold one."""

import os
import random
from dataclasses import replace

import pytest
from tests.support.analysis import places, project_at

from torchsleuth.engine.cache import AssessmentCache
from torchsleuth.engine.checking import LARGE_FILES
from torchsleuth.engine.editing import EditorEngine
from torchsleuth.engine.engine import Engine
from torchsleuth.engine.registry import Registry
from torchsleuth.engine.rule import Rule
from torchsleuth.engine.settings import Settings
from torchsleuth.findings import Location, Stop

LAYERS = """\
import torch

def head():
    return torch.nn.Linear(3, 1)

def spare(x):
    return x.sum()
"""
SCRIPT = "import torch\nfrom layers import head\n\nhead()(torch.ones(8, 3))\n"
FILES = {
    "layers.py": LAYERS,
    "train.py": SCRIPT,
    "evaluate.py": SCRIPT,
    "tools.py": "import torch, layers\n\ndef go():\n    layers.spare(torch.ones(2))\n",
    "other.py": "import torch\nimport layers\n\nlayers.head()\ntorch.ones(2).view(3)\n",
    **{f"filler/part_{number}.py": "" for number in range(LARGE_FILES)},
}
VARIANTS = {
    "layers.py": [
        LAYERS,
        "\n\n" + LAYERS,
        LAYERS.replace("(3, 1)", "(4, 1)"),
        "\n" + LAYERS.replace("(3, 1)", "(4, 1)"),
        LAYERS.replace("x.sum()", "x.view(5)"),
        LAYERS.replace("x.sum()", "x +"),
    ],
    "train.py": [SCRIPT, SCRIPT.replace("8, 3", "8, 4"), "import torch, layers\nlayers.spare(1)\n"],
    "added.py": ["", SCRIPT.replace("8, 3", "8, 5")],
}


class Editing:
    def __init__(self, root, registry=None):
        self.engine, self._helper = EditorEngine(), EditorEngine()
        self.engine.registry = registry or self.engine.registry
        self.project = self.engine.follow(project_at(root))
        self.findings()

    def findings(self):
        return self.engine.check(self.project, Settings()).findings

    def type(self, path, text):
        self.project = self.engine.follow_edit(self.project, {path: text})
        return self.findings()

    def catch_up(self):
        while units := self.engine.postponed:
            self.engine.adopt(self._helper.judge_apart(self.project, units[:2]))
            self.findings()
        return self.findings()


@pytest.fixture
def editing(write_project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Editing(write_project(FILES))


def test_importers_wait_and_keep_their_findings_meanwhile(editing):
    before = editing.findings()
    assert editing.type("layers.py", LAYERS.replace("(3, 1)", "(4, 1)")) == before
    assert {"train.py", "evaluate.py", "other.py"} <= {u.path for u in editing.engine.postponed}
    assert "matmul-shape-mismatch layers.py:4" in places(editing.catch_up())


def test_a_finding_in_the_edited_file_moves_and_goes_at_once(editing):
    wrong = LAYERS.replace("(3, 1)", "(4, 1)")
    editing.type("layers.py", wrong)
    editing.catch_up()
    assert "matmul-shape-mismatch layers.py:6" in places(editing.type("layers.py", "\n\n" + wrong))
    assert "matmul-shape-mismatch" not in {f.rule for f in editing.type("layers.py", LAYERS)}


def test_any_run_of_edits_ends_with_the_findings_of_a_cold_check(editing):
    chance, seen = random.Random(1), set()
    for _ in range(60):
        path = chance.choice(list(VARIANTS))
        editing.type(path, chance.choice(VARIANTS[path]))
        if chance.random() < 0.5:
            cold = Engine().check(editing.project.edited({}), Settings()).findings
            assert editing.catch_up() == cold
            seen.add(cold)
    assert len(seen) > 8


def test_a_function_is_never_shown_without_its_known_callers(editing):
    step = """\
import torch
model = torch.nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

def fit(batches):
    for x in batches:
        model(x).sum().backward()
        optimizer.step()
"""
    caller = "import torch\nfrom lib.steps import *\n\ndef go(x):\n    fit([x])\n"
    editing.type("lib/__init__.py", "")
    editing.type("lib/steps.py", step + "        optimizer.zero_grad()\n")
    editing.type("lib/caller.py", caller + "    optimizer.zero_grad()\n")
    before = editing.catch_up()
    assert editing.type("lib/steps.py", step) == before == editing.catch_up()


def test_hovers_know_what_a_script_passes_in(editing):
    editing.type("train.py", "import torch, layers\nlayers.spare(torch.ones(7))\n")
    bindings = editing.engine.values_in(editing.project, "layers.py").bindings("layers.py")
    assert any("(7,)" in binding.description for binding in bindings)


class Trailing(Rule):
    """Blames `train.py`, by a trail that starts at the layer in another file."""

    name = "trailing"

    def check(self, facts):
        for call in facts.operations("torch.nn.Linear.__init__"):
            if call.trace.path == "train.py":
                trail = (Stop(call.location, call.span.text, "1"),)
                yield replace(self.finding("it is here", Location("train.py", 4)), trail=trail)


def test_a_trail_is_cached_and_is_renewed_at_once_by_an_edit_on_it(
    write_project, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})  # Workers lack the rule.
    root, registry = write_project(FILES), Registry({"trailing": Trailing()})
    editing = Editing(root, registry)
    cached = [
        f for v in AssessmentCache(root, registry).load()[0] for f in v.findings_in({"layers.py"})
    ]
    assert [f.trail for f in cached] == [f.trail for f in editing.findings()] != []
    (finding,) = editing.type("layers.py", "\n" + LAYERS.replace("(3, 1)", "(3, 2)"))
    assert [(s.location.line, s.expression) for s in finding.trail] == [
        (5, "torch.nn.Linear(3, 2)")
    ]
