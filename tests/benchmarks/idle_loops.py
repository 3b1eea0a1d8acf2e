"""What recording adds to loops that never train.

    python tests/benchmarks/idle_loops.py

Each figure is the least of several CPU times, recorded against plain, in alternating processes.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """
import json, time

def one_long_for():
    total = 0
    for i in range(3_000_000):
        total += abs(i)

def one_long_while():
    i = 0
    while i < 3_000_000:
        i += abs(1)

def many_short():
    total = 0
    for i in range(600_000):
        for j in (1, 2, 3, 4, 5):
            total += abs(j)

def count(words):
    total = 0
    for word in words:
        total += len(word)
    return total

def short_in_a_helper():
    [count("abcde") for _ in range(600_000)]

seconds = {}
for work in (one_long_for, one_long_while, many_short, short_in_a_helper):
    start = time.process_time()
    work()
    seconds[work.__name__.replace("_", " ")] = time.process_time() - start
print(json.dumps(seconds))
"""
ROUNDS = 9


def main():
    launchers = ([], [sys.executable, "-m", "torchsleuth", "run", "--"])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "loops.py").write_text(PROGRAM)
        runs = [
            json.loads(subprocess.check_output([*launcher, sys.executable, "loops.py"], cwd=folder))
            for _ in range(ROUNDS)
            for launcher in launchers
        ]
    for name in runs[0]:
        plain, recorded = (min(run[name] for run in runs[start::2]) for start in (0, 1))
        print(f"{name:<18}{plain:>6.2f} s{recorded / plain:>6.2f} times")


if __name__ == "__main__":
    main()
