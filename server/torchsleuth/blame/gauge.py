"""How a number in the source moves the two sizes that disagree, as two runs measured it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from torchsleuth.findings import Setback

_NUMBER = re.compile(r"(?<![\d.])\d+(?![\d.])")


@dataclass(frozen=True)
class Gauge:
    """The sizes would be equal at the number `root`. Adding 1 changes their gap by `slope`."""

    root: float
    slope: float

    def closes(self, number: int) -> bool:
        """Whether the number closes the gap. Rounding, as by a stride, lets several do so."""
        return abs((number - self.root) * self.slope) < 1


def gauged(setback: Setback, sizes: tuple[int, int], old: int, new: int) -> Gauge | None:
    """Fits a gauge to the sizes in the error message with the `old` and the `new` number."""
    before, after = (_NUMBER.findall(text) for text in (setback.before, setback.after))
    if len(before) != len(after) or old == new:
        return None
    moves = [(int(was), int(now)) for was, now in zip(before, after, strict=True) if was != now]
    first, second = (_moved(size, moves, str(size) in before) for size in sizes)
    gap = sizes[0] - sizes[1]
    slope = (first - second - gap) / (new - old)
    return Gauge(old - gap / slope, slope) if slope else None


def _moved(size: int, moves: list[tuple[int, int]], is_printed: bool) -> float:
    """Returns a size's new value. One that is not printed is taken as a product of printed ones."""
    if is_printed:
        return next((now for was, now in moves if was == size), size)
    factors = [now / was for was, now in moves if was and not size % was]
    return size * factors[0] if factors else size
