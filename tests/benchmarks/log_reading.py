"""`torchsleuth explain` on large logs against a bare loop over their lines, and a flooded server.

    python tests/benchmarks/log_reading.py [MEGABYTES [KIND...]]

Times are the CPU time of whole processes, start included. Every log ends in a crash, which must be
found.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from pydoc_data.topics import topics
from random import Random

import psutil

if not __package__:
    sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.benchmarks.connection import SERVER, Connection

CRASH = (
    'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'
    "    loss.backward()\nRuntimeError: grad can be implicitly created only for scalar outputs\n"
)
HANDLED = (
    'Traceback (most recent call last):\n  File "train.py", line 40, in run_epoch\n'
    '    loss = model(batch)\n  File "/opt/env/lib/python3.11/site-packages/torch/nn/modules/'
    'module.py", line 1751, in _call_impl\n    return forward_call(*args, **kwargs)\n'
    '  File "net.py", line 12, in forward\n    return self.head(features + skip)\n'
)
SIZES = "RuntimeError: The size of tensor a (4) must match the size of tensor b (3)\n"
BARE_LOOP = "import sys\nfor line in open(sys.argv[1], encoding='utf-8'): pass"
# A child starts with its parent's peak memory, so a small process stands in between.
METER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); "
    "use = resource.getrusage(resource.RUSAGE_CHILDREN); "
    "print(use.ru_utime + use.ru_stime, use.ru_maxrss / 1024, file=sys.stderr)"
)
WORDS = re.findall(r"\b[a-z]+\b", topics["types"])
DISTINCT_STEPS = 100_000
FLOOD_SECONDS, BATCHES_A_SECOND = 5, 20


def metrics(step, random):
    return (
        f"2025-03-04 09:{step // 60 % 60:02}:{step % 60:02} INFO [trainer.py:212] step {step} | "
        f"loss {random.random():.4f} | error rate {random.random():.3f} | lr 3.0e-04\n"
    )


def bars(step, random):
    bar = ("\u2588" * (step % 21)).ljust(20)
    return (
        f"\rEpoch 1: {step % 100:3}%|{bar}| {step}/90000 [01:02<03:04, loss={random.random():.3f}]"
    )


def prose(step, random):
    return f"INFO sample {step}: {' '.join(random.choices(WORDS, k=14))}.\n"


def diverged(step, random):
    return metrics(step, random).replace("loss ", "loss nan | acc ")


def swallowed(step, random):
    return f"{HANDLED}{SIZES}step {step} failed, skipping\n"


def sporadic(step, random):
    return metrics(step, random) if step % 200 else swallowed(step, random)


def unreadable(step, random):
    name = "".join(random.choices("abcdefghij", k=12))
    return f"{HANDLED}OSError: cannot identify image file '/data/{name}.jpg'\n"


KINDS = {
    metrics: "metrics",
    bars: "progress bars",
    prose: "different English on every line",
    diverged: "NaN on every line",
    swallowed: "a traceback on every step",
    sporadic: "a traceback every 200 steps",
    unreadable: "a different error on every step",
}


def text_of(kind, steps):
    random = Random(0)
    return "".join(kind(step, random) for step in range(steps))


def write_log(file, kind, megabytes):
    part = text_of(kind, DISTINCT_STEPS).encode()
    whole_parts, rest = divmod(megabytes * 10**6, len(part))
    with file.open("wb") as log:
        log.writelines([part] * whole_parts)
        log.write(part[:rest].rpartition(b"\r" if kind is bars else b"\n")[0])
        log.write(b"\n" + CRASH.encode())


def cost(*words):
    """CPU seconds, peak megabytes and standard output."""
    command = [sys.executable, "-S", "-c", METER, sys.executable, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds, megabytes = map(float, done.stderr.split()[-2:])
    return seconds, megabytes, done.stdout


def measure_log(kind, megabytes, folder):
    """The seconds of the bare loop, and the seconds and megabytes of `explain`."""
    file = folder / "train.log"
    write_log(file, kind, megabytes)
    bare = cost("-c", BARE_LOOP, file)[0]
    ours, peak, out = cost("-m", "torchsleuth", "explain", file, "--root", folder, "--format=json")
    file.unlink()
    assert any(finding["line"] == 9 for finding in json.loads(out)["findings"]), out
    return bare, ours, peak


def measure_terminal(megabytes_a_second, folder):
    """The CPU seconds that a steady flood adds to a server's processes, and their peak memory."""
    text = text_of(sporadic, DISTINCT_STEPS)
    size = megabytes_a_second * 10**6 // BATCHES_A_SECOND
    (folder / "train.py").write_text("import torch\n")
    with closing(Connection(SERVER, folder)) as server:
        server.open(folder / "train.py")
        server.crash(folder / "train.py", 0)
        before, began, peak = server.cpu_seconds(), time.monotonic(), 0
        server.notify("torchsleuth/runStarted", runId="flood", commandLine="python train.py")
        for batch in range(FLOOD_SECONDS * BATCHES_A_SECOND):
            start = text.rfind("\n2025", 0, batch * size % (len(text) - 2 * size) + 1) + 1
            lines = text[start : text.index("\n2025", start + size) + 1]
            server.notify("torchsleuth/runOutput", runId="flood", text=lines)
            with suppress(psutil.Error):
                peak = max(peak, server.megabytes())
            time.sleep(max(0, began + batch / BATCHES_A_SECOND - time.monotonic()))
        server.notify("torchsleuth/runOutput", runId="flood", text=CRASH)
        server.notify("torchsleuth/runEnded", runId="flood", exitCode=1)
        server.wait(lambda message: "non-scalar-backward" in str(message.get("params")))
        return server.cpu_seconds() - before, peak


def growth(small, large):
    (seconds, memory), (more_seconds, more_memory) = small, large
    return (
        f"{more_seconds / seconds:.1f} times the time, {more_memory / memory:.1f} times the memory "
        f"({more_memory:.0f} MB)"
    )


def log_rows(megabytes, kinds, folder):
    measured = {}
    for kind in kinds:
        bare, ours, peak = measured[kind] = measure_log(kind, megabytes, folder)
        work = f"`explain` on {megabytes:,} MB of log, against a bare loop: {KINDS[kind]}"
        yield work, f"{ours / bare:.1f} times ({ours:.1f} s), {peak:.0f} MB", "8 times, 150 MB"
    slowest = max(measured, key=lambda kind: measured[kind][1] / measured[kind][0])
    small = measure_log(slowest, max(1, megabytes // 10), folder)
    work = f"Ten times the log: {KINDS[slowest]}"
    yield work, growth(small[1:], measured[slowest][1:]), "10 times"


def rows(megabytes: int) -> list[tuple[str, str, str]]:
    """The work, the measured result and the target."""
    with tempfile.TemporaryDirectory() as scratch:
        table = list(log_rows(megabytes, KINDS, Path(scratch)))
        slow, fast = (measure_terminal(rate, Path(scratch)) for rate in (1, 10))
    work = "Ten times the terminal rate into the server: 10 MB a second against 1"
    return [*table, (work, growth(slow, fast), "10 times")]


def main(megabytes="1000", *names):
    with tempfile.TemporaryDirectory() as scratch:
        kinds = [kind for kind in KINDS if kind.__name__ in names]
        table = log_rows(int(megabytes), kinds, Path(scratch)) if kinds else rows(int(megabytes))
        for row in table:
            print(" | ".join(row), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
