"""How a number in the source moves the two sizes that disagree, as two runs measured it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from torchsleuth.findings import Setback

_NUMBER = re.compile(r"(?<![\d.])\d+(?![\d.])")


@dataclass(frozen=True)
class Gauge:
    """The sizes would meet if the number were `root`. Each 1 moves them by `slope`."""

    root: float
    slope: float

    def closes(self, number: int) -> bool:
        """A size that was rounded on its way, as by a stride, leaves several numbers open."""
        return abs((number - self.root) * self.slope) < 1


def gauged(setback: Setback, sizes: tuple[int, int], old: int, new: int) -> Gauge | None:
    """From a failure whose message had `sizes` with the `old` number, and now has others."""
    before, after = (_NUMBER.findall(text) for text in (setback.before, setback.after))
    if len(before) != len(after) or old == new:
        return None
    moves = [(int(was), int(now)) for was, now in zip(before, after, strict=True) if was != now]
    first, second = (_moved(size, moves, str(size) in before) for size in sizes)
    gap = sizes[0] - sizes[1]
    slope = (first - second - gap) / (new - old)
    return Gauge(old - gap / slope, slope) if slope else None


def _moved(size: int, moves: list[tuple[int, int]], is_printed: bool) -> float:
    """A size that the message does not print is the product of some that it does."""
    if is_printed:
        return next((now for was, now in moves if was == size), size)
    factors = [now / was for was, now in moves if was and not size % was]
    return size * factors[0] if factors else size
