"""Giving a layer its parameters, and applying them."""

from __future__ import annotations

from torchsleuth.source.calls import Call
from torchsleuth.source.ops.common.arguments import device_argument, parameter
from torchsleuth.source.ops.common.dtypes import common_dtype, dtype_argument
from torchsleuth.source.ops.common.results import combined, raw
from torchsleuth.source.ops.common.sizes import INVALID, require
from torchsleuth.source.values import (
    LEAF_GRAD,
    NO_GRAD,
    Constant,
    Number,
    Shape,
    Tensor,
    Unknown,
)

MISMATCH = "layer-input-mismatch"


def add_parameter(
    call: Call, name: str, *sizes: Number, wanted: bool | None = True, is_buffer: bool = False
) -> None:
    """Adds a parameter or buffer. `wanted` is the flag that enables it, such as `bias`."""
    if not wanted:
        call.set_attribute(name, Unknown() if wanted is None else Constant(None, (call.origin,)))
        return
    negative = next((size for size in sizes if size.high < 0), None)
    if negative is not None and name == "weight":
        call.conflict(INVALID, f"a size is {negative}", found=negative)
    # Unknown keywords could hold a dtype or a device, though they seldom do.
    tensor = Tensor(
        Shape(sizes),
        dtype_argument(call, "float32"),
        device_argument(call),
        grad=NO_GRAD if is_buffer else LEAF_GRAD,
        contiguous=True,
        origins=(call.origin,),
        role="buffer" if is_buffer else "parameter",
    )
    call.set_attribute(name, tensor)


def require_bias(call: Call, outputs: Number) -> None:
    bias = parameter(call, "bias")
    if bias.rank == 1 and bias.size(0).constant != 1:
        message = "the bias has {} elements, but there are {} outputs"
        require(call, INVALID, bias.size(0), outputs, "bias", "weight", dim=-1, message=message)


def weighted(call: Call, tensor: Tensor, weight: Tensor, shape: Shape) -> Tensor:
    """The raw output of a layer that multiplies its input by `weight` and adds a bias."""
    dtype = common_dtype(call, ("input", "weight"), tensor, weight)
    operands = {"input": tensor, "weight": weight}
    bias = parameter(call, "bias")
    if not bias.presumed:
        operands["bias"] = bias
    made = combined(call, operands, shape, dtype, activation=raw(call))
    made.presumed = False
    if not call.autocast:
        # A non-contiguous input of more than two dimensions is copied, and only the copy is saved.
        is_computed = tensor.contiguous is None and tensor.view is None and tensor.grad.requires
        if weight.grad.requires and (tensor.contiguous or tensor.rank == 2 or is_computed):
            call.save(tensor)
        if tensor.grad.requires:
            call.save(weight)
    return made
