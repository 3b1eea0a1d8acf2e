"""Reading and writing elements by their position."""

from __future__ import annotations

from torchsleuth.source.arrays import may_be_scalar
from torchsleuth.source.calls import Call
from torchsleuth.source.ops.common.arguments import axis_of, dim_name
from torchsleuth.source.ops.common.dtypes import INDICES, common_dtype, require_dtype
from torchsleuth.source.ops.common.layout import rearranged
from torchsleuth.source.ops.common.literals import read_literal
from torchsleuth.source.ops.common.ranges import (
    Spread,
    as_elements,
    in_part,
    is_wrapped_index,
    require_indices,
)
from torchsleuth.source.ops.common.registering import in_torch, is_in_place, on_tensor
from torchsleuth.source.ops.common.results import (
    alike,
    combined,
    overwritten,
    result,
    view,
    without_dim,
)
from torchsleuth.source.ops.common.sizes import (
    INVALID,
    broadcast,
    require,
    require_fit,
    require_rank,
    spliced,
)
from torchsleuth.source.ops.tensors.choosing import MASKS, chosen_values, finish
from torchsleuth.source.ops.tensors.searching import matches
from torchsleuth.source.ops.tensors.subscripts import picked_size, select
from torchsleuth.source.values import (
    ANY_RANGE,
    ANY_SHAPE,
    NONE,
    ZERO,
    Number,
    Shape,
    Tensor,
    Text,
    Unknown,
    Value,
    at_most,
)

_KIND = "index-out-of-range"


@on_tensor("operator.getitem", signature="index")
def get_item(call: Call, tensor: Tensor) -> Value:
    index = call.value("index")
    if type(index) is Text or (tensor.presumed and not tensor.shape.dims):
        return Unknown()
    selection = select(call, tensor, index)
    is_element = tensor.library == "numpy" and selection.shape.rank == 0
    if not selection.is_view or is_element:
        made = alike(call, tensor, selection.shape, selection.values)
        call.save(*(part for part in selection.tensors if part.rank))
        return _any_element(made)
    shape, contiguous = selection.shape, None
    if selection.sources is not None and not tensor.shape.open:
        shape, contiguous = rearranged(call, tensor, shape.dims, selection.sources)
    return _any_element(view(call, tensor, shape, contiguous, selection.values))


def _any_element(picked: Tensor) -> Tensor:
    """Makes an element of an array of unknown dtype vague: it may be a string, list or array."""
    if picked.dtype is None and may_be_scalar(picked):
        return picked.updated(shape=ANY_SHAPE, presumed=True)
    return picked


@on_tensor("operator.setitem", signature="index, value")
def set_item(call: Call, tensor: Tensor) -> Value:
    selection = select(call, tensor, call.value("index"))
    given = call.value("value")
    source = call.tensor("value")
    shape, _, added = read_literal(call, source or given)
    dims = shape.dims
    while dims and dims[0].constant == 1:
        dims = dims[1:]
    may_hold_objects = tensor.library == "numpy" and tensor.dtype is None
    if not (tensor.presumed or selection.shape.open or may_hold_objects):
        # A leading size that is not known may be 1, which assignment drops.
        extra = max(len(dims) - len(selection.shape.dims), 0)
        dims = dims if any(size.low > 1 for size in dims[:extra]) else dims[extra:]
        require_fit(call, Shape(dims), selection.shape, "value", "input")
    is_put = selection.is_view is False and tensor.library == "torch"
    if is_put and source is not None and source.library == "torch" and dims:
        common_dtype(call, ("value", "input"), source, tensor)
    # Writing each row up to its own length keeps the padding values. Any other write may overwrite
    # them.
    kept = tensor.values if selection.is_ragged else tensor.values.without_marks()
    values = as_elements(kept.union(added), tensor.dtype)
    inputs = (tensor,) if source is None else (tensor, source)
    overwritten(call, tensor, result(call, inputs, tensor.shape, tensor.dtype, values))
    return NONE


@on_tensor(*in_torch("index_put"), "Tensor.index_put_", signature="index, value, accumulate")
def put_items(call: Call, tensor: Tensor) -> Value:
    source = call.tensor("value") or call.tensor("values") or Tensor(presumed=True)
    return finish(call, tensor, result(call, (tensor, source), Shape(*tensor.shape), tensor.dtype))


