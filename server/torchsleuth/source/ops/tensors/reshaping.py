"""Reshaping operations, which keep the elements and their order."""

from __future__ import annotations

from torchsleuth.source.calls import Call
from torchsleuth.source.ops.common.arguments import (
    axes_of,
    axis_of,
    dim_name,
    items_of,
    resolve_axis,
    shape_of,
    spread_argument,
)
from torchsleuth.source.ops.common.layout import blocks_view, rearranged
from torchsleuth.source.ops.common.registering import (
    in_numpy,
    in_torch,
    is_in_place,
    on_tensor,
    plain_layer,
)
from torchsleuth.source.ops.common.results import alike, view
from torchsleuth.source.ops.common.sizes import (
    INVALID,
    Dims,
    Squeezed,
    divides,
    on_some_steps,
    product,
    require,
    spliced,
    trailing,
)
from torchsleuth.source.values import (
    ANY_SHAPE,
    NONE,
    ONE,
    DType,
    Number,
    Shape,
    Tensor,
    Text,
    Unknown,
    Value,
    equal,
    exact_quotient,
    unknown_size,
)

_KIND = "reshape-size-mismatch"


def resolved(call: Call, old: Dims | None, wanted: Dims, name: str) -> Dims:
    """Resolves a -1 among the wanted sizes, and reports sizes that do not match `old`."""
    free = [position for position, size in enumerate(wanted) if size.constant == -1]
    inferred = unknown_size(origins=(call.origin,))
    if len(free) > 1:
        call.conflict(INVALID, "only one size can be -1", name)
    elif old is not None:
        have, need = list(old), []
        for size in wanted:
            twin = next((other for other in have if size.symbols and other.same(size)), None)
            if twin is not None:
                have.remove(twin)
            elif size.constant != -1:
                need.append(size)
        total, part = product(have), product(need)
        if not free:
            require(call, _KIND, total, part, "input", name)
        elif (quotient := exact_quotient(total, part)) is not None:
            inferred = quotient.with_origins((call.origin,))
        elif require(call, _KIND, total, part, "input", name, holds=divides, variant="inferred"):
            inferred = (total // part).with_origins((call.origin,))
    return tuple(inferred if position in free else size for position, size in enumerate(wanted))


def _reshaped(call: Call, tensor: Tensor, shape: Shape, *, must_share: bool = False) -> Tensor:
    if must_share and not shape.open and blocks_view(tensor, shape.dims):
        call.conflict("noncontiguous-view", "the tensor is not contiguous", "input", found=tensor)
    may_share = tensor.library == "numpy" and call.name != "ndarray.flatten"
    if must_share or may_share or (tensor.contiguous and tensor.library == "torch"):
        return view(call, tensor, shape, tensor.contiguous or None)
    return alike(call, tensor, shape).updated(contiguous=blocks_view(tensor, shape.dims) or None)


def _to_sizes(call: Call, tensor: Tensor, wanted: Shape, name: str) -> Tensor:
    if not wanted.open:
        old = None if tensor.shape.open else tensor.shape.dims
        wanted = Shape(resolved(call, old, wanted.dims, name))
    return _reshaped(call, tensor, wanted, must_share=call.name.startswith("Tensor.view"))


@on_tensor("Tensor.view", signature="*shape")
@on_tensor("torch.reshape", "Tensor.reshape", signature="*shape")
@on_tensor(*in_numpy("reshape"), signature="*shape, newshape, order")
def reshape(call: Call, tensor: Tensor) -> Value:
    wanted = spread_argument(call, "shape", "size", "newshape")
    items = items_of(wanted) or ()
    if call.name == "numpy.reshape" and len(items) == 2 and type(items[1]) is Text:
        wanted = items[0]  # The second item is the `order` argument.
    is_arrays_view = tensor.presumed and "shape" not in call.operands and len(call.operands) == 1
    if type(wanted) is DType or "dtype" in call.operands or is_arrays_view:
        return Unknown()
    shape = shape_of(wanted)
    if tensor.library == "numpy" or tensor.presumed:
        # NumPy treats any negative size as -1.
        dims = tuple(Number(-1, size.origins) if size.high < 0 else size for size in shape.dims)
        shape = Shape(dims, shape.open)
    return _to_sizes(call, tensor, shape, "shape")


@on_tensor("Tensor.view_as", signature="other")
@on_tensor("Tensor.reshape_as", signature="other")
def reshape_as(call: Call, tensor: Tensor) -> Value:
    other = call.tensor("other")
    return _to_sizes(call, tensor, Shape(*other.shape) if other else ANY_SHAPE, "other")


@on_tensor(*in_torch("flatten"), "torch.nn.Flatten.forward", signature="start_dim, end_dim")
def flatten(call: Call, tensor: Tensor) -> Value:
    default = 1 if call.layer else 0
    if tensor.shape.open and call.integer("end_dim", -1) == -1:
        start = call.integer("start_dim", default)
        if start is not None and start >= 0:
            kept = tuple(map(tensor.size, range(start)))
            return _reshaped(call, tensor, Shape((*kept, unknown_size())))
    first, last = axis_of(call, tensor, "start_dim", default), axis_of(call, tensor, "end_dim", -1)
    if first is not None and last is not None and first > last:
        message = "`start_dim` comes after `end_dim`"
        call.conflict(
            INVALID, message, "start_dim", "input", found=call.number("start_dim", default)
        )
    if first is None or last is None or first > last:
        return _reshaped(call, tensor, ANY_SHAPE)
    dims = trailing(tensor, -first)
    after = dims[len(dims) + last + 1 :]
    merged = product(dims[first : len(dims) + last + 1])
    merged = merged if first == last else merged.with_origins((call.origin,))
    return _reshaped(call, tensor, Shape((*dims[:first], merged, *after), tensor.shape.open))


@on_tensor(*in_torch("ravel"))
@on_tensor(*in_numpy("ravel"), signature="order")
@on_tensor("ndarray.flatten", signature="order")
def ravel(call: Call, tensor: Tensor) -> Value:
    return _reshaped(call, tensor, Shape((tensor.shape.numel or unknown_size(),)))


@on_tensor(*in_torch("unflatten"), "torch.nn.Unflatten.forward", signature="dim, sizes")
def unflatten(call: Call, tensor: Tensor) -> Value:
    name = "unflattened_size" if call.layer else "sizes"
    axis, wanted = axis_of(call, tensor, "dim"), shape_of(call.value(name))
    if axis is None or wanted.open:
        return view(call, tensor, ANY_SHAPE)
    sizes = resolved(call, (tensor.size(axis),), wanted.dims, name)
    return view(call, tensor, spliced(tensor, axis, *sizes), tensor.contiguous or None)


plain_layer("Flatten", "start_dim, end_dim")
plain_layer("Unflatten", "dim, unflattened_size")


def regrouped(call: Call, tensor: Tensor, shape: Shape, contiguous: bool | None) -> Tensor:
    """A view, or for `squeeze_` and its like the same object under the new shape."""
    if is_in_place(call):
        return call.update(tensor, tensor.updated(shape=shape, contiguous=contiguous))
    return view(call, tensor, shape, contiguous)


@on_tensor(*in_torch("unsqueeze"), signature="dim")
@on_tensor("Tensor.unsqueeze_", signature="dim")
@on_tensor("numpy.expand_dims", signature="axis")
def unsqueeze(call: Call, tensor: Tensor) -> Value:
    name = dim_name(call)
    axis = resolve_axis(call, tensor.shape, call.number(name), name, extra=1)
    if axis is None:
        # A new first dimension leaves the last ones as they were.
        kept = tensor.shape if tensor.shape.open and call.integer(name) == 0 else ANY_SHAPE
        return regrouped(call, tensor, kept, tensor.contiguous or None)
    dims = trailing(tensor, -axis - 1)
    at = len(dims) + axis + 1
    sources = [*range(at), None, *range(at, len(dims))]
    one = Number(1, (call.origin,))
    return _with_sources(call, tensor, (*dims[:at], one, *dims[at:]), sources)


def _with_sources(call: Call, tensor: Tensor, dims: Dims, sources: list[int | None]) -> Tensor:
    if tensor.contiguous is False:
        return regrouped(call, tensor, *rearranged(call, tensor, dims, sources))
    return regrouped(call, tensor, Shape(dims, tensor.shape.open), tensor.contiguous)


@on_tensor(*in_torch("squeeze"), signature="dim")
@on_tensor("Tensor.squeeze_", signature="dim")
@on_tensor(*in_numpy("squeeze"), signature="axis")
def squeeze(call: Call, tensor: Tensor) -> Value:
    name = dim_name(call)
    if call.given(name):
        axes = axes_of(call, tensor, name, call.value(name))
    else:
        axes = None if tensor.shape.open else list(range(-len(tensor.shape.dims), 0))
    if axes is None:
        return regrouped(call, tensor, ANY_SHAPE, None)
    dims = trailing(tensor, -min(axes, default=0))
    kept: list[int | None] = []
    batch = None
    for position, size in enumerate(dims):
        is_one = position - len(dims) in axes and equal(size, ONE)
        if is_one is None:
            seen = on_some_steps(size)
            if position or tensor.shape.open or not any(case.low > 1 for case in seen):
                return regrouped(call, tensor, ANY_SHAPE, None)
            batch = next((case for case in seen if case.constant == 1), None)
        if not is_one:
            kept.append(position)
    sizes = tuple(dims[position] for position in kept if position is not None)
    if batch is not None:
        return regrouped(call, tensor, Squeezed.of(sizes, call.origin, batch), None)
    return _with_sources(call, tensor, sizes, kept)


@on_tensor("Tensor.resize_", signature="*shape")
@on_tensor("Tensor.resize_as_", signature="other")
@on_tensor("ndarray.resize", signature="*shape, refcheck")
def resize(call: Call, tensor: Tensor) -> Value:
    other = call.tensor("other") if "other" in call.operands else None
    shape = Shape(*other.shape) if other else shape_of(spread_argument(call, "shape"))
    blank = Tensor()
    made = call.update(tensor, tensor.updated(shape=shape, values=blank.values, contiguous=None))
    return NONE if tensor.library == "numpy" else made
