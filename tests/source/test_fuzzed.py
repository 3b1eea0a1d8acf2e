"""What fuzzing has found, and a little more of it. `scripts/fuzz source` does it at length."""

import random

import pytest
from tests.fuzz.examining import examine
from tests.fuzz.splicing import Splicer
from tests.source.corpus import faulty_programs

from torchsleuth.engine.registry import installed_rules
from torchsleuth.source import ops  # noqa: F401 - importing it registers the models
from torchsleuth.source.calls import MODELS, Model

FAULT = "import lightning, torch, torchsleuth\ntorch.ones(2).view(3)\n"


@pytest.mark.parametrize(
    "line",
    [
        "torch.nn.Module.load_state_dict(unknown, {})",
        "torch.nn.Module._modules",
        "lightning.LightningModule.device",
        "torchsleuth.bind()",
        "torch.ones(unknown)[()]",
    ],
)
def test_what_once_crashed(line):
    report = examine({"train.py": FAULT.replace("\n", f"\n{line}\n", 1)})
    assert [finding.location.line for finding in report.findings] == [3]


def test_spliced_programs_are_checked_and_fixed_without_a_crash():
    programs = list(faulty_programs().values())
    splicer, chance = Splicer(files["train.py"] for files in programs), random.Random(1)
    reports = [
        examine(files | {"train.py": splicer.mutate(files["train.py"], chance)})
        for files in chance.sample(programs, 60)
    ]
    assert sum(bool(report.findings) for report in reports) > 15


def test_a_crash_that_is_contained_still_fails_the_fuzzer(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(AssertionError, match="ZeroDivisionError"):
        patch.setitem(MODELS, "torch.ones", Model("torch.ones", lambda _: 1 / 0, (), None, False))
        examine({"train.py": FAULT})
    rule = type(installed_rules().named("reshape-size-mismatch"))
    monkeypatch.setattr(rule, "check", lambda *_: 1 / 0)
    with pytest.raises(AssertionError, match="crashed"):
        examine({"train.py": FAULT})
