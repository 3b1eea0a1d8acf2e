"""Building results: new tensors, views and in-place changes, with their devices and graphs."""

from __future__ import annotations

from typing import Literal

from torchsleuth.source.arrays import is_numpy_name
from torchsleuth.source.calls import Call
from torchsleuth.source.ops.common.arguments import device_argument, host
from torchsleuth.source.ops.common.dtypes import is_whole
from torchsleuth.source.ops.common.sizes import INVALID, blurred
from torchsleuth.source.values import (
    ANY_GRAD,
    ANY_RANGE,
    LEAF_GRAD,
    NO_GRAD,
    Activation,
    Device,
    DType,
    Range,
    Shape,
    Tensor,
    Value,
    describe_size,
)

LibraryName = Literal["torch", "numpy"]

# Arrays, data frames and modules lack these methods, so a value that has one is a tensor.
_TORCH_ONLY = frozenset(
    f"Tensor.{name}"
    for name in ("unsqueeze", "permute", "contiguous", "detach", "masked_fill", "long", "softmax")
)


def library_of(call: Call) -> LibraryName:
    return "numpy" if is_numpy_name(call.name) else "torch"


def stays_presumed(call: Call, tensor: Tensor) -> bool:
    """Whether the result could still be something other than a tensor of its library."""
    return tensor.presumed and not call.name.startswith("torch") and call.name not in _TORCH_ONLY


def created(
    call: Call,
    shape: Shape,
    dtype: DType | None,
    values: Range = ANY_RANGE,
    like: Tensor | None = None,
) -> Tensor:
    """A tensor with no history. It is on the device of `like`, unless the call names one."""
    library = library_of(call)
    negative = next((size for size in shape.dims if size.high < 0), None)
    if negative is not None:
        call.conflict(INVALID, f"a size is {describe_size(negative)}", found=negative)
        shape = blurred(shape)
    if library == "numpy":
        grad, device = NO_GRAD, host(call)
        return Tensor(shape, dtype, device, values, grad, origins=(call.origin,), library=library)
    requires = call.flag("requires_grad", False)
    grad = ANY_GRAD if requires is None else LEAF_GRAD if requires else NO_GRAD
    # An optimizer will change the values of a tensor that requires grad.
    values = values if requires is False else ANY_RANGE
    return Tensor(
        shape, dtype, device_argument(call, like), values, grad, None, True, (call.origin,)
    )


def result(
    call: Call,
    inputs: tuple[Tensor, ...],
    shape: Shape,
    dtype: DType | None,
    values: Range = ANY_RANGE,
    *,
    activation: Activation | None = None,
    contiguous: bool | None = None,
    device: Device | None = None,
    differentiable: bool = True,
) -> Tensor:
    """A new tensor computed from `inputs`, on the device of the first unless one is given."""
    first = inputs[0]
    if first.presumed:
        first = next((tensor for tensor in inputs if not tensor.presumed), first)
    presumed = stays_presumed(call, first)
    library = "torch" if call.name.startswith("torch") else first.library
    if first.presumed and library_of(call) == "numpy":
        library = "numpy"
    if library == "numpy":
        # An unknown operand may be a tensor or a data frame, which would decide the result's type.
        presumed = any(tensor.presumed for tensor in inputs)
        grad = ANY_GRAD if presumed and library_of(call) != "numpy" else NO_GRAD
    elif differentiable and not is_whole(dtype):
        grad = call.track(*inputs)
    else:
        grad = call.cut(*inputs)
    device = device or inputs[0].device
    origins = call.origins(*inputs)
    return Tensor(
        shape, dtype, device, values, grad, activation, contiguous, origins, library, presumed
    )


def alike(call: Call, tensor: Tensor, shape: Shape, values: Range | None = None) -> Tensor:
    """A copy of the tensor's elements in another arrangement."""
    return result(
        call,
        (tensor,),
        shape,
        tensor.dtype,
        values or tensor.values,
        activation=without_dim(tensor.activation),
    )


