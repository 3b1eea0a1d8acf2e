"""Concatenating and stacking."""

from __future__ import annotations

from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.arguments import dim_name, resolve_axis
from torchsleuth.source.ops.common.dtypes import wider
from torchsleuth.source.ops.common.literals import array_like
from torchsleuth.source.ops.common.registering import WRONG_TYPE, forgets_output
from torchsleuth.source.ops.common.results import common_device, library_of, result, without_dim
from torchsleuth.source.ops.common.sizes import Squeezed, require, trailing
from torchsleuth.source.values import (
    ANY_SHAPE,
    ONE,
    ZERO,
    Number,
    Sequence,
    Shape,
    Tensor,
    Unknown,
    Value,
    as_tensor,
    is_none,
    options_of,
    root_symbols,
    unknown_size,
)

_KIND = "concat-shape-mismatch"


def members(call: Call, name: str = "tensors") -> tuple[Sequence, list[Tensor]]:
    """The sequence given, and a tensor for each of its `elements`."""
    given = call.sequence(name) or Sequence.repeating(Unknown())
    is_numpy = library_of(call) == "numpy"
    items = [_filled_in(call.heap.current(item)) for item in given.elements]
    read = (array_like(call, item) if is_numpy else as_tensor(item) for item in items)
    return given, [tensor or Tensor(presumed=True) for tensor in read]


def _filled_in(item: Value) -> Value:
    """Drops the None option: a list made as `[None] * n` is filled before it is joined."""
    options = [option for option in options_of(item) if not is_none(option)]
    return options[0] if len(options) == 1 else item


def gathered(call: Call, tensors: list[Tensor], shape: Shape) -> Tensor:
    """Builds the tensor that results from joining `tensors`."""
    dtype, values, meaning = tensors[0].dtype, tensors[0].values, tensors[0].activation
    for tensor in tensors[1:]:
        dtype = wider(call, dtype, tensor.dtype, library_of(call))
        values = values.union(tensor.values)
        is_alike = meaning and tensor.activation and meaning.kind == tensor.activation.kind
        meaning = meaning if is_alike else None
    is_plain = all(tensor.contiguous for tensor in tensors)
    made = result(
        call,
        tuple(tensors),
        shape,
        dtype,
        values,
        activation=without_dim(meaning),
        contiguous=is_plain or None,
    )
    placed = {
        f"tensors[{at}]": tensor for at, tensor in enumerate(tensors) if not _is_blank(tensor)
    }
    if len(placed) < len(tensors):
        return made.updated(device=None)
    return made.updated(device=common_device(call, placed), presumed=False)


def _is_blank(tensor: Tensor) -> bool:
    """Whether the shape is (0,). `cat` skips such a tensor, so it often starts an accumulation."""
    return tensor.rank == 1 and tensor.size(0).constant == 0


def _aligned(call: Call, tensors: list[Tensor], skipped: int | None) -> Shape | None:
    """The shape that the tensors share, except at the negative axis `skipped`; None if none."""
    closed = [tensor for tensor in tensors if not tensor.shape.open]
    lead = closed[0] if closed else max(tensors, key=lambda tensor: len(tensor.shape.dims))
    dims = list(trailing(lead, -(skipped or 0)))
    for position, tensor in enumerate(tensors):
        own = tensor.shape.dims
        names = (f"tensors[{position}]", f"tensors[{tensors.index(lead)}]")
        if closed and (len(own) > len(dims) or (len(own) < len(dims) and not tensor.shape.open)):
            found, expected = Number(len(own)), Number(len(dims))
            message = f"{found} dimensions against {expected}"
            call.conflict(_KIND, message, *names, found=found, expected=expected, variant="rank")
            return None
        for axis in range(-len(own), 0):
            if axis == skipped:
                continue
            if not require(call, _KIND, own[axis], dims[axis], *names, dim=axis):
                return None
            if dims[axis].constant is None and own[axis].constant is not None:
                dims[axis] = own[axis]
    return Shape(tuple(dims), not closed)


def _has_members(call: Call, given: Sequence) -> bool:
    if library_of(call) == "torch":
        _require_tensors(call, given)
    if given.length.constant == 0 and library_of(call) == "torch":
        message = "the list is empty"
        call.conflict("empty-tensor-reduction", message, "tensors", found=given, variant="list")
    return bool(given.elements) and not forgets_output(call)


def _require_tensors(call: Call, given: Sequence) -> None:
    whole = call.value("tensors")
    if type(whole) is Tensor and not whole.presumed:
        message = "a list or a tuple of tensors is needed, not a tensor"
        call.conflict(WRONG_TYPE, message, "tensors", found=whole)
    elif wrong := [item for item in given.items if type(item) is Sequence or is_none(item)]:
        message = f"one of the tensors is {'None' if is_none(wrong[0]) else 'a container'}"
        call.conflict(WRONG_TYPE, message, "tensors", found=wrong[0])


