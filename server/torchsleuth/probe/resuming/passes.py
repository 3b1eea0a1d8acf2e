"""Counts how much of its data each loop goes through, and how much of that it trains on."""

from __future__ import annotations

import ast
import contextlib
import gc
import operator
import sys
import time
from collections.abc import Iterable
from types import GeneratorType
from typing import Any

from ..tracking.loops import Loop, Tracker, first_tensor
from ..tracking.rewriting import blocks, hook_statement

_WRAPPERS = (enumerate, zip, map)
_DRAWING_SECONDS = 0.5
_END = object()


class _Pass:
    """One execution of a loop. `is_diverted` says that a new guard has acted in this turn."""

    def __init__(self) -> None:
        self.own_iterator: Any = None
        self.length = self.rows = self.taken = self.skipped = 0
        self.step: int | None = None
        self.is_diverted = False


class Passes:
    """`guards` are the places, by path, where an edit lets the program step around its work.

    `sites` holds for each loop the `length` of a pass, the `rows` of a batch, and the most `turns`
    that a pass took. Of the turns `taken` in all, a guard `skipped` some. It `left` the loop so
    many times, which `abandoned` so many turns.
    """

    def __init__(self, tracker: Tracker, guards: dict[str, list[list[int]]]) -> None:
        self._tracker, self._guards = tracker, guards
        self._open: dict[Loop, _Pass] = {}
        self.sites: dict[str, dict[str, int]] = {}

    def prepare(self, path: str, tree: ast.Module) -> None:
        places = self._guards.get(path, ())
        for block in [b for node in ast.walk(tree) for b in _blocks(node)] if places else ():
            for statement in [s for s in block if [s.lineno, s.col_offset] in places]:
                report = hook_statement("diverted", at=statement)
                if isinstance(statement, ast.If):
                    statement.orelse = [report]
                else:
                    block.insert(block.index(statement), report)

    def on_diverted(self) -> None:
        for current in self._open.values():
            current.is_diverted = True

    def start(self, loop: Loop) -> None:
        """Comes before a snapshot moves its iterator."""
        current = self._open[loop] = _Pass()
        if sys.getrefcount(loop.iterator) <= 2:
            # Nothing else will draw from it, so what is left in it can be counted.
            current.own_iterator = loop.iterator
        with contextlib.suppress(Exception):
            current.length = length_of(loop.iterator)

    def length(self, loop: Loop) -> int:
        return self._open[loop].length

    def turn(self, loop: Loop) -> None:
        current = self._open.get(loop)
        if current is None:
            return
        if current.step is not None:
            current.taken += 1
            current.skipped += current.is_diverted and current.step == self._tracker.step
            _note_rows(current, loop)
        current.step, current.is_diverted = self._tracker.step, False

    def end(self, loop: Loop, is_left: bool) -> None:
        """`is_left` says that the program ended it, not an error or the replay."""
        current = self._open.pop(loop, None)
        if current is None or not (loop.site.trains or loop.site.has_batches):
            return
        _note_rows(current, loop)
        turns = loop.index + 1 - loop.exhausted
        length = turns if loop.exhausted else current.length
        is_abandoned = is_left and current.is_diverted and not loop.exhausted
        if is_abandoned and not length:
            length = _length_by_drawing(current.own_iterator, turns)
        counts = self.sites.setdefault(loop.site.name, {})
        greatest = {"length": length, "rows": current.rows, "turns": turns, "trains": loop.trains}
        for name, value in greatest.items():
            counts[name] = max(counts.get(name, 0), value)
        for name, value in (
            ("taken", current.taken),
            ("skipped", current.skipped),
            ("left", is_abandoned),
            ("abandoned", is_abandoned * max(0, length - turns)),
        ):
            counts[name] = counts.get(name, 0) + value


def _length_by_drawing(iterator: Any, drawn: int) -> int:
    """0 unless it soon ends."""
    deadline = time.monotonic() + _DRAWING_SECONDS
    with contextlib.suppress(Exception):
        while time.monotonic() < deadline:
            if next(iterator, _END) is _END:
                return drawn
            drawn += 1
    return 0


def _blocks(node: ast.AST) -> Iterable[list[ast.stmt]]:
    return blocks(node) if isinstance(node, ast.stmt) else ()


def _note_rows(current: _Pass, loop: Loop) -> None:
    if not current.rows:
        current.rows = next(iter(getattr(first_tensor(loop.item), "shape", ())), 0)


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
