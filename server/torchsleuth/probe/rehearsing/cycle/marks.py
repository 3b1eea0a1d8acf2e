"""Tells cheaply whether a tensor has changed, also when it was written through `.data`."""

from __future__ import annotations

import sys
from typing import Any

from ...recording import health
from ...recording.contents import check_readable
from ...recording.modes import NoModes

_MOST_VALUES = 16384
# The mark of a tensor that holds a NaN or an infinity. NaN itself would never compare equal.
SPOILED = float("inf")


def mark(tensor: Any) -> float:
    """Returns the norm of a sample of its values, or 0 if it is None or cannot be read."""
    if tensor is None:
        return 0.0
    with NoModes():
        values = health.local_part(tensor).detach()
        values = values._values() if values.is_sparse else values
        try:
            check_readable(values)
            if values.numel() > _MOST_VALUES:
                # An odd stride, so that the sample does not stay in one column.
                values = values.reshape(-1)[:: values.numel() // _MOST_VALUES | 1]
            values = values.abs() if values.is_complex() else values
            norm = float(sys.modules["torch"].norm(values.cpu().double()))
        except Exception:
            return 0.0
    return norm if norm < SPOILED else SPOILED


def spread(items: list[Any], count: int) -> list[Any]:
    """At most `count` of them at even distances, with the first and the last."""
    if len(items) <= count:
        return items
    return [items[index * (len(items) - 1) // (count - 1)] for index in range(count)]
