"""Garbage collection that neither stalls a keystroke nor lets a worker grow."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable

# A keystroke's job allocates less than this, so it is never interrupted.
_THRESHOLDS = (200_000, 2, 2)
_MANY_BLOCKS = 120_000
_MOST_PASSING_BLOCKS = 300_000
_GROWTH = 1.1  # Replaced syntax trees stay frozen until memory has grown by this much.


class Collector:
    """Collects between jobs. Long-lived objects are frozen until memory has grown.

    `let_go` drops what the next edit would replace. Once frozen, only a full collection would free
    that.
    """

    def __init__(self, let_go: Callable[[], None] = lambda: None) -> None:
        gc.set_threshold(*_THRESHOLDS)
        self._let_go = let_go
        self._after_sweep = self._freeze_at = 0

    def tidy(self) -> None:
        gc.collect()
        held = sys.getallocatedblocks()
        if held < self._freeze_at:
            return
        # So many objects outlived the job that scanning them after each keystroke would cause lag.
        self._let_go()
        gc.collect()
        blocks = sys.getallocatedblocks()
        passing = held - blocks
        if blocks > self._after_sweep * _GROWTH:
            gc.unfreeze()
            gc.collect()
            self._after_sweep = blocks = sys.getallocatedblocks()
        gc.freeze()
        self._freeze_at = blocks + min(passing, _MOST_PASSING_BLOCKS) + _MANY_BLOCKS
