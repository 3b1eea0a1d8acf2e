"""Elementwise choices between values: masks, conditions, limits and fills."""

from __future__ import annotations

from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.dtypes import chosen, is_whole, promote, require_dtype
from torchsleuth.source.ops.common.layout import kept_order
from torchsleuth.source.ops.common.literals import read_literal
from torchsleuth.source.ops.common.ranges import as_elements, filled, only_value, range_of, remarked
from torchsleuth.source.ops.common.registering import in_numpy, in_torch, is_in_place, on_tensor
from torchsleuth.source.ops.common.results import combined, overwritten, refilled, result
from torchsleuth.source.ops.common.sizes import INVALID, broadcast, require_fit, require_rank
from torchsleuth.source.ops.tensors.binary import Term, read_term, require_storable
from torchsleuth.source.ops.tensors.searching import nonzero_per_dimension
from torchsleuth.source.values import (
    ANY_RANGE,
    NONE,
    ZERO,
    Number,
    Range,
    Shape,
    Tensor,
    Unknown,
    Value,
    maximum,
    minimum,
)

# torch before 1.2 had only uint8 masks, and they were accepted until 2.1.
MASKS = ("bool", "uint8")


def chosen_values(call: Call, term: Term | None) -> Range:
    """The range of an operand after a condition has picked some of its elements."""
    if term is None:
        return ANY_RANGE
    fixed = only_value(term)
    return range_of(term).without_marks() if fixed is None else filled(call, fixed)


def finish(call: Call, tensor: Tensor, made: Tensor) -> Tensor:
    return overwritten(call, tensor, made) if is_in_place(call) else made


@on_tensor(*in_torch("masked_fill"), signature="mask, value")
@on_tensor("Tensor.masked_fill_", signature="mask, value")
def masked_fill(call: Call, tensor: Tensor) -> Value:
    mask = call.tensor("mask") or Tensor(presumed=True)
    require_dtype(call, "mask", mask, MASKS, "bool")
    shape = tensor.shape
    if is_in_place(call):
        require_fit(call, mask.shape, shape, "mask", "input")
    else:
        shape = broadcast(call, shape, mask.shape, "input", "mask")
    fill = chosen_values(call, read_term(call, "value"))
    values = as_elements(chosen_values(call, tensor).union(fill), tensor.dtype)
    operands = {"input": tensor, "mask": mask.updated(grad=call.cut())}
    is_kept = tensor.activation is not None and tensor.activation.kind == "raw"
    meaning = tensor.activation if is_kept else None
    made = combined(
        call, operands, shape, tensor.dtype, values, activation=meaning, scalars_move=True
    )
    call.save(mask)
    return finish(call, tensor, made)


@operation("torch.where", signature="condition, input, other")
@operation("Tensor.where", signature="input, condition, other")
@operation("numpy.where", signature="condition, input, other")
def where(call: Call) -> Value:
    condition = read_term(call, "condition")
    if type(condition) is not Tensor or (call.name == "Tensor.where" and condition.presumed):
        return Unknown()
    if "input" not in call.operands:
        return nonzero_per_dimension(call, condition)
    first, second = read_term(call, "input"), read_term(call, "other")
    if first is None or second is None:
        return Unknown()
    require_dtype(call, "condition", condition, MASKS, "bool")
    operands = {"condition": condition.updated(grad=call.cut())}
    shape = condition.shape
    for name, term in (("input", first), ("other", second)):
        if type(term) is Tensor:
            shape = broadcast(call, shape, term.shape, next(reversed(operands)), name)
            operands[name] = term
    dtype = promote(call, first, second)
    if type(first) is Number and type(second) is Number:
        dtype = read_literal(call, first + second).dtype if first.kind != "bool" else None
    values = chosen_values(call, first).union(chosen_values(call, second))
    made = combined(call, operands, Shape(*shape), dtype, values, scalars_move=True)
    call.save(condition)
    return made


