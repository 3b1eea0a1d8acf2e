"""Operations that find positions: sorting, ranking, counting and searching."""

from __future__ import annotations

from torchsleuth.source.calls import Call
from torchsleuth.source.ops.common.arguments import axis_of, dim_name, size_of
from torchsleuth.source.ops.common.dtypes import INTEGERS, chosen, require_dtype
from torchsleuth.source.ops.common.ranges import NON_NEGATIVE
from torchsleuth.source.ops.common.registering import in_numpy, in_torch, on_tensor
from torchsleuth.source.ops.common.results import alike, reordered, result
from torchsleuth.source.ops.common.sizes import require, spliced
from torchsleuth.source.values import (
    ANY_SHAPE,
    INFINITY,
    NONE,
    Number,
    Range,
    Sequence,
    Shape,
    Symbol,
    Tensor,
    Unknown,
    Value,
    at_most,
    unknown_size,
)


def positions(call: Call, tensor: Tensor, shape: Shape, among: Number | None) -> Tensor:
    """A tensor of indices into a dimension of size `among`."""
    values = NON_NEGATIVE if among is None else Range(0, max(among.high - 1, 0))
    return result(call, (tensor,), shape, chosen(call, "int64"), values)


def with_positions(call: Call, picked: Tensor, tensor: Tensor, axis: int | None) -> Sequence:
    among = None if axis is None or tensor.rank == 0 else tensor.size(axis)
    indices = positions(call, tensor, picked.shape, among).updated(contiguous=picked.contiguous)
    return Sequence.of((picked, indices), fields=("values", "indices"))


def matches(tensor: Tensor) -> Number:
    """How many of the tensor's elements a condition picks."""
    count, flags = tensor.shape.numel, [flag.constant for flag in tensor.elements or ()]
    if flags and None not in flags:
        return Number(sum(map(bool, flags)))
    # Reuse the symbol, as the same mask always picks the same number of elements.
    identity = hash((tensor.identity, tensor.epoch, 9))
    return Number.of(Symbol(identity, "", 0, count.high if count else INFINITY))


@on_tensor(*in_torch("sort"), signature="dim, descending")
def sort(call: Call, tensor: Tensor) -> Value:
    if tensor.presumed and call.name == "Tensor.sort":
        return Unknown()
    picked = alike(call, tensor, Shape(*tensor.shape), tensor.values.without_marks())
    return with_positions(call, picked, tensor, axis_of(call, tensor, "dim", -1))


@on_tensor("numpy.sort", signature="axis, kind")
@on_tensor("ndarray.sort", signature="axis, kind")
def sort_array(call: Call, tensor: Tensor) -> Value:
    if call.name == "ndarray.sort":
        reordered(call, tensor)
        return NONE
    is_flattened = "axis" in call.operands and call.integer("axis") is None
    return alike(call, tensor, ANY_SHAPE if is_flattened else tensor.shape)


@on_tensor(*in_torch("argsort"), signature="dim, descending")
@on_tensor(*in_numpy("argsort"), signature="axis, kind")
def argsort(call: Call, tensor: Tensor) -> Value:
    name = dim_name(call)
    if tensor.rank == 0 or (name in call.operands and not call.given(name)):
        return Unknown()
    axis = axis_of(call, tensor, name, -1)
    among = tensor.size(axis) if axis is not None and tensor.rank != 0 else None
    return positions(call, tensor, Shape(*tensor.shape), among)


@on_tensor(*in_torch("topk"), signature="k, dim, largest, sorted")
def topk(call: Call, tensor: Tensor) -> Value:
    axis, count = axis_of(call, tensor, "dim", -1), size_of(call.value("k"))
    if axis is not None and tensor.shape.dims:
        size, kind = tensor.size(axis), "index-out-of-range"
        require(call, kind, count, size, "k", "input", holds=at_most, variant="k", dim=axis)
    picked = alike(call, tensor, spliced(tensor, axis, count), tensor.values.without_marks())
    return with_positions(call, picked.updated(contiguous=True), tensor, axis)


def nonzero_per_dimension(call: Call, tensor: Tensor) -> Value:
    shape = Shape((matches(tensor),))
    if not tensor.rank:
        return Unknown()
    return Sequence.of(positions(call, tensor, shape, size) for size in tensor.shape.dims)


@on_tensor(*in_torch("nonzero"))
@on_tensor(*in_numpy("nonzero"))
@on_tensor("torch.argwhere")
@on_tensor("numpy.argwhere")
def nonzero(call: Call, tensor: Tensor) -> Value:
    as_tuple = call.flag("as_tuple", call.operation.name == "numpy.nonzero")
    if as_tuple is None or (tensor.presumed and call.name == "Tensor.nonzero"):
        return Unknown()
    if as_tuple:
        return nonzero_per_dimension(call, tensor)
    rank = unknown_size() if tensor.rank is None else Number(tensor.rank)
    return positions(call, tensor, Shape((matches(tensor), rank)), None)


@on_tensor(*in_torch("unique"), signature="*options")
@on_tensor("numpy.unique", signature="*options")
def unique(call: Call, tensor: Tensor) -> Value:
    options = call.sequence("options")
    if call.operands.keys() - {"input", "options"} or call.open or (options and options.elements):
        return Unknown()
    if tensor.presumed and call.name == "Tensor.unique":
        return Unknown()
    return alike(call, tensor, Shape((matches(tensor.derive()),)))


@on_tensor(*in_torch("bincount"), signature="weights, minlength")
@on_tensor("numpy.bincount", signature="weights, minlength")
def bincount(call: Call, tensor: Tensor) -> Value:
    require_dtype(call, "input", tensor, INTEGERS, "int64")
    least = call.number("minlength", 0)
    length = Number.unknown(low=max(least.low, 0) if least else 0)
    if least is not None and tensor.values.high < least.low:
        length = least
    if call.given("weights"):
        return result(call, (tensor,), Shape((length,)), None)
    return positions(call, tensor, Shape((length,)), None)


@on_tensor("torch.searchsorted", signature="values")
def insertion_points(call: Call, tensor: Tensor) -> Value:
    values = call.tensor("values")
    if values is None or call.given("out_int32") or call.given("sorter"):
        return Unknown()
    return positions(call, values, Shape(*values.shape), tensor.size(-1) + 1)


@on_tensor(*in_torch("cummax", "cummin"), signature="dim")
def running_extreme(call: Call, tensor: Tensor) -> Value:
    if tensor.presumed and call.name.startswith("Tensor."):
        return Unknown()
    picked = alike(call, tensor, Shape(*tensor.shape), tensor.values.without_marks())
    return with_positions(call, picked, tensor, axis_of(call, tensor, "dim"))


@on_tensor("torch.bucketize", signature="boundaries")
@on_tensor("numpy.digitize", signature="boundaries, right")
def bucketize(call: Call, tensor: Tensor) -> Value:
    edges = call.value("boundaries")
    count = edges.length if type(edges) is Sequence else None
    count = edges.size(-1) if type(edges) is Tensor else count
    made = positions(call, tensor, Shape(*tensor.shape), count and count + 1)
    return made.updated(dtype=None) if call.given("out_int32") else made
