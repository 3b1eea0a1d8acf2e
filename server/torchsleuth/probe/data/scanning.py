"""Runs a check on a dataset's samples until the time is up."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

from .checks import Check
from .samples import Samples

MOST_KEPT = 20
_FIRST_LOOK = 64
_GRACE_SECONDS = 2.0


class OutOfTime(BaseException):
    """Not an `Exception`, which the program's own handlers would catch."""


@contextlib.contextmanager
def bounded(seconds: float) -> Iterator[float]:
    """Yields the deadline. Where timers exist, code that hangs is interrupted soon after it."""

    def interrupt(*_: Any) -> None:
        raise OutOfTime

    can_interrupt = hasattr(signal, "setitimer")
    can_interrupt &= threading.current_thread() is threading.main_thread()
    if can_interrupt:
        before = signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, seconds + _GRACE_SECONDS, 0.5)
    try:
        yield time.monotonic() + seconds
    except OutOfTime:
        pass
    finally:
        if can_interrupt:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before or signal.SIG_DFL)


def reading_of(samples: Samples, check: Check, item: Any) -> Any:
    """`item` is the exception, if fetching it raised one."""
    return check.read_error(item) if isinstance(item, Exception) else check.read(samples, item)


def fetched(samples: Samples, key: int) -> Any:
    try:
        return samples.fetch(key)
    except Exception as error:
        return error


class Scan:
    """`counts` says how many samples gave each reading."""

    def __init__(self, samples: Samples, check: Check) -> None:
        self._samples, self._check = samples, check
        self._keys: dict[Any, list[int]] = collections.defaultdict(list)
        self.counts: collections.Counter[Any] = collections.Counter()
        self.is_complete = False

    def add(self, key: int, item: Any) -> None:
        # An item that cannot be read has a different fault, and counts as fine here.
        reading = None
        with contextlib.suppress(Exception):
            reading = reading_of(self._samples, self._check, item)
        self.counts[reading] += 1
        if len(self._keys[reading]) < MOST_KEPT:
            self._keys[reading].append(key)

    def go_on(self, done: Iterable[int], deadline: float) -> None:
        """`done` are the keys of the failing batch, if they are known."""
        skipped = set(done)
        for turn, key in enumerate(_spread(self._samples.size)):
            is_idle = turn == _FIRST_LOOK and skipped and self.culprit_among(skipped) is None
            if is_idle or time.monotonic() > deadline:
                return
            if key not in skipped:
                item = fetched(self._samples, key)
                if isinstance(item, StopIteration):
                    break
                self.add(key, item)
                if isinstance(item, Exception) and self._samples.is_stream:
                    return
        self.is_complete = True

    @property
    def usual(self) -> Any:
        return next((reading for reading, _ in self.counts.most_common(1)), None)

    @property
    def bad_count(self) -> int:
        usual = self.usual
        return sum(n for reading, n in self.counts.items() if self._check.is_bad(reading, usual))

    def culprit_among(self, keys: Iterable[int]) -> int | None:
        bad = set(self.keys(are_bad=True))
        is_telling = self._check.is_telling(self.bad_count, sum(self.counts.values()))
        likeliest = self._keys.get(self._check.sought, ())
        found = [key for key in keys if key in bad and is_telling]
        return min(found, key=lambda key: key not in likeliest, default=None)

    def keys(self, are_bad: bool) -> list[int]:
        """Returns the keys kept for the bad readings, or for the good ones."""
        usual, is_bad = self.usual, self._check.is_bad
        alike = (own for reading, own in self._keys.items() if is_bad(reading, usual) == are_bad)
        return [key for own in alike for key in own]


def _spread(size: int | None) -> Iterable[int]:
    """Yields every key, in an order of which any prefix is a fair sample, even of sorted data."""
    if size is None:
        return itertools.count()
    stride = next(n for n in itertools.count(int(size * 0.618) + 1) if math.gcd(n, size) == 1)
    return (turn * stride % size for turn in range(size))
