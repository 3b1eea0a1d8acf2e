"""Interval arithmetic: the bounds of a result, from the bounds of its operands."""

from __future__ import annotations

import math

INFINITY = math.inf

Bounds = tuple[float, float]


def product_bounds(a: float, b: float, c: float, d: float) -> Bounds:
    """The bounds of `[a, b] * [c, d]`. Zero times infinity counts as zero."""
    corners = (a and c and a * c, a and d and a * d, b and c and b * c, b and d and b * d)
    return min(corners), max(corners)


def function_bounds(function: str, first: Bounds, second: Bounds, whole: bool) -> Bounds:
    (a, b), (c, d) = first, second
    if function == "min":
        return min(a, c), min(b, d)
    if function == "max":
        return max(a, c), max(b, d)
    if function == "%" and c >= 0:
        return 0, min(d - whole, b if a >= 0 else INFINITY)
    if function in ("//", "/") and a >= 0 and c >= 0:
        low = a / d if 0 < d < INFINITY else 0
        high = b / c if 0 < c < INFINITY else INFINITY
        if function == "/":
            return low, high
        return (low // 1 if low < INFINITY else 0), (high // 1 if high < INFINITY else high)
    return (0 if function == "**" and a >= 0 else -INFINITY), INFINITY
