"""Convolutions, plain and transposed, and the sliding windows that they share with pooling."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.arguments import (
    items_of,
    keep_defaults,
    parameter,
    per_dimension,
    require_whole,
    setting,
    shape_of,
    size_of,
)
from torchsleuth.source.ops.common.registering import on_tensor, plain_layer, with_layers
from torchsleuth.source.ops.common.results import alike
from torchsleuth.source.ops.common.sizes import (
    INVALID,
    Dims,
    product,
    require,
    require_multiple,
    require_rank,
    trailing,
    unknown_dims,
    with_trailing,
)
from torchsleuth.source.ops.layers.parameters import MISMATCH, add_parameter, require_bias, weighted
from torchsleuth.source.values import (
    ANY_RANGE,
    ANY_SHAPE,
    NONE,
    ONE,
    TRUE,
    Number,
    Sequence,
    Shape,
    Tensor,
    Text,
    Value,
    at_most,
    less,
    maximum,
    unknown_size,
)
from torchsleuth.source.values.modules import OPAQUE
from torchsleuth.source.values.record import replace


class Window(NamedTuple):
    kernel: Number
    stride: Number
    padding: Number
    dilation: Number

    @property
    def reach(self) -> Number:
        return self.kernel if self.dilation.constant == 1 else self.dilation * (self.kernel - 1) + 1


def windows(call: Call, kernel: Dims, stride: Dims | None = None) -> list[Window]:
    """Returns a `Window` for each spatial dimension. `stride` replaces the default stride of 1."""
    count = len(kernel)
    given = setting(call, "stride")
    strides = stride if given is None and stride else per_dimension(given, count, 1)
    padding = setting(call, "padding")
    is_valid = type(padding) is Text and padding.value == "valid"
    paddings = per_dimension(None if is_valid else padding, count, 0)
    dilations = per_dimension(setting(call, "dilation"), count, 1)
    return list(map(Window, kernel, strides, paddings, dilations))


def slid(call: Call, tensor: Tensor, sliding: list[Window], *, rounds_up: bool = False) -> Dims:
    """How many windows fit along each of the last dimensions."""
    counts = []
    for axis, window in enumerate(sliding, -len(sliding)):
        size = tensor.size(axis)
        padded = size if window.padding.constant == 0 else size + 2 * window.padding
        room = padded - window.reach
        if rounds_up and (room + window.stride).high > 0:
            counts.append(_rounded_up(size, room, window))
        elif require(
            call,
            MISMATCH,
            window.reach,
            padded,
            "kernel_size",
            "input",
            holds=at_most,
            variant="small",
            dim=axis,
        ):
            counts.append(room + 1 if window.stride.constant == 1 else room // window.stride + 1)
        else:
            return unknown_dims(len(sliding))
    return tuple(count.with_origins((call.origin,)) for count in counts)


def _rounded_up(size: Number, room: Number, window: Window) -> Number:
    count = (room + window.stride - 1) // window.stride + 1
    # The last window must start inside the input or its left padding.
    starts_outside = at_most(size + window.padding, (count - 1) * window.stride)
    if starts_outside is None or count.high < 1:
        return unknown_size()
    return count - 1 if starts_outside else count


def _build(count: int, is_transposed: bool, call: Call) -> Value:
    inputs, outputs = size_of(call.value("in_channels")), size_of(call.value("out_channels"))
    require_whole(call, map(call.value, ("in_channels", "out_channels", "kernel_size")))
    groups = size_of(call.number("groups", 1))
    kernel = per_dimension(call.value("kernel_size"), count)
    first, second = (inputs, outputs) if is_transposed else (outputs, inputs)
    add_parameter(
        call, "weight", first, second if groups.constant == 1 else second // groups, *kernel
    )
    add_parameter(call, "bias", outputs, wanted=call.flag("bias", True))
    call.set_attribute("groups", groups)
    for name, default in (
        ("kernel_size", 1),
        ("stride", 1),
        ("padding", 0),
        ("dilation", 1),
        ("output_padding", 0),
    ):
        value = call.value(name)
        if value is None or type(value) is Number:
            call.set_attribute(name, Sequence.of(per_dimension(value, count, default)))
        elif type(value) is Sequence:
            call.set_attribute(name, replace(value, kind="tuple"))
        elif type(value) is Text:
            call.set_attribute(name, value)
    keep_defaults(call, padding_mode="zeros")
    for name, size in (("in_channels", inputs), ("out_channels", outputs)):
        if not require_multiple(call, MISMATCH, size, groups, name, "groups"):
            break
    return NONE


def _convolve(count: int, is_transposed: bool, call: Call, tensor: Tensor) -> Value:
    if call.layer and "weight" in call.operands and call.name.endswith(".forward"):
        # The layer's second argument is `output_size`, not `weight`.
        call.operands["output_size"] = call.operands.pop("weight")
    weight = parameter(call, "weight")
    if weight.rank not in (None, count + 2):
        # Old torch releases accepted a layer whose kernel has another rank.
        if weight.rank in (0, 1, 2) or (not call.layer and tensor.rank != weight.rank):
            require_rank(call, INVALID, "weight", weight, count + 2)
        return weighted(call, tensor, weight, ANY_SHAPE)
    first, second, *kernel = trailing(weight, count + 2)[-count - 2 :]
    groups = size_of(setting(call, "groups") or ONE)
    second = second if groups.constant == 1 else second * groups
    inputs, outputs = (first, second) if is_transposed else (second, first)
    fits = require_rank(call, MISMATCH, "input", tensor, count + 1, count + 2) and require(
        call,
        MISMATCH,
        tensor.size(-count - 1),
        inputs,
        "input",
        "weight",
        variant="channels",
        dim=-count - 1,
    )
    if not fits:
        return weighted(call, tensor, weight, Shape((outputs, *unknown_dims(count)), True))
    require_bias(call, outputs)
    if not call.layer:
        require_multiple(call, INVALID, first, groups, "weight", "groups", dim=-count - 2)
    sliding = windows(call, tuple(kernel))
    if not _require_settings(call, sliding):
        return weighted(call, tensor, weight, Shape((outputs, *unknown_dims(count)), True))
    padding = setting(call, "padding")
    if is_transposed:
        sizes = _spread_out(call, tensor, sliding)
    elif type(padding) is Text and padding.value == "same":
        sizes = tuple(map(tensor.size, range(-count, 0)))
    else:
        sizes = slid(call, tensor, sliding)
    made = weighted(call, tensor, weight, with_trailing(tensor, count + 1, (outputs, *sizes)))
    return made.updated(contiguous=(tensor.contiguous and weight.contiguous) or None)


def _require_settings(call: Call, sliding: list[Window]) -> bool:
    for window in sliding:
        for name, least in (("stride", 1), ("padding", 0), ("dilation", 1)):
            if (value := getattr(window, name)).high < least:
                call.conflict(INVALID, f"`{name}` cannot be {value}", name, found=value)
                return False
    return True


def _spread_out(call: Call, tensor: Tensor, sliding: list[Window]) -> Dims:
    if call.given("output_size"):
        wanted = shape_of(call.value("output_size")).dims[-len(sliding) :]
        return wanted if len(wanted) == len(sliding) else unknown_dims(len(sliding))
    extras = per_dimension(setting(call, "output_padding"), len(sliding), 0)
    names, message = ("output_padding", "stride"), "`output_padding` is {}, but must be below {}"
    all(
        require(call, INVALID, extra, limit, *names, holds=less, message=message)
        for extra, limit in zip(
            extras, (maximum(w.stride, w.dilation) for w in sliding), strict=True
        )
    )
    return tuple(
        (
            (tensor.size(axis) - 1) * window.stride - 2 * window.padding + window.reach + extra
        ).with_origins((call.origin,))
        for axis, (window, extra) in enumerate(zip(sliding, extras, strict=True), -len(sliding))
    )


@operation(
    "torch.nn._ConvNd.__init__",
    signature="in_channels, out_channels, kernel_size, stride, padding, dilation, transposed, "
    "output_padding, groups, bias, padding_mode",
)
def build_base(call: Call) -> Value:
    kernel, is_transposed = items_of(call.value("kernel_size")), call.flag("transposed", False)
    if kernel and is_transposed is not None:
        return _build(len(kernel), is_transposed, call)
    call.set_attribute(OPAQUE, TRUE)
    return NONE


_PLAIN = "stride, padding, dilation, groups"
_SIZES = "in_channels, out_channels, kernel_size"
for _count in (1, 2, 3):
    _layer, _transposed = f"Conv{_count}d", f"ConvTranspose{_count}d"
    operation(f"torch.nn.{_layer}.__init__", signature=f"{_SIZES}, {_PLAIN}, bias, padding_mode")(
        partial(_build, _count, False)
    )
    operation(
        f"torch.nn.{_transposed}.__init__",
        signature=f"{_SIZES}, stride, padding, output_padding, groups, bias, dilation",
    )(partial(_build, _count, True))
    operation(
        f"torch.nn.Lazy{_layer}.__init__", signature=f"out_channels, kernel_size, {_PLAIN}, bias"
    )(partial(_build, _count, False))
    _aliases = (f"torch.conv{_count}d", f"torch.nn.{_layer}._conv_forward")
    on_tensor(
        *with_layers(f"conv{_count}d", _layer, f"Lazy{_layer}"),
        *_aliases,
        signature=f"weight, bias, {_PLAIN}",
    )(partial(_convolve, _count, False))
    on_tensor(
        *with_layers(f"conv_transpose{_count}d", _transposed),
        f"torch.conv_transpose{_count}d",
        signature="weight, bias, stride, padding, output_padding, groups, dilation",
    )(partial(_convolve, _count, True))


@on_tensor(*with_layers("unfold", "Unfold"), signature="kernel_size, dilation, padding, stride")
def patches(call: Call, tensor: Tensor) -> Value:
    if not require_rank(call, MISMATCH, "input", tensor, 3, 4):
        return alike(call, tensor, ANY_SHAPE, ANY_RANGE)
    kernel = per_dimension(call.value("kernel_size"), 2)
    sizes = tensor.size(-3) * product(kernel), product(slid(call, tensor, windows(call, kernel)))
    return alike(call, tensor, with_trailing(tensor, 3, sizes), ANY_RANGE)


@on_tensor(
    *with_layers("fold", "Fold"), signature="output_size, kernel_size, dilation, padding, stride"
)
def from_patches(call: Call, tensor: Tensor) -> Value:
    if not require_rank(call, MISMATCH, "input", tensor, 2, 3):
        return alike(call, tensor, ANY_SHAPE, ANY_RANGE)
    kernel, sizes = (per_dimension(call.value(name), 2) for name in ("kernel_size", "output_size"))
    count = product(slid(call, tensor.updated(shape=Shape(sizes)), windows(call, kernel)))
    message = "there are {} patches, but the output has room for {}"
    require(call, INVALID, tensor.size(-1), count, "input", "output_size", dim=-1, message=message)
    require_multiple(
        call, INVALID, tensor.size(-2), product(kernel), "input", "kernel_size", dim=-2
    )
    channels = tensor.size(-2) // product(kernel)
    return alike(call, tensor, with_trailing(tensor, 2, (channels, *sizes)), ANY_RANGE)


plain_layer("Unfold", "kernel_size, dilation, padding, stride")
plain_layer("Fold", "output_size, kernel_size, dilation, padding, stride")
