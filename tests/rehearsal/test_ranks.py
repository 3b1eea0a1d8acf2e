"""Two real gloo ranks on the loopback interface. Forking spares them torch's import."""

import re
import sys
from pathlib import Path
from textwrap import indent

import pytest
from tests.support.analysis import check, places
from tests.support.rehearsing import loud, rehearse

PROGRAM = """
import contextlib, os, tempfile, time
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

def wrapped(*layers):
    model = DistributedDataParallel(nn.Sequential(*layers, nn.Linear(4, 1)))
    return model, torch.optim.SGD(model.parameters(), lr=0.01)

def train(model, optimizer, x=None):
    loss = (model(torch.randn(8, 4) if x is None else x) - 1).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss

def averaged(value):
    value = value.detach().clone()
    dist.all_reduce(value)
    return value / 2

def work(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/meeting", world_size=2, rank=rank)
    torch.manual_seed(rank)
BODY
if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(work, (folder,), nprocs=2, start_method="fork")
"""
IN_CI = ("more-batches-on-the-second", "accumulates")
_PARTS = re.split(r"(?m)^=== (\S+) (\S+)\n", Path(__file__).with_name("ranks.txt").read_text())
CASES = [
    pytest.param(
        rule,
        PROGRAM.lstrip().replace("BODY", indent(body, "    ")),
        id=name,
        marks=[] if name in IN_CI else [pytest.mark.stacks],
    )
    for name, rule, body in zip(_PARTS[1::3], _PARTS[2::3], _PARTS[3::3], strict=True)
]
RULES = ("collective-mismatch", "ranks-diverge")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")


@pytest.mark.parametrize(("rule", "source"), CASES)
def test_the_marked_line_is_blamed_and_no_other(rule, source, write_project, warm):
    root = write_project({"train.py": source})
    report = rehearse(root, (warm(sys.executable), "train.py"), budget=90)
    expected = [(rule, n) for n, line in enumerate(source.splitlines(), 1) if "# <-" in line]
    found = [f for f in loud(report) if f.rule in RULES or f.incident]
    print(*(f.message for f in report.findings), sep="\n")
    assert [(f.rule, f.location.line) for f in found] == expected, places(report.findings)
    hang = report.rehearsal.answers[-1]
    assert hang.status == ("failed" if rule == RULES[0] else "passed"), hang.text
    assert {(f.rule, f.location.line) for f in check(root) if f.rule in RULES} <= set(expected)


@pytest.mark.stacks
def test_a_third_rank_is_placed_too_and_a_subgroup_is_no_mismatch(write_project, warm):
    body = """
pair = dist.new_group([0, 2])
model, optimizer = wrapped()
for step in range(4):
    loss = train(model, optimizer)
    if rank != 1:
        dist.all_reduce(loss.detach(), group=pair)
if rank == 2:
    averaged(loss)
dist.barrier()
"""
    source = PROGRAM.replace("BODY", indent(body, "    "))
    source = source.replace("size=2", "size=3").replace("nprocs=2", "nprocs=3")
    root = write_project({"train.py": source})
    [found] = loud(rehearse(root, (warm(sys.executable), "train.py"), budget=90))
    assert (found.rule, found.message.split("`")[1]) == (RULES[0], "rank == 2")
    told = [line.message.partition(" at ")[0] for line in found.evidence]
    assert {f"rank {n} waits in `barrier`" for n in (0, 1)} <= set(told)
    assert "rank 2 waits in `all_reduce`" in told
