"""Garbage collection that neither stalls a keystroke nor lets a worker grow."""

from __future__ import annotations

import gc
import sys

# A keystroke's job allocates less than this, so it is never interrupted.
_THRESHOLDS = (200_000, 2, 2)
_MANY_BLOCKS = 120_000
_GROWTH = 1.5


class Collector:
    """Collects between jobs. What lives long is frozen, and walked only when memory has grown."""

    def __init__(self) -> None:
        gc.set_threshold(*_THRESHOLDS)
        self._after_sweep = self._after_freeze = 0

    def tidy(self) -> None:
        gc.collect()
        blocks = sys.getallocatedblocks()
        if blocks < self._after_freeze + _MANY_BLOCKS:
            return
        # So much outlived the job that walking it after every keystroke would hold up the next.
        if blocks > self._after_sweep * _GROWTH:
            gc.unfreeze()
            gc.collect()
            self._after_sweep = blocks = sys.getallocatedblocks()
        gc.freeze()
        self._after_freeze = blocks
