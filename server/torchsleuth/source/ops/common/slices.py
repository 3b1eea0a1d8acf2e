"""How many elements a slice picks."""

from __future__ import annotations

from torchsleuth.source.ops.common.sizes import surely_at_most
from torchsleuth.source.values import (
    ONE,
    ZERO,
    Number,
    Slice,
    Value,
    as_number,
    is_none,
    maximum,
    minimum,
)


def slice_length(part: Slice, size: Number) -> Number:
    step = ONE if is_none(part.step) else as_number(part.step)
    if is_none(part.start) and is_none(part.stop) and step is not None and step.constant in (1, -1):
        return size
    start, stop = _position(part.start, ZERO, size), _position(part.stop, size, size)
    if start is None or stop is None or step is None or step.low <= 0:
        return Number.unknown(low=0, high=size.high)
    length = stop - start
    end = None if is_none(part.stop) else as_number(part.stop)
    if end is not None and end.low >= 0 and length.symbols and (width := end - start).integer:
        # The same length, in a form whose bounds are tight.
        length = minimum(width, size - start) if not stop.same(end) else length
    if length.low < 0 and not surely_at_most(start, stop):
        length = maximum(length, ZERO)
    return length if step.constant == 1 else (length + step - 1) // step


def _position(bound: Value, default: Number, size: Number) -> Number | None:
    """Converts a slice's bound to a position from 0 to `size`."""
    if is_none(bound):
        return default
    number = as_number(bound)
    if number is None or (number.low < 0 <= number.high):
        return None
    distance = -number if number.high < 0 else number
    # Assume that a sequence of unknown length is not empty, so that `[:-1]` drops one element.
    is_edge = distance.constant == 1 and size.low <= 0 and size.high > 0
    if not (is_edge or surely_at_most(distance, size)):
        distance = minimum(distance, size)
    return size - distance if number.high < 0 else distance
