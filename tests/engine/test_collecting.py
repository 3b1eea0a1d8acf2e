"""A worker's garbage collection, in a process of its own since freezing is for good."""

import subprocess
import sys

EDITS = """
import weakref
from torchsleuth.engine.workers.collecting import Collector

class Trace:
    def __init__(self):
        self.parts = [[self] for _ in range(100_000)]

index = [[number] for number in range(500_000)]
kept, made = [], []
collector = Collector(kept.clear)
for _ in range(6):
    kept[:] = [Trace()]
    made.append(weakref.ref(kept[0]))
    collector.tidy()
    print(sum(trace() is not None for trace in made))
"""


def test_what_each_edit_replaces_is_freed_at_once_and_the_latest_stays():
    alive = subprocess.check_output([sys.executable, "-c", EDITS], text=True).split()
    assert alive == ["0", "1", "1", "1", "1", "1"]
