"""`torchsleuth check` on a project, beside bare parsing and other checkers.

Each figure is the wall time of a whole process.
"""

import random
import resource
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import suppress

import psutil
from tests.benchmarks.connection import megabytes_of_tree
from tests.benchmarks.edits import with_statement

PARSE = """
import ast, pathlib
for file in pathlib.Path().rglob("*.py"):
    try:
        ast.parse(file.read_bytes())
    except SyntaxError:
        pass
"""
CHECK = [sys.executable, "-m", "torchsleuth", "check", "--format=json"]
COLD = [*CHECK, "--no-cache"]
PEERS = {"TorchFix": ["torchfix", "."], "torch-preflight": ["torch-preflight", "check", "."]}
ROUNDS, EDITED_FILES = 5, 21


def seconds(words, folder):
    start = time.perf_counter()
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return time.perf_counter() - start


def cpu_of_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def after_each_edit(root):
    """Seconds for a check after one edit, to each of some files picked by lot."""
    seconds(CHECK, root)
    for file in random.Random(0).sample(sorted(root.rglob("*.py")), EDITED_FILES):
        before = file.read_bytes()
        file.write_bytes(with_statement(before.decode(), "scale = 1").encode())
        yield seconds(CHECK, root)
        file.write_bytes(before)
        seconds(CHECK, root)


def check_rows(root, tools):
    parses, checks, cores = [], [], []
    for _ in range(ROUNDS):
        parses.append(seconds([sys.executable, "-c", PARSE], root))
        before = cpu_of_children()
        checks.append(seconds(COLD, root))
        cores.append((cpu_of_children() - before) / checks[-1])
    parse, cold, busy = map(statistics.median, (parses, checks, cores))
    lines = sum(file.read_bytes().count(b"\n") for file in root.rglob("*.py"))
    work = f"Cold `check` of {lines:,} lines, against `ast.parse`"
    yield work, f"{cold / parse:.1f} times ({cold:.1f} s), {busy:.1f} cores busy", "8 times"
    for name, (command, *words) in PEERS.items() if tools else ():
        peer = seconds([tools / command, *words], root)
        yield (
            f"{name} on the same, against it",
            f"{peer / cold:.0f} times ({peer:.0f} s)",
            "30 times",
        )
    times = list(after_each_edit(root))
    usual, worst = statistics.median(times), max(times)
    work = f"`check` after an edit to one file, against cold: median and worst of {EDITED_FILES}"
    yield work, f"{usual / cold:.2f} times ({usual:.2f} s), {worst / cold:.2f} times", "0.2 times"


def seconds_and_megabytes(folder):
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(COLD, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, megabytes_of_tree(process.pid))
            time.sleep(0.1)
    return time.perf_counter() - start, peak


def scaling_rows(root):
    larger = root.with_name("ten times")
    for copy in range(10):
        shutil.copytree(root, larger / f"copy{copy}")
    (taken, size), (more_taken, more_size) = map(seconds_and_megabytes, (root, larger))
    growth = f"{more_taken / taken:.1f} times the time, {more_size / size:.1f} times the memory"
    yield "Cold `check` of ten copies of the project", f"{growth} ({more_size:.0f} MB)", "10 times"
