"""Reordering, repeating and mirroring dimensions."""

from __future__ import annotations

from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.arguments import (
    axes_of,
    axis_of,
    dim_name,
    items_of,
    shape_of,
    size_of,
    spread_argument,
)
from torchsleuth.source.ops.common.layout import rearranged
from torchsleuth.source.ops.common.ranges import in_part
from torchsleuth.source.ops.common.registering import in_numpy, in_torch, is_in_place, on_tensor
from torchsleuth.source.ops.common.results import alike, result, view
from torchsleuth.source.ops.common.sizes import (
    INVALID,
    blurred,
    broadcast,
    fits_into,
    product,
    require,
    require_fit,
    require_rank,
    spliced,
    trailing,
)
from torchsleuth.source.ops.tensors.reshaping import regrouped
from torchsleuth.source.values import (
    ANY_SHAPE,
    ONE,
    SCALAR,
    ZERO,
    Number,
    Range,
    Sequence,
    Shape,
    Tensor,
    Unknown,
    Value,
    at_most,
    maximum,
    minimum,
    unknown_size,
    unwrapped,
)

_KIND = "dimension-out-of-range"


def _reordered(call: Call, tensor: Tensor, order: list[int], *, is_whole: bool = False) -> Tensor:
    """A view whose last dimensions are those at the negative axes `order`."""
    dims = trailing(tensor, len(order))
    sources = [*range(len(dims) - len(order)), *(len(dims) + axis for axis in order)]
    shape, contiguous = rearranged(call, tensor, tuple(dims[at] for at in sources), sources)
    made = regrouped(
        call, tensor, Shape(shape.dims) if is_whole and shape.open else shape, contiguous
    )
    meaning = tensor.activation
    if meaning is None or meaning.dim not in order or is_in_place(call):
        return made
    return made.updated(activation=meaning._replace(dim=order.index(meaning.dim) - len(order)))


@on_tensor(*in_torch("transpose", "swapaxes", "swapdims"), signature="dim0, dim1, *others")
@on_tensor("Tensor.transpose_", signature="dim0, dim1")
@on_tensor(*in_numpy("swapaxes"), signature="dim0, dim1")
def transpose(call: Call, tensor: Tensor) -> Value:
    if tensor.presumed and (items_of(call.value("others")) or not call.given("dim1")):
        return Unknown()
    if items_of(call.value("others")):
        call.conflict(INVALID, "it swaps two dimensions, but is given more", "others")
    first, second = axis_of(call, tensor, "dim0"), axis_of(call, tensor, "dim1")
    if first is None or second is None or tensor.rank == 0:
        return regrouped(call, tensor, blurred(tensor.shape), None)
    if tensor.presumed and tensor.rank == 2 and (first, second) == (-2, -1):
        # The value may be a NumPy array, whose `transpose(0, 1)` changes nothing.
        return regrouped(call, tensor, blurred(tensor.shape), None)
    swap = {first: second, second: first}
    return _reordered(call, tensor, [swap.get(axis, axis) for axis in range(min(swap), 0)])


@on_tensor(*in_torch("permute"), signature="*dims")
@on_tensor(*in_numpy("transpose"), signature="*dims, axes")
def permute(call: Call, tensor: Tensor) -> Value:
    given = spread_argument(call, "dims", "axes")
    items = items_of(given)
    if items == ():
        return reversed_dimensions(call, tensor)
    if items is None:
        return view(call, tensor, blurred(tensor.shape))
    known = len(tensor.shape.dims)
    if not require_rank(call, _KIND, "input", tensor, len(items)) or known > len(items):
        return view(call, tensor, ANY_SHAPE)
    whole = tensor.updated(shape=Shape(trailing(tensor, len(items))))
    order = axes_of(call, whole, "dims", given)
    if order is None:
        return view(call, tensor, blurred(whole.shape))
    return _reordered(call, tensor, order, is_whole=True)


@on_tensor(*in_torch("t"))
@on_tensor("Tensor.t_")
@on_tensor("Tensor.T", "ndarray.T", attribute=True)
def reversed_dimensions(call: Call, tensor: Tensor) -> Value:
    if call.name.endswith(".t") and not require_rank(call, _KIND, "input", tensor, 0, 1, 2):
        return view(call, tensor, ANY_SHAPE)
    if tensor.shape.open:
        return (
            Unknown()
            if tensor.presumed and call.name == "Tensor.T"
            else view(call, tensor, ANY_SHAPE)
        )
    return _reordered(call, tensor, [-1 - axis for axis in range(len(tensor.shape.dims))])


@on_tensor("Tensor.mT", "Tensor.mH", attribute=True)
def matrix_transpose(call: Call, tensor: Tensor) -> Value:
    return Unknown() if tensor.rank in (0, 1) else _reordered(call, tensor, [-1, -2])


