"""Finds a plain number where torch needs a tensor, as when two arguments are swapped."""

from __future__ import annotations

from torchsleuth.source.calls import Call
from torchsleuth.source.values import Number, Sequence, Value

_LISTS = frozenset(("tensors", "sequences"))
_TENSORS = _LISTS | {
    *("target", "targets", "input2", "positive", "negative", "mat1", "mat2", "third"),
    *("query", "key", "memory", "tgt", "hx", "grid", "mask", "condition", "index", "weight"),
}
# Exceptions to `_TENSORS`: by parameter name, the operations that accept a number there.
_TAKE_NUMBERS = {"index": ("select",), "weight": ("lerp", "addcdiv", "addcmul")}
# Operations that need a tensor for both `input` and `other`.
_PAIRED = frozenset(
    (
        *("matmul", "mm", "bmm", "mv", "dot", "vdot", "outer", "ger", "cross", "kron", "tensordot"),
        *("maximum", "minimum", "fmax", "fmin", "atan2", "arctan2", "hypot", "logaddexp", "cdist"),
        *("logical_and", "logical_or", "logical_xor", "isclose", "allclose", "equal", "solve"),
        *("view_as", "reshape_as", "expand_as", "type_as", "cosine_similarity", "bilinear"),
    )
)


def misplaced_number(call: Call) -> tuple[str, Value] | None:
    """Returns the name of the first tensor operand that holds a number, and that number."""
    if not call.name.startswith(("torch.", "Tensor.")) or call.name.endswith(".__init__"):
        return None
    word = call.name.rpartition(".")[2].rstrip("_")
    for name, operand in call.operands.items():
        is_paired = name in ("input", "other") and word in _PAIRED
        if is_paired or (name in _TENSORS and word not in _TAKE_NUMBERS.get(name, ())):
            value = operand.value
            for part in value.items if type(value) is Sequence and name in _LISTS else (value,):
                if type(part) is Number and part.constant is not None:
                    return name, part
    return None
