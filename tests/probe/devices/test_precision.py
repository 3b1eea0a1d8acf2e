"""Autocast gives the types that it gives on a GPU."""

import re
from importlib.metadata import distribution

import pytest

DEVICES = ["simulated-cuda", "cpu"]
HALF, SINGLE = "torch.float16", "torch.float32"
TYPES = {
    "nn.Linear(4, 4).cuda()(half)": HALF,
    "single @ half": HALF,
    "single.double() @ single.double()": "torch.float64",
    "nn.LSTM(4, 2).cuda()(half)[0]": HALF,
    "nn.MultiheadAttention(4, 1).cuda()(half, half, half)[0]": HALF,
    "nn.BatchNorm1d(4).cuda()(half)": HALF,
    "half.relu() + 1": HALF,
    "half.mean()": HALF,
    "half.pow(2)": SINGLE,
    "half ** 2": SINGLE,
    "half.sum()": SINGLE,
    "half.sum(dtype=torch.float16)": HALF,
    "half.long().sum()": "torch.int64",
    "half.softmax(0)": SINGLE,
    "F.normalize(half)": SINGLE,
    "F.layer_norm(half, (4,))": SINGLE,
    "F.interpolate(half[None], scale_factor=2)": SINGLE,
    "half[0].dot(half[0] / 1e3)": HALF,
    "half[0].dot(single[0])": SINGLE,
}
PROGRAM = f"""
torch.manual_seed(0)
single = torch.ones(4, 4, device="cuda")
half = single.half() * 300
with torch.autocast("cuda"):
    made = {{expression: eval(expression) for expression in {list(TYPES)}}}
    assert all(tensor.isfinite().all() for tensor in made.values())
    assert (half @ half).isinf().all()
    with torch.autocast(half.device.type, enabled=False):
        assert (single @ single).dtype == torch.float32
result = {{expression: str(tensor.dtype) for expression, tensor in made.items()}}
"""


@pytest.mark.parametrize("device", DEVICES)
def test_each_operation_has_its_type(prober, device):
    run = prober.run(PROGRAM, device)
    assert run.result == TYPES, run.traceback


@pytest.mark.cuda
def test_a_real_device_agrees(cuda_prober):
    assert cuda_prober.run(PROGRAM, inspect=False).result == TYPES


def test_the_lists_are_those_of_the_installed_torch(prober):
    header = distribution("torch").locate_file("torch/include/ATen/autocast_mode.h").read_text()
    macros = (
        re.search(rf"#define AT_FORALL_{name}\(_\)(.*?)\n\n", header, re.DOTALL)[1]
        for name in ("LOWER_PRECISION_FP", "PROMOTE")
    )
    program = """
        from torchsleuth.probe.devices.precision import NARROWED, PROMOTED
        result = [sorted(NARROWED), sorted(PROMOTED)]
    """
    listed = [sorted(set(re.findall(r"\b_\((\w+)", macro))) for macro in macros]
    assert prober.run(program, inspect=False).result == listed


@pytest.mark.parametrize("device", DEVICES)
def test_backward_passes_keep_their_rules(prober, device):
    program = """
        from torch.utils.checkpoint import checkpoint
        layer, x = nn.Linear(4, 4).cuda(), torch.ones(2, 4, device="cuda", requires_grad=True)
        for reentrant in (True, False):
            with torch.autocast("cuda", torch.bfloat16):
                output = checkpoint(layer, x.bfloat16(), use_reentrant=reentrant)
            output.sum().backward()
        assert layer.bias.grad.tolist() == [4.0] * 4
        with torch.autocast("cuda"):
            hidden = layer(x)
            hidden += layer(hidden)
        hidden.sum().backward()
    """
    assert "modified by an inplace operation" in prober.run(program, device, inspect=False).error


@pytest.mark.parametrize("device", DEVICES)
def test_what_stays_on_the_cpu_keeps_its_precision(prober, device):
    program = """
        with torch.autocast("cuda"):
            result = str(nn.Linear(2, 2)(torch.ones(2)).dtype)
    """
    assert prober.run(program, device, inspect=False).result == SINGLE
