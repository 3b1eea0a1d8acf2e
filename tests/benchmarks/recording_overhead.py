"""What recording adds to a training step, beside what `detect_anomaly` adds.

    python tests/benchmarks/recording_overhead.py [--seconds N] [--device cuda]

Two processes differ by more than the recorder costs, so one process alternates between short
blocks of steps with the recorder on and off, in pairs whose order is random. The figure is the
ratio of their total CPU times, so rare snapshots count in full, with a 95% interval from the
pairs. The control is the same program with no recorder, where any difference is the method's own.
Only the share in the recorder, and everything on a GPU, is timed by the clock, and needs an idle
machine.
Start-up is left out, and anomaly detection runs last, as it slows whatever follows it.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """
import gc, json, sys, torch
from torch import nn
import untracked

milliseconds, seconds = map(float, sys.argv[1:3])
layers = [nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 4)]
model = nn.Sequential(*layers).to(untracked.DEVICE)
optimizer = torch.optim.Adam(model.parameters())
bench = untracked.Bench(model, optimizer, milliseconds)

# The full collection that importing torch leaves due happens once, however long the run.
gc.collect()
for x, y in bench.batches(seconds):
    untracked.step(model, optimizer, x, y)
print(json.dumps(bench.results()))
"""

# Library code is not rewritten, so these loops are not followed.
UNTRACKED = """
import contextlib, random, sys, time, torch

BLOCK_MILLISECONDS = 40
DEVICE = sys.argv[3]
hooks = sys.modules.get("_torchsleuth_probe.tracking.hooks")
recorder = hooks and hooks.tracker.listener

def clock():
    if DEVICE == "cpu":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()

def step(model, optimizer, x, y):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()

@contextlib.contextmanager
def unrecorded():
    backward = torch.autograd.backward
    torch.autograd.backward = backward.__wrapped__ if recorder else backward
    yield
    torch.autograd.backward = backward

class Bench:
    # With no __dict__, its timings stay out of the snapshots.
    __slots__ = ("model", "optimizer", "size", "steps", "pairs", "inside")

    def __init__(self, model, optimizer, milliseconds):
        self.model, self.optimizer, self.size, self.pairs = model, optimizer, 256, []
        self.steps = max(2, round(BLOCK_MILLISECONDS / milliseconds))
        for _ in range(8 if DEVICE == "cpu" else 24):
            taken = min(self.plain_block() for _ in range(3)) / self.steps
            self.size = max(1, round(self.size * milliseconds / 1000 / taken))

    def block(self):
        for _ in range(self.steps):
            x = torch.randn(self.size, 64, device=DEVICE)
            yield x, torch.randint(4, (self.size,), device=DEVICE)

    def plain_block(self):
        with unrecorded():
            start = clock()
            for x, y in self.block():
                step(self.model, self.optimizer, x, y)
            return clock() - start

    def batches(self, seconds):
        # The first steps write the recording's files, which is part of start-up.
        yield from self.block()
        before, deadline = recorder.seconds if recorder else 0, time.monotonic() + seconds
        while time.monotonic() < deadline:
            plain = self.plain_block() if random.random() < 0.5 else None
            start = clock()
            yield from self.block()
            self.pairs.append((clock() - start, plain or self.plain_block()))
        self.inside = recorder.seconds - before if recorder else 0

    def results(self):
        plain = anomaly = 0
        for _ in range(10):
            plain += min(self.plain_block(), self.plain_block())
            with torch.autograd.set_detect_anomaly(True):
                anomaly += self.plain_block()
        snapshots = recorder.snapshots.taken if recorder else 0
        return self.pairs, self.steps, self.inside, anomaly / plain - 1, snapshots
"""


def measure(milliseconds, seconds, device, launcher):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as library:
        Path(folder, "train.py").write_text(PROGRAM)
        Path(library, "untracked.py").write_text(UNTRACKED)
        # The recorded blocks fill half of the time, and snapshots are spaced by the clock.
        settings = {"OMP_NUM_THREADS": "1", "TORCHSLEUTH_SNAPSHOT_SPACING": "500"}
        output = subprocess.check_output(
            [*launcher, sys.executable, "train.py", str(milliseconds), str(seconds), device],
            cwd=folder,
            env={**os.environ, **settings, "PYTHONPATH": library},
        )
    return json.loads(output)


def overhead(pairs):
    plain = statistics.fmean(off for _, off in pairs)
    shares = [(on - off) / plain for on, off in pairs]
    margin = 1.96 * statistics.stdev(shares) / len(shares) ** 0.5
    return f"{statistics.fmean(shares):+.1%} ± {margin:.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=24, help="of each recorded run")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    options = parser.parse_args()
    seconds, device = options.seconds, options.device
    run = [sys.executable, "-m", "torchsleuth", "run", "--"]
    print("step ms      recording        control  target  in the recorder  snapshots  anomaly")
    for milliseconds, target in ((2, "3%"), (20, "1%")):
        pairs, steps, inside, anomaly, snapshots = measure(milliseconds, seconds, device, run)
        control = measure(milliseconds, seconds / 2, device, [])[0]
        plain = sum(off for _, off in pairs)
        print(
            f"{plain / len(pairs) / steps * 1000:>7.1f}{overhead(pairs):>15}{overhead(control):>15}"
            f"{target:>8}{inside / plain:>17.2%}{snapshots:>11}{anomaly:>+9.0%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