def _index(call: Call, tensor: Tensor, axis: int | None) -> Tensor:
    """The `index` operand, checked against the dimension that it points into."""
    index = call.tensor("index") or Tensor(presumed=True)
    is_whole = require_dtype(call, "index", index, INDICES, "int64")
    if is_whole and axis is not None and tensor.rank != 0:
        if tensor.size(axis).constant == 0 and (index.shape.numel or ZERO).low > 0:
            message = "the dimension is empty"
            call.conflict(
                _KIND, message, "index", "input", found=ZERO, expected=tensor.size(axis), dim=axis
            )
            return index
        require_indices(call, index.values, tensor.size(axis), dim=axis)
    return index


def _picked(call: Call, tensor: Tensor, index: Tensor, shape: Shape) -> Tensor:
    keeps_marks = type(index.values) is Spread and type(tensor.values) is Spread
    values = tensor.values if keeps_marks else tensor.values.without_marks()
    operands = {"input": tensor, "index": index.updated(grad=call.cut())}
    meaning = without_dim(tensor.activation)
    made = combined(call, operands, shape, tensor.dtype, values, activation=meaning)
    call.save(index)
    return made


@on_tensor(*in_torch("index_select"), signature="dim, index")
def index_select(call: Call, tensor: Tensor) -> Value:
    axis = axis_of(call, tensor, "dim")
    index = _index(call, tensor, axis)
    require_rank(call, INVALID, "index", index, 0, 1)
    return _picked(call, tensor, index, Shape(*spliced(tensor, axis, picked_size(index))))


def _require_aligned(call: Call, tensor: Tensor, index: Tensor, axis: int | None) -> None:
    """`gather` and `scatter` need an index of the tensor's rank that stays inside it."""
    if not tensor.rank or not index.rank:
        return
    if tensor.rank != index.rank:
        found, expected = Number(index.rank), Number(tensor.rank)
        message = f"the index has {found} dimensions, and the tensor {expected}"
        call.conflict(
            _KIND, message, "index", "input", found=found, expected=expected, variant="rank"
        )
        return
    for other in range(-tensor.rank, 0):
        if axis is not None and other != axis:
            sizes = index.size(other), tensor.size(other)
            require(call, _KIND, *sizes, "index", "input", holds=at_most, variant="size", dim=other)


@on_tensor(*in_torch("gather"), signature="dim, index")
def gather(call: Call, tensor: Tensor) -> Value:
    if tensor.presumed and call.name == "Tensor.gather" and not call.given("index"):
        return Unknown()
    axis = axis_of(call, tensor, "dim")
    index = _index(call, tensor, axis)
    _require_aligned(call, tensor, index, axis)
    return _picked(call, tensor, index, Shape(*index.shape))


@on_tensor(*in_torch("scatter"), signature="dim, index, src")
@on_tensor("Tensor.scatter_", signature="dim, index, src")
@on_tensor(*in_torch("scatter_add"), signature="dim, index, src")
@on_tensor("Tensor.scatter_add_", signature="dim, index, src")
@on_tensor(
    *in_torch("scatter_reduce"), "Tensor.scatter_reduce_", signature="dim, index, src, reduce"
)
@on_tensor(*in_torch("index_add"), signature="dim, index, src")
@on_tensor("Tensor.index_add_", signature="dim, index, src")
@on_tensor(*in_torch("index_copy"), signature="dim, index, src")
@on_tensor("Tensor.index_copy_", signature="dim, index, src")
@on_tensor(*in_torch("index_fill"), signature="dim, index, src")
@on_tensor("Tensor.index_fill_", signature="dim, index, src")
def scatter(call: Call, tensor: Tensor) -> Value:
    if tensor.presumed and not call.given("index"):
        return Unknown()
    axis = axis_of(call, tensor, "dim")
    index = _index(call, tensor, None if "index_fill" in call.name else axis)
    if "scatter" in call.name:
        _require_aligned(call, tensor, index, axis)
    name = next((word for word in ("source", "value") if word in call.operands), "src")
    source = call.number(name) if type(call.value(name)) is Number else call.tensor(name)
    operands = {"input": tensor, "index": index.updated(grad=call.cut())}
    if type(source) is Tensor and source.rank != 0:
        operands[name] = source
        _require_source(call, tensor, index, axis, name)
    values = ANY_RANGE
    if "add" not in call.name and "reduce" not in call.operands:
        values = tensor.values.without_marks().union(chosen_values(call, source))
    values = as_elements(values, tensor.dtype)
    made = combined(call, operands, Shape(*tensor.shape), tensor.dtype, values)
    call.save(index)
    return finish(call, tensor, made)