@on_tensor(*in_torch("movedim", "moveaxis"), signature="source, destination")
@on_tensor("numpy.moveaxis", signature="source, destination")
def move_dimension(call: Call, tensor: Tensor) -> Value:
    sources, places = (
        axes_of(call, tensor, name, call.value(name)) for name in ("source", "destination")
    )
    if not sources or not places or len(sources) != len(places) or tensor.rank == 0:
        return view(call, tensor, blurred(tensor.shape))
    axes, moved = range(min(*sources, *places), 0), dict(zip(places, sources, strict=True))
    others = iter([axis for axis in axes if axis not in sources])
    return _reordered(call, tensor, [moved.get(axis) or next(others) for axis in axes])


def _expanded(call: Call, tensor: Tensor, wanted: Shape, name: str) -> Tensor:
    old = trailing(tensor, len(wanted.dims))
    count = len(wanted.dims)
    if any(size.constant == -1 for size in wanted.dims[: max(count - len(old), 0)]):
        call.conflict(INVALID, "a new dimension cannot have size -1", name, "input")
    dims = tuple(
        (old[axis] if -axis <= len(old) else unknown_size()) if size.constant == -1 else size
        for axis, size in enumerate(wanted.dims, -count)
    )
    shape = Shape(dims, wanted.open)
    return view(
        call, tensor, shape if require_fit(call, tensor.shape, shape, "input", name) else ANY_SHAPE
    )


@on_tensor("Tensor.expand", signature="*sizes")
@on_tensor(*in_torch("broadcast_to"), signature="*sizes")
@on_tensor("numpy.broadcast_to", signature="*sizes")
def expand(call: Call, tensor: Tensor) -> Value:
    return _expanded(call, tensor, shape_of(spread_argument(call, "sizes", "size")), "sizes")


@on_tensor("Tensor.expand_as", signature="other")
def expand_as(call: Call, tensor: Tensor) -> Value:
    other = call.tensor("other")
    return _expanded(call, tensor, other.shape if other else ANY_SHAPE, "other")


@operation("torch.broadcast_tensors", signature="*tensors")
def expand_together(call: Call) -> Value:
    items = items_of(call.value("tensors")) or ()
    tensors = [item for item in items if type(item) is Tensor]
    if not tensors or len(tensors) < len(items):
        return Unknown()
    shape = SCALAR
    for position, tensor in enumerate(tensors):
        shape = broadcast(call, shape, tensor.shape, "tensors[0]", f"tensors[{position}]")
    # A tensor that already has the shape is returned as it is, so a result may be a leaf.
    views = (view(call, tensor, Shape(*shape)) for tensor in tensors)
    return Sequence.of(one.updated(grad=one.grad._replace(leaf=None)) for one in views)


@operation("torch.broadcast_shapes", signature="*shapes")
def common_shape(call: Call) -> Value:
    items, shape = items_of(call.value("shapes")), SCALAR
    for position, item in enumerate(items or ()):
        shape = broadcast(call, shape, shape_of(item), "shapes[0]", f"shapes[{position}]")
    return Unknown() if items is None or shape.open else Sequence.of(shape.dims, "size")


@on_tensor("torch.atleast_1d", "torch.atleast_2d", signature="other")
@on_tensor("numpy.atleast_1d", "numpy.atleast_2d")
def at_least(call: Call, tensor: Tensor) -> Value:
    if call.given("other") or tensor.rank is None:
        return Unknown()
    missing = int(call.name[-2]) - tensor.rank
    shape = Shape((ONE,) * missing + tensor.shape.dims)
    return view(call, tensor, shape, tensor.contiguous or None) if missing > 0 else tensor


@on_tensor(*in_torch("rot90"), signature="k, dims")
def rotate(call: Call, tensor: Tensor) -> Value:
    turns, dims = call.integer("k", 1), list(tensor.shape.dims)
    axes = axes_of(call, tensor, "dims", call.value("dims") or Sequence.of((Number(0), ONE)))
    if turns is None or axes is None or len(axes) != 2 or not tensor.rank:
        return alike(call, tensor, blurred(tensor.shape))
    if turns % 2:
        dims[axes[0]], dims[axes[1]] = dims[axes[1]], dims[axes[0]]
    return alike(call, tensor, Shape(tuple(dims)))


@on_tensor(*in_torch("as_strided"), signature="size, stride, storage_offset")
def strided(call: Call, tensor: Tensor) -> Value:
    return view(call, tensor, shape_of(call.value("size")), values=Range())


@on_tensor("Tensor.repeat", signature="*sizes")
@on_tensor(*in_torch("tile"), signature="*sizes")
@on_tensor("numpy.tile", signature="*sizes, reps")
def tile(call: Call, tensor: Tensor) -> Value:
    is_repeat = call.name == "Tensor.repeat"
    times = shape_of(spread_argument(call, "sizes", "reps", "repeats"))
    if is_repeat and tensor.presumed and (len(times.dims) < 3 or "axis" in call.operands):
        return Unknown()
    old = trailing(tensor, len(times.dims))
    if is_repeat and not times.open and len(old) > len(times.dims):
        require_rank(call, _KIND, "input", tensor, *range(len(times.dims) + 1))
        times = ANY_SHAPE
    if not times.open and (negative := next((n for n in times.dims if n.high < 0), None)):
        call.conflict(INVALID, f"it cannot repeat {negative} times", "sizes", found=negative)
        times = ANY_SHAPE
    if times.open:
        return alike(call, tensor, ANY_SHAPE)
    count = max(len(old), len(times.dims))
    pairs = zip(*((ONE,) * (count - len(dims)) + dims for dims in (old, times.dims)), strict=True)
    shape = Shape(tuple(map(product, pairs)), tensor.shape.open and not is_repeat)
    return alike(call, tensor, shape).updated(contiguous=True)


