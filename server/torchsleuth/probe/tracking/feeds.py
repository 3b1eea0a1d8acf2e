"""Counts the items drawn from an iterator, and saves the random state wherever it may shuffle."""

from __future__ import annotations

import sys
import weakref
from threading import get_ident
from typing import Any

from ..interception import Patches
from . import randomness

_MOST_MARKS = 256
_MOST_HELD = 16
_LOADER = "DataLoader"
ORIGIN = "_torchsleuth_origin"
_PASSES = "_torchsleuth_passes"


class Feed:
    """One iterator's history. `marks` are saved random states, restored while `following`."""

    __slots__ = ("counts", "draws", "following", "marks")

    def __init__(self) -> None:
        self.draws = 0
        self.marks: dict[tuple[str, int], Any] = {}
        self.counts: dict[str, int] = {}
        self.following = False


class Feeds:
    """`current` is the feed being drawn from, or `entering` while its iterable is being created.

    `generators` are the program's own random generators, by `id`.
    """

    def __init__(self) -> None:
        self.current: Feed | None = None
        self.entering: Feed | None = None
        self.generators: dict[int, Any] = {}
        self.thread = get_ident()
        self.has_loaders = False
        self.draws = 0
        # By `id`, as hashing one of the program's iterators would run its code.
        self._by_iterator: dict[int, tuple[Any, Feed]] = {}
        self._held: dict[int, tuple[Any, Feed]] = {}

    def watch_loaders(self, torch: Any) -> None:
        Patches().wrap(torch.utils.data.DataLoader, "__iter__", self._start_loader)

    def _start_loader(self, original: Any, loader: Any) -> Any:
        if get_ident() != self.thread:
            return original(loader)
        self.has_loaders = True
        passes = vars(loader).get(_PASSES, 0)
        state = self.mark(_LOADER)
        if state is None:
            state = randomness.capture(self.generators)
        elif state.get(_PASSES) and not passes and getattr(loader, "persistent_workers", False):
            # Only the first pass starts the workers, and draws a seed for them.
            original(loader)
            randomness.apply(state, self.generators)
        state.setdefault(_PASSES, passes)
        iterator = original(loader)
        vars(loader)[_PASSES] = passes + 1
        vars(iterator)[ORIGIN] = (weakref.ref(loader), passes, state)
        return iterator

    def mark(self, site: str) -> Any:
        """Returns the random state at this point, if the current feed keeps one for it."""
        feed = self.current
        if feed is None or get_ident() != self.thread:
            return None
        count = feed.counts[site] = feed.counts.get(site, 0) + 1
        if feed.following:
            state = feed.marks.get((site, count))
            if state is not None:
                randomness.apply(state, self.generators)
            return state
        # A site that is hit at almost every draw does not start a pass, and saving there is slow.
        if count > 8 and count * 4 > feed.draws:
            return None
        if len(feed.marks) >= _MOST_MARKS:
            del feed.marks[list(feed.marks)[_MOST_MARKS // 2]]
        state = feed.marks[site, count] = randomness.capture(self.generators)
        return state

    def find(self, iterator: Any) -> Feed | None:
        entry = self._by_iterator.get(id(iterator)) or self._held.get(id(iterator))
        return entry and entry[1]

    def feed_of(self, iterator: Any) -> Feed:
        feed = self.find(iterator)
        if feed is None:
            feed, key, known = Feed(), id(iterator), self._by_iterator
            try:
                known[key] = (weakref.ref(iterator, lambda _: known.pop(key, None)), feed)
            except TypeError:
                self._hold(iterator, feed)
        return feed

    def _hold(self, iterator: Any, feed: Feed) -> None:
        """Keeps a strong reference to iterators such as `enumerate`, which allow no weak one."""
        self.release()
        if len(self._held) >= _MOST_HELD:
            del self._held[min(self._held, key=lambda key: self._held[key][1].draws)]
        self._held[id(iterator)] = (iterator, feed)

    def release(self) -> None:
        """Frees iterators that the program has dropped, which may keep loader workers alive."""
        for key in list(self._held):
            if sys.getrefcount(self._held[key][0]) <= 2:
                del self._held[key]

    def draw(self, function: Any, iterator: Any, default: tuple[Any, ...]) -> Any:
        """Replaces `next(iterator)` in the program's own code."""
        outer = self.current
        # A draw inside another iterator's draw is not counted: advancing the outer one repeats it.
        is_nested = outer is not None and outer is not self.entering
        if function is not next or is_nested or get_ident() != self.thread:
            return function(iterator, *default)
        feed = self.current = self.feed_of(iterator)
        try:
            if not feed.draws:
                self.mark("first")
            feed.draws += 1
            self.draws += 1
            return next(iterator, *default)
        except StopIteration:
            self._held.pop(id(iterator), None)
            raise
        finally:
            self.current = outer
