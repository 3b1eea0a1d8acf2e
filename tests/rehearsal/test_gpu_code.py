"""Code that only a real GPU can run, which a program chooses because simulated CUDA has one."""

import pytest
from tests.support.rehearsing import loud, rehearse

stacks = pytest.mark.stacks
# In a folder of that name it counts as an installed library.
KERNELS = """
import ctypes
import torch

_library = torch.library.Library("fused", "DEF")
_library.define("double(Tensor x) -> Tensor")
_library.impl("double", lambda x: x * 2, "CUDA")
extension = torch.ops.fused.double

def driver(x):
    return ctypes.CDLL("libcuda.so.999")

def unexplained(x):
    kernel = None
    return kernel(x)

def release():
    return torch.version.cuda.split(".")

def checked(x):
    assert x.is_cuda, "x must be a CUDA tensor"
    return x
"""
PROGRAM = """
sys.path.insert(0, "site-packages")
import fused
device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Linear(4, 2).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(12):
    x = torch.randn(4, 4).to(device)
    if {condition}:
        {call}
    optimizer.zero_grad()
    model(x).pow(2).mean().backward()
    optimizer.step()
{after}
"""


@pytest.fixture
def rehearsed(project):
    def run(call, condition="x.is_cuda", after="", **options):
        text = "import sys\n" + PROGRAM.format(call=call, condition=condition, after=after)
        written = project(text, **{"site-packages/fused.py": KERNELS})
        report = rehearse(written.root, written.command, device="simulated-cuda", **options)
        return report, report.rehearsal.answers[0]

    return run


@pytest.mark.parametrize(
    "call",
    [
        "x = fused.extension(x)",
        pytest.param("x = fused.driver(x)", marks=stacks),
        pytest.param("x = fused.unexplained(x)", marks=stacks),
        pytest.param("import fused_attention_for_gpus", marks=stacks),
        pytest.param("torch._C._cuda_getCurrentRawStream(0)", marks=stacks),
        pytest.param("fused.release()", marks=stacks),
    ],
)
def test_the_rest_is_rehearsed_on_the_cpu_and_the_crash_answer_is_no_pass(rehearsed, call):
    report, crash = rehearsed(call)
    assert loud(report) == []
    assert (report.rehearsal.run.outcome, report.rehearsal.run.device) == ("completed", "cpu")
    assert crash.status == "not-checked"
    assert any("needs a real GPU" in line for line in crash.details)


@stacks
@pytest.mark.parametrize("options", [{"condition": "True"}, {"gpu_memory": 2**30}])
def test_where_the_cpu_cannot_stand_in_nothing_passes(rehearsed, options):
    report, crash = rehearsed("x = fused.extension(x)", **options)
    assert loud(report) == []
    assert "needs a real GPU" in crash.text
    assert {answer.status for answer in report.rehearsal.answers} == {"not-checked"}


@stacks
@pytest.mark.parametrize(
    ("call", "after"),
    [("pass", "if x.is_cuda: fused.unexplained(x)"), ("fused.driver(x)", "fused.extension(x)")],
)
def test_such_code_after_training_is_no_crash_either(rehearsed, call, after):
    report, crash = rehearsed(call, after=after)
    assert (loud(report), crash.status) == ([], "not-checked")
    assert any("needs a real GPU" in line for line in crash.details)


@stacks
def test_a_fault_behind_such_code_is_still_found(rehearsed):
    _, crash = rehearsed("x = fused.extension(x)", after="model(torch.ones(3, 5))")
    assert [finding.rule for finding in crash.failed_by] == ["matmul-shape-mismatch"]


@pytest.mark.parametrize(
    ("call", "condition"),
    [
        ("x = x + torch.ones(4)", "x.is_cuda"),
        pytest.param("x = fused.checked(x.cpu())", "x.is_cuda", marks=stacks),
        pytest.param("x = fused.extension(x.cpu())", "x.is_cuda", marks=stacks),
        pytest.param("x = x.haf()", "x.is_cuda", marks=stacks),
        pytest.param("x = fused.unexplained(x)", "True", marks=stacks),
        pytest.param("import no_such_package", "True", marks=stacks),
    ],
)
def test_a_failure_that_a_gpu_would_have_too_is_reported(rehearsed, call, condition):
    report, crash = rehearsed(call, condition)
    assert crash.status == "failed"
    assert report.rehearsal.run.device == "simulated-cuda"
