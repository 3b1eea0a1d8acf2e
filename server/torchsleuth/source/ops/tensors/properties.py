"""What a tensor says about itself: its sizes, dtype and device."""

from __future__ import annotations

from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.arguments import axis_of, items_of, size_of
from torchsleuth.source.ops.common.dtypes import is_float, is_whole
from torchsleuth.source.ops.common.registering import in_torch, on_tensor
from torchsleuth.source.ops.common.sizes import Squeezed, broadcast
from torchsleuth.source.values import (
    ANY_GRAD,
    Device,
    Number,
    Sequence,
    Symbol,
    Tensor,
    Unknown,
    Value,
)


def _truth(known: bool | None) -> Number:
    return Number.unknown(low=0, high=1, kind="bool") if known is None else Number(known)


@on_tensor("Tensor.shape", "ndarray.shape", attribute=True)
@on_tensor("numpy.shape")
def shape(call: Call, tensor: Tensor) -> Value:
    kind = "size" if tensor.library == "torch" else "tuple"
    if tensor.shape.open:
        return Sequence.repeating(Unknown(), size_of(rank(call, tensor)), kind)
    return Sequence.of(tensor.shape.dims, kind)


@on_tensor("Tensor.size", signature="dim")
def size(call: Call, tensor: Tensor) -> Value:
    if not call.given("dim"):
        return shape(call, tensor)
    index = call.integer("dim")
    if tensor.rank == 0 and not tensor.presumed and index is not None:
        found, message = call.number("dim"), f"there is no dimension {index}"
        call.conflict(
            "dimension-out-of-range", message, "dim", "input", found=found, expected=Number(0)
        )
        return size_of(None)
    if index is None or (not tensor.shape.open and axis_of(call, tensor, "dim") is None):
        return size_of(None)
    return tensor.size(index)


@on_tensor("Tensor.stride", signature="dim")
def strides(call: Call, tensor: Tensor) -> Value:
    if tensor.rank is None or call.given("dim"):
        return size_of(None) if call.given("dim") and not tensor.presumed else Unknown()
    return Sequence.of(size_of(None) for _ in tensor.shape.dims)


@on_tensor("Tensor.dim", "Tensor.ndimension")
@on_tensor("Tensor.ndim", "ndarray.ndim", attribute=True)
@on_tensor("numpy.ndim")
def rank(call: Call, tensor: Tensor) -> Value:
    known = len(tensor.shape.dims)
    if type(tensor.shape) is Squeezed:
        return Number.unknown(low=known - 1, high=known)
    if tensor.shape.open:
        return Number.of(Symbol(hash((tensor.identity, 1)), low=known))
    return Number(known)


@on_tensor(*in_torch("numel"), "Tensor.nelement")
@on_tensor("ndarray.size", attribute=True)
@on_tensor("numpy.size")
def element_count(call: Call, tensor: Tensor) -> Value:
    count = tensor.shape.numel or Number.of(Symbol(hash((tensor.identity, 3)), low=0))
    return count.with_origins((call.origin,))


@on_tensor("Tensor.dtype", "ndarray.dtype", attribute=True)
def dtype(call: Call, tensor: Tensor) -> Value:
    return tensor.dtype or Unknown()


@on_tensor("Tensor.device", attribute=True)
def device(call: Call, tensor: Tensor) -> Value:
    return tensor.device or Device("symbolic", tensor.identity)


@on_tensor("Tensor.is_cuda", attribute=True)
def is_cuda(call: Call, tensor: Tensor) -> Value:
    place = tensor.device
    if place is None or place.kind == "symbolic":
        return _truth(None)
    return Number(place.kind == "cuda", place.origins)


@on_tensor("Tensor.requires_grad", attribute=True)
def requires_grad(call: Call, tensor: Tensor) -> Value:
    return _truth(tensor.grad.requires)


@on_tensor("Tensor.grad", attribute=True)
def gradient(call: Call, tensor: Tensor) -> Value:
    """`.grad` may be None, so the result is only presumed to be a tensor."""
    if tensor.presumed:
        return Unknown()
    return Tensor(tensor.shape, tensor.dtype, tensor.device, grad=ANY_GRAD, presumed=True)


@on_tensor(*in_torch("is_floating_point"))
def is_floating_point(call: Call, tensor: Tensor) -> Value:
    return _truth(True if is_float(tensor.dtype) else False if is_whole(tensor.dtype) else None)


@on_tensor("Tensor.is_contiguous")
def is_contiguous(call: Call, tensor: Tensor) -> Value:
    return _truth(None if "memory_format" in call.operands else tensor.contiguous)


@on_tensor(*in_torch("equal"), signature="other")
@on_tensor(*in_torch("allclose"), signature="other")
@on_tensor("numpy.array_equal", "numpy.allclose", signature="other, **")
def compare_whole(call: Call, tensor: Tensor) -> Value:
    other = call.tensor("other")
    if other is not None and call.name.endswith("allclose"):
        broadcast(call, tensor.shape, other.shape, "input", "other")
    return _truth(None)


@operation("torch.Size", signature="sizes")
def make_size(call: Call) -> Value:
    items = items_of(call.value("sizes") or Sequence.of(()))
    return Unknown() if items is None else Sequence.of(map(size_of, items), "size")
