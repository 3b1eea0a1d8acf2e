"""Garbage collection that neither stalls a keystroke nor lets a worker grow."""

from __future__ import annotations

import gc
import sys

# A keystroke's job allocates less than this, so it is never interrupted.
_THRESHOLDS = (200_000, 2, 2)
_MANY_BLOCKS = 150_000
_GROWTH = 1.3


class Collector:
    """Collects between jobs. What lives long is frozen, and walked only when memory has grown."""

    def __init__(self) -> None:
        gc.set_threshold(*_THRESHOLDS)
        self._after_sweep = self._after_last = 0

    def tidy(self) -> None:
        gc.collect()
        blocks = sys.getallocatedblocks()
        # A job that leaves much more behind than the last one did has parsed new files.
        if blocks > self._after_last + _MANY_BLOCKS:
            gc.freeze()
        elif blocks > self._after_sweep * _GROWTH:
            gc.unfreeze()
            gc.collect()
            gc.freeze()
            self._after_sweep = blocks = sys.getallocatedblocks()
        self._after_last = blocks
