"""How long a replay takes: beside a plain run, and for a late failure beside an early one.

    python tests/benchmarks/replay_speed.py [--large] [--first-step]

`--large` adds a 600 MB model, which needs several minutes. `--first-step` stops after comparing
with a plain run. Wall times need an idle machine, so CPU times are given too.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from torchsleuth.replay.recordings import Store
from torchsleuth.replay.replaying import run_replay
from torchsleuth.replay.request import ReplayRequest

ROUNDS = 3
FIRST_STEP = """
import torch
from torch import nn

model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(48, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(20):
    loss = nn.functional.cross_entropy(model(torch.randn(8, 32)), torch.randint(4, (8,)))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""
PROGRAM = """
import time, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

def generate(seconds):
    while True:
        until = time.process_time() + seconds
        while seconds and time.process_time() < until:
            pass
        yield torch.randn(8, {width}), torch.randint(4, (8,))

def load():
    rows = TensorDataset(torch.randn(96_000, {width}), torch.randint(4, (96_000,)))
    return DataLoader(rows, 8, shuffle=True)

model = nn.Sequential(nn.Linear({width}, {width}), nn.ReLU(), nn.Linear({width}, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
for step, (x, y) in enumerate({batches}):
    loss = nn.functional.cross_entropy(model(x), y + 4 * (step == {failing}))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure(name, batches, failing, width=32):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "train.py").write_text(
            PROGRAM.format(batches=batches, failing=failing, width=width)
        )
        command = [sys.executable, "-m", "torchsleuth", "run", "--", sys.executable, "train.py"]
        start = time.monotonic()
        subprocess.run(command, cwd=root, capture_output=True)
        recorded = time.monotonic() - start
        steps = sorted(s.step for s in Store(root).last_failure().run.main.snapshots)
        cpu = cpu_seconds()
        result = run_replay(ReplayRequest(root))
        cpu = cpu_seconds() - cpu
    assert (result.outcome, result.failing_step) == ("reproduced", failing), result
    interval = f"{steps[-1] - steps[-2]:,}" if len(steps) > 1 else "-"
    print(
        f"{name:22}{failing:>8,}{recorded:>8.1f}{result.seconds:>10.1f}{cpu:>7.1f}"
        f"{result.method:>10}{result.steps_executed:>8,}{interval:>10}",
        flush=True,
    )
    return result.seconds, cpu


def timed(command, root, code):
    start, cpu = time.monotonic(), cpu_seconds()
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return time.monotonic() - start, cpu_seconds() - cpu


def screens(root):
    """The seconds of each of some edits that still fail, and of each of some that pass."""
    seconds = {"reproduced": [], "passed": []}

    def investigate(_, trials):
        for width in range(40, 50):
            for outcome, text in (
                ("reproduced", FIRST_STEP.replace("Linear(48,", f"Linear({width},")),
                ("passed", FIRST_STEP.replace("48", str(width)).replace("64", str(width))),
            ):
                start = time.monotonic()
                assert trials.screen({"train.py": text}) == outcome
                seconds[outcome].append(time.monotonic() - start)

    run_replay(ReplayRequest(root), investigate=investigate)
    return seconds


def compare_with_plain_run():
    plain = [sys.executable, "train.py"]
    replay = [sys.executable, "-m", "torchsleuth", "replay", "--", *plain]
    times = {"plain run": [], "diagnosis": [], "verdict": []}
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            (root / "train.py").write_text(FIRST_STEP)
            times["plain run"].append(timed(plain, root, 1))
            times["diagnosis"].append(timed(replay, root, 1))
            (root / "train.py").write_text(FIRST_STEP.replace("48", "64"))
            times["verdict"].append(timed(replay, root, 0))
            (root / "train.py").write_text(FIRST_STEP)
            screened = screens(root)
    usual = {name: list(map(median, zip(*rows, strict=True))) for name, rows in times.items()}
    for name, target in (("plain run", 1), ("diagnosis", 3), ("verdict", 1.5)):
        (wall, cpu), (plain_wall, plain_cpu) = usual[name], usual["plain run"]
        print(
            f"{name:10}{wall:5.1f} s, {wall / plain_wall:.2f} times (target: {target});"
            f" CPU {cpu:.1f} s, {cpu / plain_cpu:.2f} times"
        )
    for outcome, seconds in screened.items():
        print(f"a screen that ends {outcome}: {median(seconds):.3f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--first-step", action="store_true")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    compare_with_plain_run()
    if options.first_step:
        return
    print(f"{'':22}{'fails at':>8}   run s  replay s  CPU s    method   steps  interval")
    for name, batches in (("DataLoader", "load()"), ("own generator", "generate(0)")):
        early, late = measure(name, batches, 10), measure(name, batches, 10_000)
        wall, cpu = (b / a for a, b in zip(early, late, strict=True))
        print(f"  late / early: {wall:.2f} by the clock, {cpu:.2f} in CPU time (target: 1.5)")
    measure("generator, 2 ms a draw", "generate(0.002)", 3_000)
    if options.large:
        measure("600 MB model", "generate(0)", 10, width=12_250)
        measure("600 MB model", "generate(0)", 250, width=12_250)


if __name__ == "__main__":
    main()
