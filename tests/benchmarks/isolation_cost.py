"""What tracing adds to importing torch, and to opening a file. Prints the best of several runs."""

import subprocess
import sys
import tempfile
from pathlib import Path

from torchsleuth.replay.replaying import run_replay
from torchsleuth.replay.request import ReplayRequest

PROGRAM = """
import time, timeit
started = time.perf_counter()
import torch
seconds = time.perf_counter() - started
print(seconds, min(timeit.repeat(lambda: open("train.py", "rb").close(), number=1000)) * 1000)
"""
RUNS = 9


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(PROGRAM)
        command = (sys.executable, "train.py")
        ways = {
            "plain": lambda: subprocess.check_output(command, cwd=folder, text=True),
            "replay": lambda: run_replay(ReplayRequest(Path(folder), command=command)).output,
        }
        runs = [{name: way().split()[-2:] for name, way in ways.items()} for _ in range(RUNS)]
    for name in ways:
        seconds, micros = (min(float(run[name][i]) for run in runs) for i in range(2))
        print(f"{name}: import torch {seconds:.2f} s, open {micros:.0f} µs")


if __name__ == "__main__":
    main()
