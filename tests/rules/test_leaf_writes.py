"""A write to a leaf: an update goes under `no_grad`, and a total keeps its terms' gradients."""

import pytest
from tests.support.analysis import apply_fix, check

PROGRAM = """\
import torch
layer = torch.nn.Linear(2, 1)
loss = layer(torch.ones(2)).sum()
unseen = eval("loss + 0")
t = {start}
{write}
{then}
"""
ZEROS, ONES = "torch.zeros(1, requires_grad=True)", "torch.ones(1, requires_grad=True)"
TRAINS = "t.sum().backward()\nassert layer.weight.grad.any()"
TOTALS = {
    "a sum": (ZEROS, "t += loss"),
    "a moved sum": (f"{ZEROS}.to('cpu')", "t += loss"),
    "a term that is not followed": ("torch.tensor(0.0, requires_grad=True)", "t += unseen"),
    "a product": (ONES, "t.mul_(loss)"),
    "an element": (ZEROS, "t[0] = loss"),
}
UPDATES = {
    "a constant": (ZEROS, "t += 0.1", "print(t)"),
    "weight decay": (ONES, "t -= 0.1 * t", "print(t)"),
    "its gradient is read": (ZEROS, "t += loss", "print(t.grad)"),
    "an optimizer has it": (ZEROS, "t += unseen", "torch.optim.SGD([t], lr=0.1)"),
    "a parameter": ("layer.bias", "t += loss", "print(t)"),
}


@pytest.mark.parametrize(("start", "write"), TOTALS.values(), ids=TOTALS)
def test_every_fix_for_a_total_keeps_the_gradient(start, write, write_project, programs):
    files = {"train.py": PROGRAM.format(start=start, write=write, then=TRAINS)}
    (finding,) = check(write_project(files))
    assert finding.fixes
    for fix in finding.fixes:
        root = write_project(files)
        apply_fix(fix, root)
        assert programs.run(root / "train.py").error is None, fix.title


@pytest.mark.parametrize(("start", "write", "then"), UPDATES.values(), ids=UPDATES)
def test_an_update_stays_in_place(start, write, then, write_project):
    root = write_project({"train.py": PROGRAM.format(start=start, write=write, then=then)})
    (finding,) = (f for f in check(root) if f.rule == "inplace-autograd")
    assert finding.fixes[0].title == "Make the change under `torch.no_grad()`"
