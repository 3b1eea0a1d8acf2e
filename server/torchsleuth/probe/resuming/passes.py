"""Counts how much of its data each loop goes through, and how much of that it trains on."""

from __future__ import annotations

import contextlib
import gc
import operator
from types import GeneratorType
from typing import Any

from ..tracking.loops import Loop, Tracker, first_tensor

_WRAPPERS = (enumerate, zip, map)


class Passes:
    """By site: `length` and `rows` of a pass and its batches, the most `turns` that a pass took,
    the turns `taken` and `trained` in all, how often it was `left` early, and the turns that
    were `abandoned` so.
    """

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._lengths: dict[Loop, int] = {}
        self._rows: dict[Loop, int] = {}
        self._starts: dict[Loop, tuple[int, int]] = {}
        self.sites: dict[str, dict[str, int]] = {}

    def start(self, loop: Loop) -> None:
        """Comes before a snapshot moves its iterator."""
        with contextlib.suppress(Exception):
            self._lengths[loop] = length_of(loop.iterator)

    def begin_counting(self, loop: Loop) -> None:
        self._starts[loop] = (loop.index + 1, self._tracker.step)

    def note_batch(self, loop: Loop) -> None:
        if loop not in self._rows and loop.item is not None:
            self._rows[loop] = next(iter(getattr(first_tensor(loop.item), "shape", ())), 0)

    def length(self, loop: Loop) -> int:
        return self._lengths.get(loop, 0)

    def end(self, loop: Loop, is_left: bool) -> None:
        """`is_left` says that the program ended it, not an error or the replay."""
        self.note_batch(loop)
        length, rows = self._lengths.pop(loop, 0), self._rows.pop(loop, 0)
        first_turn, first_step = self._starts.pop(loop, (None, 0))
        if first_turn is None or not (loop.site.trains or loop.site.has_batches):
            return
        names = ("length", "rows", "turns", "taken", "trained", "abandoned", "left")
        counts = self.sites.setdefault(loop.site.name, dict.fromkeys(names, 0))
        turns = loop.index + 1 - loop.exhausted
        for name, value in (("length", length), ("turns", turns), ("rows", rows)):
            counts[name] = max(counts[name], value)
        counts["taken"] += turns - first_turn
        counts["trained"] += self._tracker.step - first_step
        if is_left and not loop.exhausted and loop.iterator is not None:
            counts["left"] += 1
            counts["abandoned"] += max(0, length - turns)


def length_of(iterator: Any) -> int:
    """How many items a fresh iterator has, or 0 if that cannot be told."""
    if type(iterator) in _WRAPPERS:
        parts = [p for held in gc.get_referents(iterator) for p in _unpacked(held)]
        lengths = [length_of(part) for part in parts if hasattr(type(part), "__next__")]
        return min(filter(None, lengths), default=0)
    if type(iterator) is GeneratorType:
        # As tqdm and accelerate wrap a loader.
        frame = iterator.gi_frame
        if frame is None or frame.f_code.co_name != "__iter__":
            return 0
        return length_of(frame.f_locals.get("self"))
    try:
        return operator.length_hint(iterator)
    except (TypeError, NotImplementedError, OverflowError):
        return 0


def _unpacked(held: Any) -> Any:
    return held if type(held) is tuple else (held,)
