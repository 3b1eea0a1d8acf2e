"""What operations do to the bounds and the marked values of elements."""

from __future__ import annotations

import math
from collections.abc import Callable

from torchsleuth.source.calls import Call
from torchsleuth.source.values import (
    ANY_RANGE,
    INFINITY,
    DType,
    Number,
    Range,
    Symbol,
    Tensor,
    at_most,
    describe_size,
    find_breach,
    less,
    new_identity,
    unwrapped,
)

UNIT = Range(0, 1)
SIGNED_UNIT = Range(-1, 1)
NON_NEGATIVE = Range(0)
NON_POSITIVE = Range(high=0)
_LIMITS = {"uint8": (0, 255), "int8": (-128, 127), "int16": (-(2**15), 2**15 - 1)}
_PADDING_VALUES = ("pad_sequence", "pad_packed_sequence", "pad")
_COUNTERS = ("arange", "randint", "randperm", "permutation")


class Spread(Range):
    """A range whose marked values may occur in any part of the tensor, as in a random draw."""

    __slots__ = ()


class Exactly(Range):
    """The range of a tensor of one element, which is `number` if that is set."""

    number: Number | None = None

    @staticmethod
    def at(number: Number, values: Range) -> Exactly:
        exact = Exactly(values.low, values.high, values.marks)
        exact.number = number
        return exact


def counted(call: Call, first: Number, last: Number, sort: type[Range] = Spread) -> Range:
    """The range of whole numbers from `first` to `last`.

    Its ends are marked symbolically, so that they can be compared with symbolic sizes.
    """
    origins = (call.origin,)
    return sort(first.low, last.high, (first.with_origins(origins), last.with_origins(origins)))


def filled(call: Call, number: Number | None) -> Range:
    return ANY_RANGE if number is None else Range.of(number.with_origins((call.origin,)))


def range_of(operand: Tensor | Number) -> Range:
    return operand.values if isinstance(operand, Tensor) else Range(*operand.bounds)


def only_value(operand: Tensor | Number) -> Number | None:
    """The number that every element equals."""
    if isinstance(operand, Number):
        return operand
    values = operand.values
    return values.marks[0] if values.marks and values.low == values.high else None


def bounded(low: float, high: float) -> Range:
    """Builds a range, treating a NaN bound (as from `inf - inf`) as unbounded."""
    return Range(low if low == low else -INFINITY, high if high == high else INFINITY)


def remarked(bounds: Range, source: Range, change: Callable[[Number], Number]) -> Range:
    """Returns `bounds` with the marks of `source`, each passed through `change`."""
    if not source.marks:
        return bounds
    return type(source)(bounds.low, bounds.high, tuple(map(change, source.marks)))


def mapped(values: Range, function: Callable[[float], float]) -> Range:
    """The range after applying a non-decreasing function."""
    marks = tuple(
        Number(function(mark.constant), mark.origins)
        for mark in values.marks
        if mark.constant is not None
    )
    return type(values)(function(values.low), function(values.high), marks)


def finite_only(function: Callable[[float], float]) -> Callable[[float], float]:
    return lambda value: function(value) if math.isfinite(value) else value


def as_elements(values: Range, dtype: DType | None) -> Range:
    """The range after the elements are cast to `dtype`."""
    if dtype is None or dtype.name.startswith(("float", "bfloat")):
        return values
    if dtype.name == "bool":
        return values if values.within(0, 1) and _is_whole(values) else UNIT
    if not _is_whole(values):
        values = mapped(values, finite_only(math.trunc))
    limits = _LIMITS.get(dtype.name)
    return values if limits is None or values.within(*limits) else Range(*limits)


def _is_whole(values: Range) -> bool:
    bounds = (bound for bound in (values.low, values.high) if math.isfinite(bound))
    return all(bound % 1 == 0 for bound in bounds) and all(m.kind != "float" for m in values.marks)


def in_part(values: Range) -> Range:
    """The range of a fixed part of a tensor, without the marks that the part may not contain."""
    if type(values) is Spread or values.low == values.high:
        return values
    return values.without_marks()


def trimmed(values: Range) -> Range:
    """The range after an edge is sliced off. Padding values are assumed to remain."""
    return values if in_part(values) is values else values.keeping(_is_padding)


def _is_padding(mark: Number) -> bool:
    return _made_by(mark, _PADDING_VALUES) or (mark.high < 0 and not _made_by(mark, _COUNTERS))


def _made_by(mark: Number, operations: tuple[str, ...]) -> bool:
    return any(origin.note.rpartition(".")[2] in operations for origin in mark.origins)


def is_counted(values: Range) -> bool:
    """Whether the tensor is expected to hold every whole number in its range, as `arange` does."""
    return len(values.marks) == 2 and all(
        _made_by(mark, _COUNTERS) and not _made_by(mark, ("mul", "mul_")) for mark in values.marks
    )


def element(call: Call, tensor: Tensor, identity: int | None = None) -> Number:
    """An arbitrary element of the tensor, as a Python number."""
    values, name = tensor.values, tensor.dtype.name if tensor.dtype else ""
    varies = type(values) is Spread and len(values.marks) == 2
    symbol = Symbol(identity or new_identity(), "", values.low, values.high, values.marks, varies)
    origins = (*(o for mark in values.marks for o in mark.origins if o.is_assumed), call.origin)
    if name == "bool":
        return Number.of(symbol, "bool", origins)
    return Number.of(symbol, "float" if "float" in name else "int" if name else None, origins)


def sole_element(call: Call, tensor: Tensor) -> Number:
    """The element of a scalar tensor: the same number each time that it is asked for."""
    values = tensor.values
    if type(values) is Exactly and values.number is not None:
        return values.number
    if elements := tensor.elements:
        return elements[0].with_origins((call.origin,))
    if type(number := unwrapped(tensor)) is Number:
        return number.with_origins((call.origin,))
    return element(call, tensor, hash((tensor.identity, tensor.epoch, 7)))


def is_counter(tensor: Tensor) -> bool:
    return tensor.rank == 0 and tensor.dtype is not None and tensor.dtype.name == "int64"


def require_indices(
    call: Call,
    values: Range,
    size: Number,
    *,
    wraps: bool = False,
    dim: int | None = None,
    kind: str = "index-out-of-range",
    operands: tuple[str, str] = ("index", "input"),
) -> bool:
    """Reports a marked value that is out of range for `size`. `wraps` allows negative indices."""
    for mark in reversed(values.marks):
        breach = find_breach(is_wrapped_index if wraps else is_index, mark, size)
        # An uncertain breach counts only for marks from `arange` and the like. Other marks may come
        # from a step on which the size was different.
        if breach is None or not (breach.certain or _made_by(mark, _COUNTERS)):
            continue
        found, expected = breach.numbers
        call.conflict(
            kind,
            f"{describe_size(found)} is out of range for {describe_size(expected)}",
            *operands,
            found=found,
            expected=expected,
            certain=values.low >= size.high or values.high < (-size.high if wraps else 0),
            dim=dim,
        )
        return False
    return True


def is_index(index: Number, size: Number) -> bool | None:
    return False if index.high < 0 else less(index, size)


def is_wrapped_index(index: Number, size: Number) -> bool | None:
    return at_most(-index, size) if index.high < 0 else less(index, size)