@on_tensor(*in_torch("clamp", "clip"), signature="min, max")
@on_tensor("Tensor.clamp_", "Tensor.clip_", "torch.clamp_", signature="min, max")
@on_tensor(*in_torch("clamp_min"), signature="min")
@on_tensor("Tensor.clamp_min_", signature="min")
@on_tensor(*in_torch("clamp_max"), signature="max")
@on_tensor("Tensor.clamp_max_", signature="max")
@on_tensor(*in_numpy("clip"), signature="min, max, out, *, a_min, a_max")
def clamp(call: Call, tensor: Tensor) -> Value:
    shape, dtype, values = tensor.shape, tensor.dtype, tensor.values
    operands = {"input": tensor}
    for side, pick, limit in (("min", max, maximum), ("max", min, minimum)):
        name = f"a_{side}" if f"a_{side}" in call.operands else side
        bound = read_term(call, name) if call.given(name) else None
        if bound is None:
            values = ANY_RANGE if call.given(name) else values
            continue
        edge = range_of(bound)
        bounds = Range(pick(values.low, edge.low), pick(values.high, edge.high))
        if type(bound) is Number:
            marks = tuple(limit(mark, bound) for mark in values.marks)
            values = remarked(bounds, type(values)(marks=marks), lambda mark: mark)
        elif type(bound) is Tensor:
            shape = broadcast(call, shape, bound.shape, "input", name)
            operands[name], values = bound, bounds
        if dtype is not None and (is_whole(dtype) or type(bound) is Tensor):
            dtype = promote(call, tensor.updated(dtype=dtype), bound)
    order = kept_order(tensor) if len(operands) == 1 else None
    made = combined(call, operands, shape, dtype, values, contiguous=order, scalars_move=True)
    if is_in_place(call):
        require_storable(call, tensor, dtype)
    else:
        call.save(tensor)
    return finish(call, tensor, made)


@on_tensor("Tensor.zero_")
@on_tensor("Tensor.fill_", signature="value")
@on_tensor("ndarray.fill", signature="value")
def fill(call: Call, tensor: Tensor) -> Value:
    number = ZERO if call.name == "Tensor.zero_" else call.number("value")
    values = as_elements(filled(call, number), tensor.dtype)
    made = refilled(call, tensor, values if _holds_data(tensor) else ANY_RANGE)
    return NONE if call.name == "ndarray.fill" else made


def _holds_data(tensor: Tensor) -> bool:
    """Whether written values last. A parameter's do not, as the optimizer changes them unseen."""
    return tensor.grad.requires is False and tensor.grad.cut is None


@on_tensor("Tensor.copy_", signature="src")
def copy_into(call: Call, tensor: Tensor) -> Value:
    source = call.tensor("src") or Tensor(presumed=True)
    require_fit(call, source.shape, tensor.shape, "src", "input")
    values = as_elements(source.values, tensor.dtype) if _holds_data(tensor) else ANY_RANGE
    made = result(call, (tensor, source), tensor.shape, tensor.dtype, values)
    return overwritten(call, tensor, made)


@on_tensor(*in_torch("tril"), signature="diagonal")
@on_tensor(*in_torch("triu"), signature="diagonal")
@on_tensor("Tensor.tril_", signature="diagonal")
@on_tensor("Tensor.triu_", signature="diagonal")
@on_tensor("numpy.tril", signature="k")
@on_tensor("numpy.triu", signature="k")
def triangle(call: Call, tensor: Tensor) -> Value:
    if len(tensor.shape.dims) < 2 and tensor.library == "numpy":
        return Unknown()
    if tensor.rank in (0, 1):
        require_rank(call, INVALID, "input", tensor, 2)
    values = tensor.values.without_marks().union(Range(0, 0))
    return finish(call, tensor, result(call, (tensor,), Shape(*tensor.shape), tensor.dtype, values))


@on_tensor("Tensor.fill_diagonal_", signature="fill_value")
def fill_diagonal(call: Call, tensor: Tensor) -> Value:
    added = filled(call, call.number("fill_value"))
    values = as_elements(tensor.values.without_marks().union(added), tensor.dtype)
    return refilled(call, tensor, values)


@on_tensor(*in_torch("lerp"), signature="end, weight")
@on_tensor("Tensor.lerp_", signature="end, weight")
@on_tensor(*in_torch("addcmul"), signature="end, weight, scaled")
@on_tensor("Tensor.addcmul_", signature="end, weight, scaled")
@on_tensor(*in_torch("addcdiv"), signature="end, weight, scaled")
@on_tensor("Tensor.addcdiv_", signature="end, weight, scaled")
def of_three(call: Call, tensor: Tensor) -> Value:
    operands, shape = {"input": tensor}, tensor.shape
    for name in call.operands.keys() - {"input", "value"}:
        term = read_term(call, name)
        if type(term) is Tensor:
            operands[name] = term
    for name in sorted(operands):
        shape = broadcast(call, shape, operands[name].shape, "input", name)
    names = {other.dtype.name if other.dtype else None for other in operands.values()}
    dtype = tensor.dtype if len(names) == 1 else None
    return finish(call, tensor, combined(call, operands, Shape(*shape), dtype, scalars_move=True))


@on_tensor("torch.isin", signature="test_elements")
@on_tensor("numpy.isin", signature="test_elements")
def is_among(call: Call, tensor: Tensor) -> Value:
    return result(call, (tensor,), Shape(*tensor.shape), chosen(call, "bool"), Range(0, 1))
