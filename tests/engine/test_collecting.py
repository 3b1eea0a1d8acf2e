"""A worker's garbage collection, in a process of its own since freezing is for good."""

import subprocess
import sys

EDITS = """
import weakref
from torchsleuth.engine.workers.collecting import Collector

class Trace:
    def __init__(self):
        self.parts = [[self] for _ in range(100_000)]

index = [[number] for number in range(300_000)]
kept, made = [], []
collector = Collector({let_go})
for _ in range(6):
    kept[:] = [Trace()]
    made.append(weakref.ref(kept[0]))
    collector.tidy()
    print(sum(trace() is not None for trace in made))
"""


def alive_after_each_job(let_go):
    program = EDITS.format(let_go=let_go)
    return subprocess.check_output([sys.executable, "-c", program], text=True).split()


def test_what_each_edit_replaces_is_freed_at_once_and_the_latest_stays():
    assert alive_after_each_job("kept.clear") == ["0", "1", "1", "1", "1", "1"]


def test_what_was_frozen_and_then_replaced_does_not_pile_up():
    assert alive_after_each_job("lambda: None") == ["1"] * 6


LARGE_ANALYSIS = """
import gc
from torchsleuth.engine.workers.collecting import Collector
from torchsleuth.source.analysis import deep_and_uncollected

index = [[number] for number in range(300_000)]
Collector().tidy()
with deep_and_uncollected():
    trace = [[number] for number in range(300_000)]
print(gc.get_freeze_count())
"""


def test_a_large_analysis_leaves_the_index_frozen():
    frozen = int(subprocess.check_output([sys.executable, "-c", LARGE_ANALYSIS]))
    assert 300_000 < frozen < 600_000
