"""Finds a column and a flat tensor that broadcast to a square, which the loss only averages."""

from __future__ import annotations

from typing import Any

from .step import PAIRED_LOSSES, TapedStep, operands_of
from .tape import COPIES, MOVES, TapedValue, lineage

_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "where", "min", "max", "minimum", "maximum"}
_ELEMENTWISE = {
    *_ARITHMETIC, *COPIES, *PAIRED_LOSSES, "add_", "sub_", "mul_", "div_", ".data", "squeeze",
    "neg", "abs", "pow", "square", "sqrt", "exp", "log", "log1p", "cosh", "clamp", "clamp_min",
    "relu", "softplus", "sigmoid", "broadcast_tensors",
}  # fmt: skip
_TOTALS = {"mean", "sum", "nanmean", "norm"}


def square_in(step: TapedStep) -> dict[str, Any] | None:
    crossed = {value: pair for value in step.values for pair in [_crossed(value)] if pair}
    # A tensor broadcast against itself is a deliberate pairwise computation.
    suspects = {v: pair for v, pair in crossed.items() if _origin(pair[0]) is not _origin(pair[1])}
    squares = set(suspects)
    for value in step.values:
        is_elementwise = value.op is not None and value.op.name in _ELEMENTWISE
        if is_elementwise and not squares.isdisjoint(operands_of(value)):
            squares.add(value)
    for value, (column, flat) in suspects.items():
        op = value.op
        is_pairwise = len(suspects) < len(crossed) or (column.needs_grad and flat.needs_grad)
        if op and op.frames and _is_slip(value, column, flat, squares, step, is_pairwise):
            return {
                "act": step.describe(op),
                "column": list(column.shape),
                "flat": list(flat.shape),
                "is_column_first": op.operands.index(column) < op.operands.index(flat),
                "is_loss": op.name in PAIRED_LOSSES,
            }
    return None


def _crossed(value: TapedValue) -> tuple[TapedValue, TapedValue] | None:
    """Returns operands shaped like (N, 1) and (N,), or (N, 1, H, W) and (N, H, W)."""
    if value.op is None or value.op.name not in _ARITHMETIC | PAIRED_LOSSES:
        return None
    operands = [operand for operand in value.op.operands if _core(operand.shape)]
    for column in operands:
        for flat in operands:
            is_alike = _core(column.shape) == _core(flat.shape)
            if is_alike and len(column.shape) > len(flat.shape) and column.shape[0] > 1:
                is_crossed = column.shape[-len(flat.shape) :] != flat.shape
                if is_crossed and column.shape[0] == flat.shape[0]:
                    return column, flat
    return None


def _core(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _is_slip(
    square: TapedValue,
    column: TapedValue,
    flat: TapedValue,
    squares: set[TapedValue],
    step: TapedStep,
    is_pairwise: bool,
) -> bool:
    """Whether it is a mistake. An explicit `unsqueeze` may be meant, except in a loss."""
    if square.op and square.op.name in PAIRED_LOSSES:
        return True
    if not (column.is_data and flat.is_data):
        return False
    is_stood_up = _is_stood_up(column)
    pending, seen, is_compared = [square], {square}, False
    while pending:
        for user in step.users.get(pending.pop(), ()):
            assert user.op is not None
            name, operands = user.op.name, user.op.operands
            others = [o for o in operands if o not in squares and _core(o.shape)]
            if name in _TOTALS and not (user.shape and is_stood_up):
                continue
            if name not in _ELEMENTWISE or any(_core(o.shape) != _core(flat.shape) for o in others):
                return False
            if name not in PAIRED_LOSSES and _core(user.shape) != _core(square.shape):
                return False
            is_compared = is_compared or (name in PAIRED_LOSSES and bool(others))
            if user.shape and user not in seen:
                seen.add(user)
                pending.append(user)
    return is_compared or not (is_stood_up and is_pairwise)


def _is_stood_up(column: TapedValue) -> bool:
    earlier = lineage([column], _only_moves)
    return any(len(value.shape) < len(column.shape) and value.shape for value in earlier)


def _origin(value: TapedValue) -> TapedValue:
    while value.op and _only_moves(value):
        value = value.op.operands[0]
    return value


def _only_moves(value: TapedValue) -> bool:
    if value.op is None or not value.op.operands:
        return False
    is_whole = _core(value.op.operands[0].shape) == _core(value.shape)
    return value.op.name in MOVES or (value.op.name == "getitem" and is_whole)
