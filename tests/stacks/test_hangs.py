"""Recorded jobs that hang, on two real gloo ranks under torchrun and `mp.spawn`."""

import os
import signal
import socket
import sys
from contextlib import suppress

import pytest
from tests.replay.projects import TrainingProject
from tests.support.analysis import check, explain, project_at

from torchsleuth.engine.engine import Engine

pytestmark = pytest.mark.stacks

PROGRAM = """
import torch.distributed as dist
from datetime import timedelta

def work(rank):
    dist.init_process_group("gloo", rank=rank, world_size=2, timeout=timedelta(seconds=SECONDS))
    model = nn.parallel.DistributedDataParallel(nn.Linear(10, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(40):
        loss = F.cross_entropy(model(torch.randn(8, 10)), torch.randint(3, (8,)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step == 3 and rank == 0:
            time.sleep(4)
        if step % 25 == 24 and rank == 0:
            mean = loss.detach().clone()
            dist.all_reduce(mean)
            print(step, mean.item() / 2)
        dist.barrier()
    dist.destroy_process_group()

if __name__ == "__main__":
    if "RANK" in os.environ:
        work(int(os.environ["RANK"]))
    else:
        torch.multiprocessing.spawn(work, nprocs=2)
"""
GUARD = "if step % 25 == 24 and rank == 0"
FIX = (GUARD, "if step % 25 == 24")


@pytest.fixture
def job(write_project, monkeypatch):
    def write(launcher, seconds=600):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = str(free.getsockname()[1])
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
        text = PROGRAM.replace("SECONDS", str(seconds))
        training = TrainingProject.write(write_project, sys.executable, text, {})
        if launcher == "torchrun":
            options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
            training.command = (sys.executable, "-m", "torch.distributed.run", *options, "train.py")
        else:
            monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
            monkeypatch.setenv("MASTER_PORT", port)
        return training

    return write


def blamed(training, result):
    found = Engine().explain_replay(result, project_at(training.root)).findings
    return [(f.rule, f.location.line) for f in found if f.role == "cause"]


@pytest.mark.parametrize(("launcher", "ending"), [("torchrun", "SIGTERM"), ("spawn", "SIGKILL")])
def test_a_stalled_run_that_is_killed_is_replayed_and_its_fix_judged(launcher, ending, job):
    training = job(launcher)
    with training.start(start_new_session=True) as process:
        said = next(line for line in process.stderr if line.startswith("torchsleuth:"))
        with suppress(ProcessLookupError):
            os.killpg(process.pid, getattr(signal, ending))
    waiting = training.line("dist.all_reduce"), training.line("dist.barrier")
    told = "rank 0 is in all_reduce at train.py:{}; rank 1 is in barrier at train.py:{}"
    assert told.format(*waiting) in said
    assert told.format(*waiting) in training.recording.headline
    expected = [("collective-mismatch", training.line(GUARD))]
    assert [(f.rule, f.location.line) for f in explain(said, training.root)] == expected

    result = training.replay()
    assert (result.outcome, result.failing_step) == ("reproduced", 24)
    assert blamed(training, result) == expected
    assert training.outcomes_of([FIX]) == ["passed"]


def test_the_log_of_a_timeout_and_the_source_both_name_the_guard(job):
    training = job("torchrun", seconds=15)
    expected = [("collective-mismatch", training.line(GUARD))]
    assert [(f.rule, f.location.line) for f in check(training.root)] == expected
    log = training.record().stderr
    plain = "".join(line for line in log.splitlines(True) if not line.startswith("torchsleuth:"))
    for text in (log, plain):
        causes = [f for f in explain(text, training.root) if f.role == "cause"]
        assert [(f.rule, f.location.line) for f in causes] == expected
