"""An element outside the range that an operation accepts."""

from __future__ import annotations

import math
from dataclasses import dataclass

from torchsleuth.findings import Location
from torchsleuth.provenance.graph import Form
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Number

_BY_CHANCE = 0.05


@dataclass(frozen=True)
class Breach:
    """The operand of that name, written at `place`, holds `value`. What is None is not known.

    Valid are 0 to `size - 1` or, for a probability, 0 to 1. `levels` are values that are known
    to occur in the operand, and with `is_measured` they include its extremes. `mark` and `bound`
    are the source's account of the value and the size, where no run contradicts it. A replay
    may know the operand by another name, `measured_as`. `seen` counts the elements or samples that
    measured `levels` are from. With `is_bound_right`, a larger size would only bury the fault.
    """

    operand: str
    operation: Operation | None = None
    facts: Facts | None = None
    place: Location | None = None
    value: float | None = None
    size: int | None = None
    levels: frozenset[float] = frozenset()
    mark: Number | None = None
    bound: Number | None = None
    measured_as: str = ""
    is_measured: bool = False
    is_probability: bool = False
    seen: int = 0
    is_bound_right: bool = False

    @property
    def is_negative(self) -> bool:
        return self.mark.high < 0 if self.mark else (self.value or 0) < 0

    @property
    def excess(self) -> int | None:
        """By how much the size falls short of the highest value that is known."""
        if self.is_negative:
            return None
        if self.mark and self.bound and not self.is_measured:
            return (self.mark - self.bound + 1).integer
        if self.size is None or self.value is None:
            return None
        return int(max((self.value, *self.levels))) - self.size + 1

    @property
    def sizes(self) -> tuple[int, int] | None:
        """The size that there is, and the one that is needed."""
        if self.is_bound_right or not (self.size and self.excess):
            return None
        return self.size, self.size + self.excess

    def rules_out(self, count: int, strays: int = 0) -> bool:
        """Whether so many elements were measured that chance would not hide `count` of the levels.

        The levels are taken to be equally common. They are the valid ones and `strays` more, by
        default all up to the highest. The offending element is there in any case.
        """
        levels = (self.size or 0) + (strays or max(1, self.excess or 0))
        return max(0, 1 - count / levels) ** max(0, self.seen - 1) < _BY_CHANCE

    def may_be_in(self, form: Form) -> bool:
        low = -math.inf if form.low is None else form.low
        high = math.inf if form.high is None else form.high
        if self.value is not None and math.isnan(self.value):
            return True
        if self.value is not None and not self.is_probability:
            return low <= self.value <= high
        return low < 0 or high > (self.size - 1 if self.size else 1)
