"""Finds predictions and targets whose batch and sequence axes were flattened in opposite order."""

from __future__ import annotations

from typing import Any

from .step import TapedStep, operands_of
from .tape import COPIES, RESHAPES, TapedValue

_ROW_BY_ROW = {
    *RESHAPES, *COPIES, "squeeze", "unsqueeze", "linear", "log_softmax", "softmax", "log",
    "sigmoid", "tanh", "relu", "gelu", "dropout", "layer_norm", "div",
}  # fmt: skip


def misorder_in(step: TapedStep) -> dict[str, Any] | None:
    for comparison in step.comparisons:
        ours, theirs = _flattening(comparison.prediction), _flattening(comparison.target)
        if not (ours and theirs and ours.op and theirs.op and theirs.op.frames):
            continue
        own, other = (operands_of(value)[0].shape for value in (ours, theirs))
        if own[0] != own[1] and own[:2] == other[1::-1]:
            return {
                "kind": "misordered",
                "act": step.describe(theirs.op),
                "result": list(own),
                "samples": other[0],
                "distance": 0.0,
                "turn": step.describe(ours.op),
            }
    return None


def _flattening(value: TapedValue) -> TapedValue | None:
    """The earliest reshape that merged two axes into its rows, which have stayed in order since."""
    rows, found = value.shape[:1], None
    while value.op and value.op.name in _ROW_BY_ROW and value.op.operands:
        earlier = value.op.operands[0]
        if value.op.name in RESHAPES and len(earlier.shape) > 1 and min(earlier.shape[:2]) > 1:
            is_merged = (earlier.shape[0] * earlier.shape[1],) == rows
            found = value if is_merged and value.shape[:1] == rows else found
        if earlier.op and earlier.op.name in RESHAPES and earlier.shape[:1] != rows:
            # The two axes came from an earlier reshape, so their order may be anything.
            return None if len(operands_of(earlier)[0].shape) <= len(earlier.shape) else found
        value = earlier
    return found