@on_tensor(*in_torch("repeat_interleave"), signature="repeats, dim")
@on_tensor(*in_numpy("repeat"), signature="repeats, axis")
def repeat_each(call: Call, tensor: Tensor) -> Value:
    name, times = dim_name(call), unwrapped(call.value("repeats"))
    if times is None and tensor.rank == 1 and call.name == "torch.repeat_interleave":
        size = sum(tensor.elements or (unknown_size(),), ZERO)
        return result(call, (tensor,), Shape((size,)), tensor.dtype, Range(0))
    if times is None or tensor.rank == 0:
        return Unknown()
    axis = axis_of(call, tensor, name) if call.given(name) else None
    old = tensor.shape.numel if not call.given(name) else axis and tensor.size(axis)
    is_counted = type(times) is Number and isinstance(old, Number)
    size = size_of(old) * size_of(times) if is_counted and old else unknown_size()
    if type(times) is Tensor and times.rank == 1 and isinstance(old, Number):
        names, message = ("repeats", "input"), "there are {} repeats for {} elements"
        require(call, INVALID, times.size(0), old, *names, holds=fits_into, message=message)
    if type(times) is Tensor and len(counts := times.elements or ()) > 1:
        size = sum(counts[1:], counts[0])
    shape = spliced(tensor, axis, size) if call.given(name) else Shape((size,))
    return alike(
        call, tensor, shape, tensor.values if is_counted else tensor.values.without_marks()
    )


@on_tensor(*in_torch("flip"), signature="*dims")
@on_tensor(*in_torch("roll"), signature="shifts, dims")
@on_tensor(*in_torch("fliplr", "flipud"))
@on_tensor("numpy.flip", "numpy.fliplr", "numpy.flipud", signature="axis")
@on_tensor("numpy.roll", signature="shift, axis")
def mirror(call: Call, tensor: Tensor) -> Value:
    axes = axes_of(call, tensor, "dims", spread_argument(call, "dims"))
    if axes and (shifts := items_of(call.value("shifts"))) and len(shifts) != len(axes):
        message = f"there are {len(shifts)} shifts for {len(axes)} dimensions"
        call.conflict(INVALID, message, "shifts", "dims")
    made = view if call.name.startswith("numpy.flip") else alike
    return made(call, tensor, Shape(*tensor.shape))


@on_tensor("Tensor.unfold", signature="dimension, size, step")
def windows(call: Call, tensor: Tensor) -> Value:
    axis = axis_of(call, tensor, "dimension")
    if axis is None or tensor.rank == 0:
        return view(call, tensor, ANY_SHAPE)
    size, step = size_of(call.value("size")), size_of(call.value("step"))
    message = "a window of {} does not fit into {}"
    require(
        call,
        INVALID,
        size,
        tensor.size(axis),
        "size",
        "input",
        holds=at_most,
        dim=axis,
        message=message,
    )
    count = (tensor.size(axis) - size) // step + 1
    rest = spliced(tensor, axis, count if count.high > 0 else unknown_size())
    return view(call, tensor, Shape((*rest.dims, size), rest.open))


@on_tensor(*in_torch("diag"), signature="diagonal")
@on_tensor("numpy.diag", signature="diagonal, *, k")
def diagonal(call: Call, tensor: Tensor) -> Value:
    offset = call.integer("k" if "k" in call.operands else "diagonal", 0)
    if not require_rank(call, _KIND, "input", tensor, 1, 2) or offset is None or not tensor.rank:
        return alike(call, tensor, ANY_SHAPE, Range())
    if tensor.rank == 2:
        size = minimum(tensor.size(0) + min(offset, 0), tensor.size(1) - max(offset, 0))
        return alike(call, tensor, Shape((maximum(size, ZERO),)), in_part(tensor.values))
    size = tensor.size(0) + abs(offset)
    return alike(call, tensor, Shape((size, size)), tensor.values.union(Range(0, 0)))


@operation("torch.meshgrid", signature="*tensors")
@operation("numpy.meshgrid", signature="*tensors, indexing")
def meshgrid(call: Call) -> Value:
    items = items_of(spread_argument(call, "tensors")) or ()
    tensors = [item for item in items if type(item) is Tensor and item.rank == 1]
    indexing = call.text("indexing", "xy" if call.name.startswith("numpy") else "ij")
    if len(tensors) < max(len(items), 1) or indexing is None or "sparse" in call.operands:
        return Unknown()
    dims = [tensor.size(0) for tensor in tensors]
    if indexing == "xy" and len(dims) > 1:
        dims[:2] = dims[1], dims[0]
    return Sequence.of(alike(call, tensor, Shape(tuple(dims))) for tensor in tensors)
