"""Programs that freeze every parameter, and then unfreeze a selection that the source hides."""

import pytest
from tests.support.analysis import check

PROGRAM = """\
import functools, pickle, torch
from torch import nn
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
chosen = pickle.loads(pickle.dumps("2"))
{freeze}
{then}
model(torch.randn(3, 4)).sum().backward()
"""
FREEZES = [
    "for p in model.parameters(): p.requires_grad = False",
    "model.requires_grad_(False)",
    "for m in model[0], model[2]: m.weight, m.bias = nn.Parameter(m.weight.data, False), None",
]
UNFREEZING = {
    "generator": """
def targets():
    for name, module in model.named_modules():
        if name == chosen and isinstance(module, nn.Linear):
            yield module
for module in list(targets()):
    module.weight.requires_grad = True
""",
    "comprehension": """
for p in [p for name, p in model.named_parameters() if chosen in name]:
    p.requires_grad_()
""",
    "apply": """
def unfreeze(module):
    if isinstance(module, nn.Linear):
        module.weight.requires_grad = True
model.apply(unfreeze)
""",
    "by-name": "model.get_submodule(chosen).requires_grad_(True)",
    "by-path": "functools.reduce(getattr, [chosen], model).weight.requires_grad = True",
    "by-index": "for p in model[int(chosen)].parameters(): p.requires_grad = True",
    "either": "(model[0].weight if chosen else model[2].weight).requires_grad = True",
    "unknown-code": "eval('lambda model: model.requires_grad_()')(model)",
}
UNRELATED = {
    "nothing": "pass",
    "plain-tensor": "other = torch.ones(3); other.requires_grad = True",
    "freezes-again": "model.get_submodule(chosen).requires_grad_(False)",
    "another-module": "eval('id')(nn.Linear(2, 2)); nn.Linear(2, 2).requires_grad_(True)",
}


@pytest.fixture
def judged(write_project, programs):
    def judge(freeze, then):
        root = write_project({"train.py": PROGRAM.format(freeze=freeze, then=then)})
        found = [(finding.rule, finding.location.line) for finding in check(root)]
        return found, programs.run(root / "train.py").error

    return judge


@pytest.mark.parametrize("freeze", FREEZES, ids=["each", "module", "from-birth"])
@pytest.mark.parametrize("name", UNFREEZING)
def test_a_selection_may_be_any_of_the_frozen_parameters(judged, freeze, name):
    assert judged(freeze, UNFREEZING[name]) == ([], None)


@pytest.mark.parametrize("freeze", FREEZES[:2], ids=["each", "module"])
@pytest.mark.parametrize("name", UNRELATED)
def test_what_cannot_unfreeze_them_leaves_the_blame_on_the_freeze(judged, freeze, name):
    found, error = judged(freeze, UNRELATED[name])
    assert "does not require grad" in error
    assert found == [("detached-loss", 5)]
