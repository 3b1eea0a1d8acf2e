"""Describes how the mask of a leaking attention treats the later positions."""

from __future__ import annotations

from typing import Any

import torch

from .step import ATTENTION, SOFTMAXES, TapedStep
from .tape import Op, TapedValue, lineage

_FUSED = "scaled_dot_product_attention"
_PRODUCTS = {"matmul", "bmm", "einsum", "baddbmm"}
_FILLS = {"masked_fill", "masked_fill_"}
_TRIANGLES = {"triu", "tril", "triu_", "tril_"}
_COMPARISONS = {"lt", "le", "gt", "ge"}
# A score that is lowered by less than this still gets attention.
_HIDING = -20.0
_MOST_STEPS = 5


def mask_on(
    path: list[TapedValue], places: int, step: TapedStep
) -> tuple[Op, dict[str, Any] | None]:
    """Returns the attention on `path` and its mask, or else the path's first operation."""
    ops = [value.op for value in path if value.op]
    first = ops[0]
    if first.name in (ATTENTION, _FUSED):
        mask = first.argument(3 if first.name == _FUSED else 16, "attn_mask")
        if not isinstance(mask, TapedValue):
            return first, {"effect": "absent"}
        return first, _described(first, mask, step)
    square = (places, places)

    def is_scores(value: TapedValue) -> bool:
        return value.is_learned and value.shape[-2:] == square and not _is_product(value)

    # A mask that hides the wrong positions shows as a leak only at the softmax or later, so look
    # back.
    is_past_product = first.name not in _PRODUCTS or any(map(_is_weighted, first.operands))
    earlier = lineage(first.operands, is_scores) if is_past_product else []
    ops = [value.op for value in earlier if value.op and is_scores(value)] + ops
    weights = next((op for op in ops if op.name in SOFTMAXES), None)
    is_attention = weights is not None and weights.operands[0].shape[-2:] == square
    if weights is None or not is_attention or first.name not in _PRODUCTS | SOFTMAXES:
        return first, None
    mixing = next((op.order for op in ops if op.order > weights.order and op.name in _PRODUCTS), 0)
    masks = [
        _described(op, operand, step, is_late=op.order > weights.order)
        for op in ops
        for operand in op.operands
        if op.order < mixing and not operand.is_learned and operand.shape[-2:] == square
    ]
    masks.sort(key=lambda mask: mask["effect"] == "open")
    return weights, masks[0] if masks else {"effect": "absent"}


def _is_product(value: TapedValue) -> bool:
    return value.op is not None and value.op.name in _PRODUCTS


def _is_weighted(value: TapedValue) -> bool:
    """Whether it is what a softmax gave, perhaps after dropout."""
    for _ in range(_MOST_STEPS):
        if value.op is None or not value.op.operands or _is_product(value):
            break
        if value.op.name in SOFTMAXES:
            return True
        value = value.op.operands[0]
    return False


def _described(use: Op, mask: TapedValue, step: TapedStep, is_late: bool = False) -> dict[str, Any]:
    made = lineage([mask], lambda value: not value.is_learned)
    ops = [value.op for value in made if value.op and not value.is_learned and value.op.frames]
    shaping = [op for op in ops if op.name in _TRIANGLES] or [
        op for op in ops if op.name in _COMPARISONS
    ]
    return {
        "effect": "late" if is_late else _effect(use, mask.held),
        "use": step.describe(use),
        "made": step.describe(shaping[0]) if shaping else None,
        "attribute": next((value.attribute for value in made if value.attribute), ""),
    }


def _effect(use: Op, mask: Any) -> str:
    if mask is None or mask.dim() < 2:
        return "unknown"
    mask = mask.reshape(-1, *mask.shape[-2:])[0]
    if use.name in ("mul", "mul_"):
        return "weak"
    if mask.is_floating_point():
        hidden = mask < _HIDING
        if not hidden.any() and mask.min() < mask.max():
            is_above = mask.triu(1).bool().any() and not mask.tril().bool().any()
            return "added-above" if is_above else "added"
    else:
        hidden = ~mask.bool() if use.name in (_FUSED, "where") else mask.bool()
    everywhere = torch.ones_like(hidden)
    later, earlier = hidden[everywhere.triu(1)], hidden[everywhere.tril(-1)]
    if later.all():
        filler = use.argument(2, "value") if use.name in _FILLS else None
        return "weak" if isinstance(filler, (int, float)) and filler > _HIDING else "unknown"
    if earlier.all():
        return "inverted"
    return "partial" if later.any() and not earlier.any() else "open"
