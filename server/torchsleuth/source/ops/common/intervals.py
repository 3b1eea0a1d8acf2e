"""The bounds of an arithmetic result, from those of its two operands."""

from __future__ import annotations

from torchsleuth.source.ops.common.ranges import NON_NEGATIVE, UNIT, bounded
from torchsleuth.source.values import ANY_RANGE, Range
from torchsleuth.source.values.bounds import product_bounds


def of_sum(first: Range, second: Range) -> Range:
    return bounded(first.low + second.low, first.high + second.high)


def of_difference(first: Range, second: Range) -> Range:
    return bounded(first.low - second.high, first.high - second.low)


def of_product(first: Range, second: Range) -> Range:
    return bounded(*product_bounds(first.low, first.high, second.low, second.high))


def of_quotient(first: Range, second: Range) -> Range:
    if second.low > 0:
        return of_product(first, Range(1 / second.high, 1 / second.low))
    return NON_NEGATIVE if first.low >= 0 and second.low >= 0 else ANY_RANGE


def of_floored(first: Range, second: Range) -> Range:
    if not (second.low > 0 and first.low >= 0):
        return ANY_RANGE
    return bounded(first.low // second.high, first.high // second.low)


def of_remainder(first: Range, second: Range) -> Range:
    return Range(0, second.high) if second.low > 0 else ANY_RANGE


def of_power(first: Range, second: Range) -> Range:
    if first.within(0, 1) and second.low >= 0:
        return UNIT
    is_even = second.low == second.high and second.low % 2 == 0
    return NON_NEGATIVE if first.low >= 0 or is_even else ANY_RANGE


def of_largest(first: Range, second: Range) -> Range:
    return Range(max(first.low, second.low), max(first.high, second.high))


def of_smallest(first: Range, second: Range) -> Range:
    return Range(min(first.low, second.low), min(first.high, second.high))