def _require_source(call: Call, tensor: Tensor, index: Tensor, axis: int | None, name: str) -> None:
    """Checks the source's shape against the index.

    `scatter` reads one element for each element of the index, and `index_add` one slice.
    """
    source = call.tensor(name)
    if source is None or axis is None or not tensor.rank or source.rank != tensor.rank:
        return
    common_dtype(call, (name, "input"), source, tensor)
    for dim in range(-tensor.rank, 0):
        if "scatter" not in call.name:
            wanted = picked_size(index) if dim == axis else tensor.size(dim)
            require(
                call,
                INVALID,
                source.size(dim),
                wanted,
                name,
                "index" if dim == axis else "input",
                dim=dim,
                message="the source has size {} where {} is needed",
            )
        elif index.rank == tensor.rank:
            require(
                call,
                INVALID,
                index.size(dim),
                source.size(dim),
                "index",
                name,
                holds=at_most,
                dim=dim,
                message="the index has size {} where the source has only {}",
            )


@on_tensor(*in_torch("select"), signature="dim, index")
def select_one(call: Call, tensor: Tensor) -> Value:
    axis, index = axis_of(call, tensor, "dim"), call.number("index")
    if tensor.presumed and call.name == "Tensor.select" and index is None:
        return Unknown()
    if axis is not None and index is not None and index.constant is not None:
        names = ("index", "input")
        require(call, _KIND, index, tensor.size(axis), *names, holds=is_wrapped_index, dim=axis)
    return view(call, tensor, spliced(tensor, axis), values=in_part(tensor.values))


@on_tensor(*in_torch("masked_select"), signature="mask")
def masked_select(call: Call, tensor: Tensor) -> Value:
    mask = call.tensor("mask") or Tensor(presumed=True)
    require_dtype(call, "mask", mask, MASKS, "bool")
    shape = broadcast(call, mask.shape, tensor.shape, "mask", "input")
    both = mask if shape is mask.shape else mask.derive(shape=shape)
    return _picked(call, tensor, mask, Shape((matches(both),)))


@on_tensor(*in_torch("masked_scatter"), signature="mask, source")
@on_tensor("Tensor.masked_scatter_", signature="mask, source")
def masked_scatter(call: Call, tensor: Tensor) -> Value:
    source = call.tensor("source") or Tensor(presumed=True)
    mask = call.tensor("mask") or Tensor(presumed=True)
    shape = broadcast(call, tensor.shape, mask.shape, "input", "mask")
    values = tensor.values.union(source.values).without_marks()
    shape = tensor.shape if is_in_place(call) else Shape(*shape)
    return finish(call, tensor, result(call, (tensor, source), shape, tensor.dtype, values))


@on_tensor(*in_torch("take"), signature="index")
def take(call: Call, tensor: Tensor) -> Value:
    index, count = call.tensor("index"), tensor.shape.numel
    if index is None or (tensor.presumed and call.name == "Tensor.take"):
        return Unknown()
    if count is not None:
        require_indices(call, index.values, count, wraps=True)
    return _picked(call, tensor, index, Shape(*index.shape))


@on_tensor(*in_torch("take_along_dim"), signature="index, dim")
@on_tensor("numpy.take_along_axis", signature="index, axis")
def take_along(call: Call, tensor: Tensor) -> Value:
    index, axis = call.tensor("index"), axis_of(call, tensor, dim_name(call))
    shape = ANY_SHAPE
    if index is not None and axis is not None and tensor.rank and tensor.rank == index.rank:
        shape = broadcast(call, spliced(tensor, axis, Number(1)), index.shape, "input", "index")
    return alike(call, tensor, Shape(*shape), tensor.values.without_marks())