def view(
    call: Call,
    tensor: Tensor,
    shape: Shape,
    contiguous: bool | None = None,
    values: Range | None = None,
    *,
    one_of_many: bool = False,
) -> Tensor:
    is_numpy = tensor.library == "numpy"
    return tensor.viewed(
        call.origin,
        one_of_many=one_of_many and not is_numpy,
        shape=shape,
        contiguous=contiguous,
        values=values or tensor.values,
        grad=NO_GRAD if is_numpy else call.track(tensor),
        activation=without_dim(tensor.activation),
        origins=call.origins(tensor),
        presumed=stays_presumed(call, tensor),
    )


def without_dim(activation: Activation | None) -> Activation | None:
    if activation is None or activation.dim is None:
        return activation
    return Activation(activation.kind, activation.origin)


def raw(call: Call) -> Activation:
    return Activation("raw", call.origin)


def is_raw(tensor: Tensor) -> bool:
    return tensor.activation is not None and tensor.activation.kind == "raw"


def overwritten(call: Call, before: Tensor, computed: Tensor) -> Tensor:
    """Writes `computed` into `before` in place. The shape, dtype and device stay the same."""
    is_tracked = call.grad_enabled is not False and computed.grad.requires is not False
    grad = computed.grad if is_tracked else before.grad
    if call.grad_enabled and not before.grad.requires and computed.grad.cut == call.origin:
        grad = ANY_GRAD  # Even a whole-number tensor joins the graph of the values written into it.
    after = before.updated(
        values=computed.values,
        activation=computed.activation,
        grad=grad,
        origins=computed.origins,
    )
    if before.grad.requires is not False or all(o.note != "Tensor.data" for o in before.origins):
        return call.write(before, after)
    # Autograd does not count a write through `.data`, but the tensor behind it changes.
    base = call.heap.current(before.view.base) if before.view else None
    if type(base) is Tensor:
        call.update(base, base.updated(values=ANY_RANGE, activation=None))
    return call.update(before, after)


def refilled(call: Call, before: Tensor, values: Range) -> Tensor:
    return overwritten(call, before, result(call, (before,), before.shape, before.dtype, values))


def reordered(call: Call, tensor: Value | None) -> None:
    """Forgets an array's listed elements, after it is sorted or shuffled in place."""
    if type(tensor) is Tensor and tensor.listing:
        call.update(tensor, tensor.updated(values=tensor.values.unlisted()))


def common_device(
    call: Call, operands: dict[str, Tensor], *, scalars_move: bool = False
) -> Device | None:
    """The device of all the operands. With `scalars_move`, a CPU scalar may join any device."""
    placed: tuple[str, Device] | None = None
    for name, tensor in operands.items():
        device = tensor.device
        if device is None or tensor.library == "numpy":
            continue
        if scalars_move and not tensor.shape.dims and device.kind in ("cpu", "symbolic"):
            continue
        if placed is None or placed[1].kind == "symbolic":
            placed = (name, device)
        elif placed[1].differs(device):
            report_devices(call, (placed[0], name), placed[1], device)
            return None
    if placed is not None:
        return placed[1]
    devices = [tensor.device for tensor in operands.values()]
    kinds = {device.kind if device else None for device in devices}
    return devices[0] if len(kinds) == 1 else None


def report_devices(call: Call, names: tuple[str, str], found: Device, expected: Device) -> None:
    if "meta" not in (found.kind, expected.kind):
        message = f"`{names[0]}` is on {found.kind}, but `{names[1]}` is on {expected.kind}"
        call.conflict("device-mismatch", message, *names, found=found, expected=expected)


def combined(
    call: Call,
    operands: dict[str, Tensor],
    shape: Shape,
    dtype: DType | None,
    values: Range = ANY_RANGE,
    *,
    activation: Activation | None = None,
    contiguous: bool | None = None,
    scalars_move: bool = False,
) -> Tensor:
    """Like `result`, for named operands that must share a device."""
    inputs = tuple(operands.values())
    made = result(call, inputs, shape, dtype, values, activation=activation, contiguous=contiguous)
    if len(inputs) > 1:
        made.device = common_device(call, operands, scalars_move=scalars_move)
    return made


def save_factors(call: Call, first: Tensor, second: Tensor) -> None:
    """Saves each factor of a product for the backward pass, if the other requires grad."""
    if first.grad.requires:
        call.save(second)
    if second.grad.requires:
        call.save(first)
