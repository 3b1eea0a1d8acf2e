"""A device-side assert stands for a bad value, and for no other error."""

import pytest

from torchsleuth.logs import Frame, Incident
from torchsleuth.replay.judging.sameness import is_same_failure, may_lie_behind

HERE = (Frame("train.py", 7),)
ASSERT = Incident("", "RuntimeError", "CUDA error: device-side assert triggered", HERE)
FAULTS = {
    "F.cross_entropy(x, i)": True,
    "F.embedding(i, x)": True,
    "F.one_hot(i, 3)": True,
    "F.binary_cross_entropy(x * 2, x)": True,
    "x[i]": True,
    "x.gather(0, i[None])": True,
    "x.take(i * 9)": True,
    "torch.multinomial(x * float('nan'), 1)": True,
    "torch.bernoulli(x * 2)": True,
    "x.double() @ x": False,
    "F.cross_entropy(x, i.int())": False,
    "x.view(2, -1)": False,
    "x.sum(5)": False,
    "[][0]": False,
    "x.numpy()[5]": False,
    "F.dropout(x, 2)": False,
}


@pytest.mark.parametrize("call", FAULTS)
def test_what_a_cpu_raises_in_place_of_an_assert(programs, tmp_path, call):
    script = tmp_path / "train.py"
    operands = "x, i = torch.ones(3, 3), torch.tensor([0, 1, 3])"
    script.write_text(f"import torch, torch.nn.functional as F\n{operands}\n{call}\n")
    exception, _, message = programs.run(script).log.splitlines()[-1].partition(": ")
    now = Incident("", exception, message, HERE)
    assert may_lie_behind(ASSERT, now) == FAULTS[call]
    assert is_same_failure(ASSERT, now, is_reworded=True) == FAULTS[call]
    assert is_same_failure(now, ASSERT) == FAULTS[call]
