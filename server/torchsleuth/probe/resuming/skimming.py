"""Gets through data faster than the model can, by running only batches that hold something new.

An error caused by data comes from a value, shape or type that is out of bounds. A batch that stays
within the range of the batches that have already run cannot cause one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Callable

from .. import inspection
from ..interception import hide_own_frames
from ..recording.state import attributes, category
from ..tracking.loops import LoopTracker

# Integers within this range are tracked one by one, and wider ranges only by their ends.
_MOST_CODES = 4096
_MOST_COLUMNS = 64
_DEEPEST = 6
_FURTHEST_AHEAD = 256


class Envelope:
    """The values, shapes and types that the batches so far have held, field by field."""

    def __init__(self) -> None:
        self._seen: set[Any] = set()
        self._ranges: dict[str, tuple[float, float]] = {}
        self._counters: dict[str, int] = {}
        self._ranks: list[int] = []

    def widen(self, batch: Any) -> bool:
        """Adds the batch, and returns whether it held anything new."""
        known = (len(self._seen), dict(self._ranges))
        try:
            with inspection.paused():
                self._ranks = []
                self._add(batch, "", _DEEPEST)
        except Exception:
            # A batch that cannot be read might hold anything, so it is run.
            return True
        # A lone vector probably holds indices into unseen rows, so it is always run.
        return self._ranks in ([], [0], [1]) or known != (len(self._seen), self._ranges)

    def _add(self, value: Any, field: str, depth: int) -> None:
        kind = category(type(value))
        if kind in ("tensor", "array"):
            self._add_elements(value, field)
        elif type(value) is int and self._is_counter(value, field):
            return
        elif type(value) is float and value == value:
            self._stretch(field, value, value)
        elif kind in ("atom", "enum"):
            self._seen.add((field, hash(repr(value))))
        elif not depth or kind not in ("sequence", "mapping", "object"):
            raise TypeError(kind)
        else:
            parts = enumerate(value) if kind == "sequence" else _fields(kind, value)
            self._seen.add((field, len(value) if kind != "object" else None))
            for name, part in parts:
                self._add(part, f"{field}/{name}", depth - 1)

    def _is_counter(self, value: int, field: str) -> bool:
        before, self._counters[field] = self._counters.get(field), value
        return field.count("/") <= 1 and before == value - 1

    def _add_elements(self, values: Any, field: str) -> None:
        self._seen.add((field, tuple(values.shape), str(values.dtype)))
        self._ranks.append(len(values.shape))
        if 0 in values.shape:
            return
        low, high = values.min().item(), values.max().item()
        if low != low:
            raise ValueError("not a number")
        self._stretch(field, low, high)
        self._seen.add((field, "constant", low == high))
        if type(low) is int and len(values.shape) in (2, 3) and values.shape[-1] <= _MOST_COLUMNS:
            self._add_columns(values, field)
        if type(low) is int and high - low < _MOST_CODES:
            distinct = values.unique() if hasattr(values, "unique") else values.ravel()
            self._seen.update((field, code, None) for code in distinct.tolist())

    def _add_columns(self, values: Any, field: str) -> None:
        """Tracks each column's range separately, as each categorical feature has its own bound."""
        for index, column in enumerate(zip(*values.reshape(-1, values.shape[-1]).tolist())):
            if max(column) < _MOST_CODES:
                self._stretch(f"{field}:{index}", min(column), max(column))

    def _stretch(self, field: str, low: float, high: float) -> None:
        least, most = self._ranges.get(field, (low, high))
        self._ranges[field] = (min(least, low), max(most, high))


def _fields(kind: str, value: Any) -> Any:
    return dict.items(value) if kind == "mapping" else attributes(value).items()


class Skimmer:
    """Skips batches that hold nothing new, while `is_wanted` says so, and calls `on_skip` for each.

    Programs prefetch, so after a new batch nothing is skipped for enough draws that it has surely
    reached the model.
    """

    def __init__(
        self,
        tracker: LoopTracker,
        is_wanted: Callable[[], bool],
        on_skip: Callable[[], None],
        on_end: Callable[[], None],
    ) -> None:
        self._tracker = tracker
        self._is_wanted, self._on_skip, self._on_end = is_wanted, on_skip, on_end
        self._envelope = Envelope()
        self._latest: Any = None
        self._step, self._draws_in_step, self._most_draws_in_step = -1, 0, 0
        self._owed = 0
        self.skipped = 0

    def draw(self, source: Callable[[], Any]) -> Any:
        is_same_step = self._step == self._tracker.step
        self._draws_in_step = self._draws_in_step * is_same_step + 1
        self._most_draws_in_step = max(self._most_draws_in_step, self._draws_in_step)
        self._owed = max(0, self._owed - 1)
        try:
            self._latest = self._next_to_run(source)
        except StopIteration:
            if not (self.skipped and self._owed):
                self._on_end()
                raise
        self._step = self._tracker.step
        return self._latest

    def _next_to_run(self, source: Callable[[], Any]) -> Any:
        while True:
            batch = source()
            if self._envelope.widen(batch):
                self._owed = 2 * min(self._most_draws_in_step, _FURTHEST_AHEAD) + 1
            if self._owed or not self._is_wanted():
                return batch
            self.skipped += 1
            self._on_skip()

    def over(self, iterator: Any) -> Iterator[Any]:
        try:
            while True:
                yield self.draw(lambda: next(iterator))
        except StopIteration:
            return
        except Exception as error:
            hide_own_frames(error)
            raise
