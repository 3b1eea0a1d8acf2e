"""Finds operations that fail in half precision.

The interpreter leaves dtypes under `autocast` unknown, since most casts differ by device. Matrix
products and convolutions are cast on every device, so this module works out their results' dtypes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import DType, Number, Tensor, Text, tensors_in
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.libraries.contracts.pytorch.calls import (
    constant,
    faults,
    is_left_out,
    made_by,
    unprotected,
)
from torchsleuth_rules.support.calls import library_name, method_owner, plain_name
from torchsleuth_rules.support.edits import append_call, make_fix, replace
from torchsleuth_rules.support.lineage import earlier_operations
from torchsleuth_rules.support.names import LARGEST_HALF
from torchsleuth_rules.support.wording import callee, code

_LONGEST_WAY = 16
_LOWERED = {"linear", "matmul", "mm", "bmm", "baddbmm", "conv1d", "conv2d", "conv3d"}
_KEEPING = {
    *("view", "reshape", "flatten", "transpose", "permute", "squeeze", "unsqueeze", "getitem"),
    *("contiguous", "clone", "detach", "cpu", "masked_fill", "dropout", "zeros_like", "neg"),
    *("tanh", "sigmoid", "relu", "leaky_relu", "gelu", "silu"),
}
_ARITHMETIC = {"add", "sub", "mul", "div"}
_FILLS = ("torch.masked_fill", "Tensor.masked_fill_", "Tensor.fill_", "torch.full_like")
_STORES = ("operator.setitem", "Tensor.index_add_", "Tensor.index_copy_", "Tensor.scatter_add_")


class Autocast(NamedTuple):
    """The settings of an `autocast`. Each is `None` if it is not known."""

    device: str | None
    dtype: str | None


def _autocast_around(call: Operation) -> Autocast | None:
    """Returns the active autocast settings, if every `autocast` made so far has the same."""
    if not call.context.autocast:
        return None
    made = (op for op in earlier_operations(call) if op.name == "torch.autocast")
    settings = {_settings(op) for op in made if constant(op, "enabled") != 0}
    return settings.pop() if len(settings) == 1 else None


def _settings(made: Operation) -> Autocast | None:
    spelled, first = library_name(made.span).split("."), made.value("0")
    given, device = made.value("device_type") or first, None
    if "2" in made.operands or "autocast" not in spelled:
        return None
    # `torch.cuda.amp.autocast` and `torch.cpu.amp.autocast` take `enabled` first.
    if own := {"cuda", "cpu"}.intersection(spelled):
        if first is not None and not constant(made, "0"):
            return None
        device = own.pop()
    elif isinstance(given, Text):
        device = given.value
    dtype = made.value("dtype") or (None if own else made.value("1"))
    if dtype is None and is_left_out(made, "dtype"):
        return Autocast(device, {"cuda": "float16", "cpu": "bfloat16"}.get(device or ""))
    return Autocast(device, dtype.name if isinstance(dtype, DType) else None)


def _applies(autocast: Autocast, tensor: Tensor) -> bool:
    kind = tensor.device.kind if tensor.device else "symbolic"
    return autocast.device is None or kind in ("symbolic", autocast.device)


def _dtype(tensor: Tensor | None, before: Operation, depth: int = 0) -> str | None:
    if tensor is None or tensor.dtype is not None:
        return tensor.dtype.name if tensor and tensor.dtype else None
    step = made_by(tensor, before) if depth < _LONGEST_WAY else None
    if step is None or "dtype" in step.operands:
        return None
    word = step.name.rpartition(".")[2].rstrip("_")
    is_in_place = step.written is not None
    if word in _LOWERED or (word == "einsum" and _is_product(step)):
        autocast = _autocast_around(step)
        return autocast.dtype if autocast and _applies(autocast, tensor) else None
    if word in _KEEPING or is_in_place:
        return _dtype(step.tensor("input"), step, depth + 1)
    if word.removeprefix("i") not in _ARITHMETIC:
        return None
    terms = [step.value("input"), step.value("other")]
    tensors = [term for term in terms if isinstance(term, Tensor)]
    if len(tensors) + sum(isinstance(term, Number) for term in terms) < len(terms):
        return None
    if any(term.shape.dims and term.dtype and term.dtype.name == "float32" for term in tensors):
        return "float32"
    dtypes = {_dtype(term, step, depth + 4) for term in tensors}
    return dtypes.pop() if len(dtypes) == 1 else None


def _is_product(einsum: Operation) -> bool:
    """Whether it sums over an axis that two operands share, which takes a matrix product."""
    pattern = next((o.value for o in einsum.operands.values() if isinstance(o.value, Text)), None)
    inputs, _, output = ((pattern.value if pattern else "") or "").partition("->")
    first, _, second = inputs.partition(",")
    return bool(output) and any(axis.isalpha() for axis in {*first} & {*second} - {*output})


def _overflowing_fills(facts: Facts) -> Iterator[Fault]:
    for call in unprotected(facts, *_FILLS):
        name = "fill_value" if "fill_value" in call.operands else "value"
        number = constant(call, name)
        if number is None or not LARGEST_HALF < abs(number) < math.inf or "dtype" in call.operands:
            continue
        if not call.context.within("branch") and _dtype(call.tensor("input"), call) == "float16":
            filled, given = call.operands["input"].span, call.operands[name].span
            end = "min" if number < 0 else "max"
            limit = f"{{torch.finfo}}({filled.text}.dtype).{end}"
            fix = make_fix(
                "Fill with the end of its type's range",
                replace(given, limit) if plain_name(filled) else (),
                assumption="the number only has to be far beyond every element",
            )
            message = f"{code(filled)} is float16, which ends at 65,504, so {number:g} overflows"
            yield from faults(call, message, fix, at=given.location)


def _mixed_stores(facts: Facts) -> Iterator[Fault]:
    """Finds stores by an index tensor with mismatched dtypes. Unlike a slice, these do not cast."""
    for call in unprotected(facts, *_STORES) if facts.operations("torch.autocast") else ():
        name = "value" if "value" in call.operands else "src"
        target, source = call.tensor("input"), call.tensor(name)
        is_scattered = any(index.rank for index in tensors_in(call.value("index")))
        if not (target and source and is_scattered) or (target.dtype and source.dtype):
            continue
        if name == "value" and all(size.high <= 1 for size in source.shape.dims):
            continue  # One element is taken as a number.
        held, given = _dtype(target, call), _dtype(source, call)
        if held and given and held != given:
            into, stored = call.operands["input"].span, call.operands[name].span
            cast = append_call(stored, f"to({into.text}.dtype)") if plain_name(into) else ()
            fix = make_fix(f"Cast it to {held}", cast, assumption=f"{held} is precise enough")
            message = f"under autocast {code(stored)} is {given}, but {code(into)} stores {held}"
            yield from faults(call, message, fix)


def _unsafe_losses(facts: Facts) -> Iterator[Fault]:
    for call in unprotected(facts, "torch.nn.functional.binary_cross_entropy"):
        autocast, scores = _autocast_around(call), call.tensor("input") or Tensor()
        function = call.context.function
        is_plain = not (function and getattr(function.node, "decorator_list", None))
        if autocast and autocast.device == "cuda" and _applies(autocast, scores) and is_plain:
            message = (
                f"{callee(call.span)} refuses to run under CUDA's autocast; "
                "use `BCEWithLogitsLoss` on the scores from before the sigmoid"
            )
            yield from faults(call, message)


def _bfloat16_arrays(facts: Facts) -> Iterator[Fault]:
    for call in unprotected(facts, "Tensor.numpy") if facts.operations("torch.autocast") else ():
        tensor, owner = call.tensor("input"), method_owner(call.span)
        if tensor and owner and not tensor.dtype and _dtype(tensor, call) == "bfloat16":
            fix = make_fix("Cast it", append_call(owner, "float()"), assumption="float32 will do")
            message = f"autocast made {code(owner)} bfloat16, which NumPy does not have"
            yield from faults(call, message, fix)


CONTRACTS = (
    Contract("dtype-mismatch", (), in_traces=_overflowing_fills),
    Contract("dtype-mismatch", (), in_traces=_mixed_stores),
    Contract("grad-scaler-misuse", (), in_traces=_unsafe_losses),
    Contract("numpy-conversion", (), in_traces=_bfloat16_arrays),
)
