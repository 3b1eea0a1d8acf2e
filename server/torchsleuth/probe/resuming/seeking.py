"""Moves an iterator forward, without loading the batches that a DataLoader would have loaded."""

from __future__ import annotations

import sys
from typing import Any

from ..interception import Patches
from ..tracking.feeds import Feed, Feeds

# Wrappers prefetch, so the last few batches must really be loaded.
_REAL_DRAWS = 3


def advance(feeds: Feeds, feed: Feed, iterator: Any, draws: int, seek: bool) -> None:
    """Advances until `feed` has made `draws` draws. With `seek`, only samplers are advanced."""
    outer, feeds.current = feeds.current, feed
    skipping = _Skipping()
    try:
        if not feed.draws:
            feeds.mark("first")
        if seek and draws - feed.draws > _REAL_DRAWS:
            skipping.start()
            _draw(feed, iterator, draws - _REAL_DRAWS)
            skipping.settle()
        _draw(feed, iterator, draws)
    finally:
        skipping.stop()
        feeds.current = outer


def _draw(feed: Feed, iterator: Any, draws: int) -> None:
    while feed.draws < draws:
        next(iterator)
        feed.draws += 1


class _Skipping:
    """Returns a loader's first batch for each skipped one, as wrappers still need a batch."""

    def __init__(self) -> None:
        self._patches = Patches()
        self._stand_ins: dict[int, tuple[Any, Any]] = {}
        # Workers have already been sent some indices, whose batches must be taken and dropped.
        self._owed: dict[Any, int] = {}

    def start(self) -> None:
        module: Any = sys.modules["torch.utils.data.dataloader"]
        self._map_style = module._DatasetKind.Map
        self._patches.wrap(module._BaseDataLoaderIter, "__next__", self._next)

    def stop(self) -> None:
        self._patches.undo()

    def settle(self) -> None:
        self.stop()
        for iterator, count in self._owed.items():
            for _ in range(count):
                iterator._next_data()

    def _next(self, original: Any, iterator: Any) -> Any:
        dataset = iterator._dataset
        if iterator._dataset_kind != self._map_style:
            return original(iterator)
        if id(dataset) not in self._stand_ins:
            self._stand_ins[id(dataset)] = (dataset, original(iterator))
            return self._stand_ins[id(dataset)][1]
        owed = self._owed.pop(iterator, 0)
        if owed < getattr(iterator, "_send_idx", 0) - getattr(iterator, "_rcvd_idx", 0):
            owed += 1
        else:
            iterator._next_index()
        self._owed[iterator] = owed
        iterator._num_yielded += 1
        return self._stand_ins[id(dataset)][1]
