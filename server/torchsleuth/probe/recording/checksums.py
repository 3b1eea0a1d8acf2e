"""Tells whether a weight has changed, in one pass over it and without a copy."""

from __future__ import annotations

import sys
from typing import Any

from .contents import check_readable
from .health import is_wrapper, local_part


def plain_values(tensor: Any) -> Any:
    """This rank's elements as a plain tensor. None if it is lazy, freed, quantized or the like."""
    try:
        part = local_part(tensor)
        if is_wrapper(part):
            return None
        values = part.detach().as_subclass(sys.modules["torch"].Tensor)
        values = values._values() if values.is_sparse else values
        check_readable(values)
        return values if values.numel() and values.is_floating_point() else None
    except (RuntimeError, TypeError, ValueError):
        return None


def checksum(tensor: Any) -> float | None:
    """Sums the bit patterns, because a sum of the values would round a small change away."""
    values, torch = plain_values(tensor), sys.modules["torch"]
    if values is None:
        return None
    kind = getattr(torch, f"int{8 * values.element_size()}")
    try:
        return int(values.view(kind).sum(dtype=kind))
    except TypeError:
        # Before torch 1.8 a view cannot change the type.
        return float(values.sum(dtype=torch.float64))
