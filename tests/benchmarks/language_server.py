"""The language server's start, latency and memory on a project, beside baselines."""

import ast
import random
import statistics
import sys
import time
import timeit
from contextlib import closing

from tests.benchmarks.connection import SERVER, Connection
from tests.benchmarks.edits import with_statement

from torchsleuth.lsp.checking import DEBOUNCE_SECONDS

BARE_SERVER = [
    sys.executable,
    "-c",
    "from pygls.lsp.server import LanguageServer; LanguageServer('bare', '1').start_io()",
]
# So that every edited file has a finding to lose.
FAULT = "\n\ndef planted():\n    import torch\n\n    return torch.ones(2, 3) @ torch.ones(2, 3)\n"
STARTS, EDITS_PER_FILE, EDITS, RUNS = 9, 40, 10_000, 1_000
STRETCHES, PAUSE_SECONDS = 20, 5


def thousand_line_files(root):
    lengths = {file: file.read_bytes().count(b"\n") for file in sorted(root.rglob("*.py"))}
    return sorted(lengths, key=lambda file: abs(lengths[file] - 1000))[:6]


def start_rows(root):
    bare, ours = [], []
    for file in (thousand_line_files(root) * 2)[:STARTS]:
        with closing(Connection(BARE_SERVER, root)) as server:
            bare.append(time.perf_counter() - server.started)
        with closing(Connection(SERVER, root)) as server:
            server.open(file)
            ours.append(time.perf_counter() - server.started)
    own, base = statistics.median(ours), statistics.median(bare)
    work = "Start to a 1,000-line file's diagnostics, against a bare pygls server's `initialize`"
    yield work, f"{own / base:.1f} times ({own:.2f} s)", "2 times"


def edit_ratios(server, file, ending):
    """Each wait after the debounce, in parses of the file, and how many edits lost a finding."""
    text = file.read_text("utf-8") + FAULT
    expected = len(server.edit(file, text))
    assert expected
    ratios, waits, lost = [], [], 0
    for number in range(EDITS_PER_FILE):
        typed = with_statement(text, f"scale = {number}{ending}")
        parse = min(timeit.repeat(lambda: ast.parse(text), number=1, repeat=3))
        began = time.perf_counter()
        lost += len(server.edit(file, typed)) < expected
        waits.append(time.perf_counter() - began - DEBOUNCE_SECONDS)
        ratios.append(waits[-1] / parse)
    return slow_end(ratios), slow_end(waits), lost


def slow_end(samples):
    return statistics.quantiles(samples, n=20)[-1]


def edit_rows(root):
    results = {"": {}, " +": {}}
    with closing(Connection(SERVER, root)) as server:
        for file in thousand_line_files(root):
            server.open(file)
            server.until_indexed()
            for ending, by_file in results.items():
                by_file[file] = edit_ratios(server, file, ending)
            server.shut(file)
            print(file.name, *(by_file[file] for by_file in results.values()), file=sys.stderr)
    for ending, by_file in results.items():
        ratios, waits, lost = zip(*by_file.values(), strict=True)
        work = (
            "The same with a syntax error"
            if ending
            else (
                f"An edit to its diagnostics after the {DEBOUNCE_SECONDS * 1000:.0f} ms debounce, "
                "against `ast.parse` of the file: 95th percentile for each of six 1,000-line files"
            )
        )
        listed = ", ".join(f"{ratio:.0f}" for ratio in sorted(ratios))
        span = f"{min(waits) * 1000:.0f} to {max(waits) * 1000:.0f} ms"
        yield (
            work,
            f"{listed} times ({span}); {sum(lost)} lost a finding",
            ("20 times" if ending else "10 times"),
        )


def memory_rows(root):
    """Each quarter edits the same five files, which are drawn by lot from those that use torch."""
    using_torch = [file for file in sorted(root.rglob("*.py")) if b"torch" in file.read_bytes()]
    files, peaks = random.Random(0).sample(using_torch, STRETCHES // 4) * 4, []
    with closing(Connection(SERVER, root)) as server:
        for stretch, file in enumerate(files):
            text, sizes = file.read_text("utf-8") + FAULT, []
            server.open(file)
            server.until_indexed()
            for number in range(stretch, RUNS, STRETCHES):
                server.crash(file, number)
            for number in range(stretch, EDITS, STRETCHES):
                server.edit(file, with_statement(text, f"scale = {number}"), hurry=True)
            # In a pause the server judges the rest of the project, and is at its largest.
            for _ in range(PAUSE_SECONDS * 10):
                time.sleep(0.1)
                sizes.append(server.megabytes())
            server.shut(file)
            peaks.append(max(sizes))
            print(file.name, f"{peaks[-1]:.0f} MB", file=sys.stderr)
    quarter = STRETCHES // 4
    listed = ", ".join(
        f"{max(peaks[at : at + quarter]):.0f}" for at in range(0, STRETCHES, quarter)
    )
    work = f"Peak memory of all processes in each quarter of {EDITS:,} edits and {RUNS:,} runs"
    yield work, f"{listed} MB", "300 MB, flat"