def _total(given: Sequence, sizes: list[Number]) -> Number:
    if given.complete:
        return sum(sizes, ZERO)
    # The last size stands for all remaining items. If it is symbolic, their sizes may differ.
    if root_symbols(sizes[-1]):
        return unknown_size()
    return sum(sizes[:-1], ZERO) + sizes[-1] * (given.length - len(given.items))


def concatenated(call: Call, given: Sequence, tensors: list[Tensor], dim: Number | None) -> Tensor:
    is_torch = library_of(call) == "torch"
    kept = [tensor for tensor in tensors if not (is_torch and _is_blank(tensor))] or tensors
    if not given.complete and kept[-1] is not tensors[-1]:
        return gathered(call, tensors, ANY_SHAPE)
    lead = next((tensor for tensor in kept if not tensor.shape.open), kept[0])
    for tensor in kept:
        vanishes = type(tensor.shape) is Squeezed and tensor.rank == 1
        if tensor.rank == 0 or vanishes:
            message = "a tensor with no dimensions cannot be concatenated"
            call.conflict(
                _KIND, message, "tensors", found=tensor, certain=not vanishes, variant="scalar"
            )
            return gathered(call, tensors, ANY_SHAPE)
    axis = resolve_axis(call, lead.shape, dim, dim_name(call))
    shape = _aligned(call, kept, axis) if axis is not None else None
    if shape is None or axis is None:
        return gathered(call, tensors, ANY_SHAPE)
    sizes = [t.size(axis) if kept is tensors or t in kept else ZERO for t in tensors]
    dims = list(shape.dims)
    dims[axis] = _total(given, sizes).with_origins((call.origin,))
    return gathered(call, tensors, Shape(tuple(dims), shape.open))


@operation("torch.cat", "torch.concat", "torch.concatenate", signature="tensors, dim")
@operation("numpy.concatenate", signature="tensors, axis")
def concatenate(call: Call) -> Value:
    given, tensors = members(call)
    name = dim_name(call)
    if not _has_members(call, given) or (name in call.operands and not call.given(name)):
        return Unknown()
    return concatenated(call, given, tensors, call.number(name, 0))


def stacked_shape(call: Call, given: Sequence, tensors: list[Tensor], dim: Number | None) -> Shape:
    shape = _aligned(call, tensors, None)
    axis = resolve_axis(call, shape, dim, dim_name(call), extra=1) if shape else None
    if shape is None or axis is None:
        is_first = shape is not None and shape.open and dim is not None and dim.constant == 0
        return shape if shape and is_first else ANY_SHAPE
    dims = trailing(tensors[0].updated(shape=shape), -axis - 1)
    at = len(dims) + axis + 1
    return Shape((*dims[:at], given.length, *dims[at:]), shape.open)


@operation("torch.stack", signature="tensors, dim")
@operation("numpy.stack", signature="tensors, axis")
def stack(call: Call) -> Value:
    given, tensors = members(call)
    if not _has_members(call, given):
        return Unknown()
    return gathered(
        call, tensors, stacked_shape(call, given, tensors, call.number(dim_name(call), 0))
    )


@operation("torch.hstack", signature="tensors")
@operation("torch.vstack", signature="tensors")
@operation("torch.column_stack", signature="tensors")
@operation("numpy.hstack", signature="tensors")
@operation("numpy.vstack", signature="tensors")
@operation("numpy.column_stack", signature="tensors")
def stack_as_matrix(call: Call) -> Value:
    given, tensors = members(call)
    if not _has_members(call, given):
        return Unknown()
    if any(tensor.shape.open or _is_blank(tensor) for tensor in tensors):
        return gathered(call, tensors, ANY_SHAPE)
    tensors = [t if t.rank else t.updated(shape=Shape((ONE,))) for t in tensors]
    word = call.name.rpartition(".")[2]
    if word == "hstack":
        return concatenated(call, given, tensors, ZERO if tensors[0].rank == 1 else ONE)
    step = 1 if word == "vstack" else -1
    matrices = [
        tensor.updated(shape=Shape((ONE, tensor.size(0))[::step])) if tensor.rank == 1 else tensor
        for tensor in tensors
    ]
    return concatenated(call, given, matrices, ZERO if word == "vstack" else ONE)


@operation("numpy.append", signature="input, values")
def append(call: Call) -> Value:
    parts = [
        array_like(call, call.value(name)) or Tensor(presumed=True) for name in ("input", "values")
    ]
    count = sum((part.shape.numel or unknown_size() for part in parts), ZERO)
    return gathered(call, parts, Shape((count,)))
