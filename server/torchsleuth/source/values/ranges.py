"""What the elements of a tensor may be."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from torchsleuth.source.values.bounds import INFINITY
from torchsleuth.source.values.cases import cases
from torchsleuth.source.values.numbers import Number

MAX_MARKS = 8


@dataclass(slots=True, eq=False)
class Range:
    """Every element lies from `low` to `high`, and some are expected to equal each of `marks`.

    Bounds can prove an operation safe; only marks can show it unsafe. A mark is a pad value or the
    end of a random draw; it may be symbolic, and its origins say where it was written. An operation
    that may remove elements by their value must drop the marks.
    """

    low: float = -INFINITY
    high: float = INFINITY
    marks: tuple[Number, ...] = ()

    @staticmethod
    def of(number: Number) -> Range:
        """The range of a tensor filled with `number`."""
        if number.constant is not None:
            return Range(number.constant, number.constant, (number,))
        symbol = number.symbol
        if symbol is not None and not symbol.operands and not symbol.choices:
            return Range(symbol.low, symbol.high, (number,))
        found: Range | None = number.spread
        if found is None:
            found = number.spread = Range(*number.bounds, _marks_of(number))
        return found

    @staticmethod
    def between(first: Number, last: Number) -> Range:
        """From `first` to `last` inclusive, with both expected to occur."""
        return Range(first.low, last.high, _fewest(Range.of(first).marks + Range.of(last).marks))

    @staticmethod
    def covering(numbers: Iterable[Number]) -> Range:
        """The range of a tensor that holds them all. A wholly unknown one leaves no mark."""
        parts = [Range.of(number) for number in numbers]
        marks = [
            mark for part in parts for mark in part.marks if mark.constant or mark.low > -INFINITY
        ]
        return Range(min([p.low for p in parts]), max([p.high for p in parts]), _fewest(marks))

    def union(self, other: Range) -> Range:
        if self is other:
            return self
        marks = _fewest(self.marks + other.marks) if other.marks else self.marks
        is_alike = type(self) is type(other) and len(marks) == len(self.marks) == len(other.marks)
        sort = type(self) if is_alike else Range
        return sort(min(self.low, other.low), max(self.high, other.high), marks)

    def keeping(self, wanted: Callable[[Number], bool]) -> Range:
        return Range(self.low, self.high, tuple(filter(wanted, self.marks)))

    def without_marks(self) -> Range:
        return Range(self.low, self.high) if self.marks else self

    def unlisted(self) -> Range:
        """The range without its element list, for when elements may have moved or changed."""
        return Range(self.low, self.high, self.marks) if type(self) is Listed else self

    def within(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high


class Listed(Range):
    """The range of a small tensor, which can also list its elements in row-major order.

    Operations pass ranges on to their results, so the list is valid only for the tensor `owner`:
    see `Tensor.listing`.
    """

    owner: tuple[int, int] | None = None
    depth = 0  # The length of the chain of operations that `compute` must follow.
    compute: Callable[[], tuple[Number, ...] | None]

    @staticmethod
    def of_tensor(
        values: Range,
        owner: tuple[int, int],
        depth: int,
        compute: Callable[[], tuple[Number, ...] | None],
    ) -> Listed:
        listed = Listed(values.low, values.high, values.marks)
        listed.owner, listed.depth, listed.compute = owner, depth, compute
        return listed

    @cached_property
    def elements(self) -> tuple[Number, ...] | None:
        return self.compute()

    def without_marks(self) -> Range:
        return Range(self.low, self.high)


ANY_RANGE = Range()


def _marks_of(number: Number) -> tuple[Number, ...]:
    symbol = number.symbol
    if symbol and not symbol.operands and all(c.constant is not None for c in symbol.choices):
        return symbol.choices
    if not _has_choices(number):
        return (number,)
    met = [case[0] for case in cases((number,), varying_only=False)]
    return _fewest([mark for mark in met if not _has_choices(mark)])


def _has_choices(number: Number) -> bool:
    for symbol in number.symbols.values():
        if any(map(_has_choices, symbol.operands)) if symbol.operands else symbol.choices:
            return True
    return False


def _fewest(marks: Iterable[Number]) -> tuple[Number, ...]:
    """Merges equal marks, pooling their origins. Past the limit, keeps the most extreme."""
    distinct: dict[object, Number] = {}
    for mark in marks:
        key = mark.key
        earlier = distinct.setdefault(key, mark)
        if earlier is not mark:
            distinct[key] = earlier.with_origins(mark.origins)
    if len(distinct) <= MAX_MARKS:
        return tuple(distinct.values())
    ordered = sorted(distinct.values(), key=lambda mark: mark.constant or 0)
    return (*ordered[: MAX_MARKS // 2], *ordered[-MAX_MARKS // 2 :])
