"""Pooling, resizing and padding: layers that change the spatial dimensions."""

from __future__ import annotations

import math
from functools import partial

from torchsleuth.source.calls import Call
from torchsleuth.source.ops.common.arguments import (
    items_of,
    per_dimension,
    require_whole,
    setting,
    shape_of,
    size_of,
)
from torchsleuth.source.ops.common.ranges import as_elements, filled
from torchsleuth.source.ops.common.registering import (
    FUNCTIONAL,
    on_tensor,
    plain_layer,
    with_layers,
)
from torchsleuth.source.ops.common.results import alike, is_raw
from torchsleuth.source.ops.common.sizes import (
    INVALID,
    blurred,
    require,
    require_multiple,
    require_rank,
    trailing,
    unknown_dims,
    with_trailing,
)
from torchsleuth.source.ops.layers.convolution import slid, windows
from torchsleuth.source.ops.layers.parameters import MISMATCH
from torchsleuth.source.ops.tensors.searching import positions
from torchsleuth.source.values import (
    ANY_RANGE,
    ANY_SHAPE,
    Number,
    Range,
    Sequence,
    Shape,
    Tensor,
    Unknown,
    Value,
    as_number,
    at_most,
    is_none,
    less,
    unknown_size,
)


def _resampled(call: Call, tensor: Tensor, shape: Shape, values: Range | None = None) -> Value:
    made = alike(call, tensor, shape, values or tensor.values.without_marks())
    made.contiguous = tensor.contiguous or None
    made.activation = made.activation if is_raw(tensor) or tensor.values.high <= 1 else None
    with_indices = call.flag("return_indices", False)
    if with_indices:
        return Sequence.of((made, positions(call, tensor, shape, None)))
    return Unknown() if with_indices is None else made


def _pool(count: int, is_mean: bool, call: Call, tensor: Tensor) -> Value:
    shape, rounds_up = ANY_SHAPE, call.flag("ceil_mode", False)
    if require_rank(call, MISMATCH, "input", tensor, count + 1, count + 2):
        kernel = per_dimension(setting(call, "kernel_size"), count)
        sliding = windows(call, kernel, kernel)
        message = "a padding of {} is more than half of the kernel, which allows {}"
        all(
            require(
                call,
                INVALID,
                window.padding,
                window.reach // 2,
                "padding",
                "kernel_size",
                holds=at_most,
                message=message,
            )
            for window in sliding
            if window.padding.constant != 0
        )
        sizes = (
            unknown_dims(count)
            if rounds_up is None
            else slid(call, tensor, sliding, rounds_up=rounds_up)
        )
        shape = with_trailing(tensor, count, sizes)
    values = tensor.values.without_marks().union(Range(0, 0)) if is_mean else None
    made = _resampled(call, tensor, shape, ANY_RANGE if call.given("divisor_override") else values)
    if count > 1:
        call.save(tensor)
    return made


def _adaptive_pool(count: int, call: Call, tensor: Tensor) -> Value:
    wanted = call.value("output_size")
    # Average pooling to one value is computed as a mean, which accepts any rank.
    is_checked = "avg" not in call.name.lower() or count == 1
    if is_checked and not require_rank(call, MISMATCH, "input", tensor, count + 1, count + 2):
        return _resampled(call, tensor, ANY_SHAPE)
    if len(trailing(tensor, count)) < count:
        return _resampled(call, tensor, ANY_SHAPE)
    sizes = list(per_dimension(wanted, count))
    for axis, item in enumerate(items_of(wanted) or (), -count):
        if is_none(item) and axis < 0:
            sizes[axis] = tensor.size(axis)
    return _resampled(call, tensor, with_trailing(tensor, count, sizes))


_WINDOW = "kernel_size, stride, padding"
for _count in (1, 2, 3):
    _max, _mean = f"MaxPool{_count}d", f"AvgPool{_count}d"
    _averaging = f"{_WINDOW}, ceil_mode, count_include_pad, divisor_override"
    plain_layer(_max, f"{_WINDOW}, dilation, return_indices, ceil_mode")
    plain_layer(_mean, _averaging)
    on_tensor(
        *with_layers(f"max_pool{_count}d", _max),
        f"torch.max_pool{_count}d",
        signature=f"{_WINDOW}, dilation, ceil_mode, return_indices",
    )(partial(_pool, _count, False))
    on_tensor(*with_layers(f"avg_pool{_count}d", _mean), signature=_averaging)(
        partial(_pool, _count, True)
    )
    for _word, _layer in (("max", _max), ("avg", _mean)):
        plain_layer(f"Adaptive{_layer}", "output_size, return_indices")
        on_tensor(
            *with_layers(f"adaptive_{_word}_pool{_count}d", f"Adaptive{_layer}"),
            signature="output_size, return_indices",
        )(partial(_adaptive_pool, _count))

_SPATIAL_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_RESIZERS = ("Upsample", "UpsamplingNearest2d", "UpsamplingBilinear2d")


@on_tensor(
    *with_layers("interpolate", *_RESIZERS),
    FUNCTIONAL + "upsample",
    signature="size, scale_factor, mode, align_corners",
)
def interpolate(call: Call, tensor: Tensor) -> Value:
    mode = call.text("mode", "nearest")
    name = "size" if call.given("size") else "scale_factor"
    given, items = call.value(name), items_of(call.value(name))
    values = None if mode not in (None, "bicubic") else ANY_RANGE
    mode = "bilinear" if "Bilinear" in call.name else mode
    count = len(items) if items else _SPATIAL_RANKS.get(mode or "")
    if count is None and tensor.rank is not None and tensor.rank > 2:
        count = tensor.rank - 2
    if count is None or not require_rank(call, MISMATCH, "input", tensor, count + 2):
        return _resampled(call, tensor, ANY_SHAPE, values)
    dims = trailing(tensor, count + 2)
    sizes = per_dimension(given, count)
    if name == "scale_factor":
        sizes = tuple(map(_scaled, dims[2:], items or (given,) * count))
    sizes = tuple(size.with_origins((call.origin,)) for size in sizes)
    return _resampled(call, tensor, Shape((*dims[:2], *sizes)), values)


def _scaled(size: Number, factor: Value | None) -> Number:
    scale = factor.constant if type(factor) is Number else None
    if scale is None or factor is None or not 0 < scale < 2**20:
        return unknown_size()
    if scale % 1 == 0:
        return size * Number(int(scale), factor.origins)
    return (
        Number(math.floor(size.integer * scale), size.origins) if size.integer else unknown_size()
    )


for _layer in _RESIZERS:
    plain_layer(_layer, "size, scale_factor, mode, align_corners")


@on_tensor(*with_layers("pixel_shuffle", "PixelShuffle"), signature="upscale_factor")
@on_tensor(*with_layers("pixel_unshuffle", "PixelUnshuffle"), signature="downscale_factor")
def shuffle_pixels(call: Call, tensor: Tensor) -> Value:
    channels, height, width = map(tensor.size, (-3, -2, -1))
    if "unshuffle" in call.name.lower():
        factor = size_of(call.value("downscale_factor"))
        for axis, size in ((-2, height), (-1, width)):
            require_multiple(call, INVALID, size, factor, "input", "downscale_factor", dim=axis)
        sizes = channels * factor * factor, height // factor, width // factor
    else:
        factor = size_of(call.value("upscale_factor"))
        require_multiple(
            call, INVALID, channels, factor * factor, "input", "upscale_factor", dim=-3
        )
        sizes = channels // (factor * factor), height * factor, width * factor
    return alike(call, tensor, with_trailing(tensor, 3, sizes))


plain_layer("PixelShuffle", "upscale_factor")
plain_layer("PixelUnshuffle", "downscale_factor")


@on_tensor(FUNCTIONAL + "affine_grid", signature="size, align_corners")
def affine_grid(call: Call, tensor: Tensor) -> Value:
    dims = shape_of(call.value("size")).dims
    if len(dims) not in (4, 5):
        return Unknown()
    return alike(call, tensor, Shape((dims[0], *dims[2:], Number(len(dims) - 2))), ANY_RANGE)


def _unpool(count: int, call: Call, tensor: Tensor) -> Value:
    kernel = per_dimension(call.value("kernel_size"), count)
    sizes = shape_of(call.value("output_size")).dims[-count:]
    if not call.given("output_size"):
        sizes = tuple(
            (tensor.size(axis) - 1) * window.stride - 2 * window.padding + window.kernel
            for axis, window in enumerate(windows(call, kernel, kernel), -count)
        )
    shape = with_trailing(tensor, count, sizes if len(sizes) == count else unknown_dims(count))
    return alike(call, tensor, shape, ANY_RANGE)


for _count in (1, 2, 3):
    plain_layer(f"MaxUnpool{_count}d", _WINDOW)
    _model = partial(_unpool, _count)
    on_tensor(f"torch.nn.MaxUnpool{_count}d.forward", signature="indices, output_size")(_model)
    on_tensor(f"{FUNCTIONAL}max_unpool{_count}d", signature=f"indices, {_WINDOW}, output_size")(
        _model
    )


@on_tensor(FUNCTIONAL + "grid_sample", signature="grid, mode, padding_mode, align_corners")
def grid_sample(call: Call, tensor: Tensor) -> Value:
    grid = call.tensor("grid")
    if grid is None or grid.rank not in (4, 5):
        return Unknown()
    made = alike(
        call, tensor, Shape((grid.size(0), tensor.size(1), *grid.shape.dims[1:-1])), ANY_RANGE
    )
    return made.updated(grad=call.track(tensor, grid))


def _padded(
    call: Call, tensor: Tensor, amounts: tuple[Value, ...] | None, fill: Number | None
) -> Tensor:
    """Pads a tensor. `amounts` are (before, after) pairs, starting from the last dimension."""
    values = (
        as_elements(tensor.values.union(filled(call, fill)), tensor.dtype)
        if fill
        else tensor.values
    )
    count = len(amounts or ()) // 2
    if count > len(trailing(tensor, count)) and tensor.library == "torch":
        message = f"there is padding for {count} dimensions, but the tensor has {tensor.rank}"
        call.conflict(
            INVALID,
            message,
            "input",
            found=Number(len(tensor.shape.dims)),
            expected=Number(count),
            variant="rank",
        )
    if amounts is None or count > len(trailing(tensor, count)):
        return alike(call, tensor, blurred(tensor.shape), values)
    extras = [size_of(amounts[2 * at]) + size_of(amounts[2 * at + 1]) for at in range(count)]
    sizes = [
        tensor.size(-1 - at) + extra.with_origins((call.origin,)) for at, extra in enumerate(extras)
    ]
    if tensor.library == "torch":
        _require_room(call, tensor, [size_of(amount) for amount in amounts], sizes)
    return alike(call, tensor, with_trailing(tensor, count, reversed(sizes)), values)


def _require_room(call: Call, tensor: Tensor, amounts: list[Number], sizes: list[Number]) -> None:
    is_mirrored = "Reflection" in call.name or call.text("mode") == "reflect"
    for at, size in enumerate(sizes):
        if size.high < 0:
            call.conflict(
                INVALID, "more is cut off than there is", "input", found=size, dim=-1 - at
            )
        for amount in amounts[2 * at : 2 * at + 2] if is_mirrored else ():
            message = "a padding of {} cannot be mirrored from a size of {}"
            if not require(
                call,
                INVALID,
                amount,
                tensor.size(-1 - at),
                "pad",
                "input",
                holds=less,
                dim=-1 - at,
                message=message,
            ):
                return


@on_tensor(FUNCTIONAL + "pad", signature="pad, mode, value")
def pad(call: Call, tensor: Tensor) -> Value:
    mode = call.text("mode", "constant")
    given = call.number("value", 0) if mode else None
    fill = (given or Number.unknown()) if mode in (None, "constant") else None
    amounts = items_of(call.value("pad"))
    require_whole(call, amounts or (), "pad")
    if amounts and len(amounts) % 2:
        call.conflict(INVALID, f"the padding has {len(amounts)} numbers, but needs pairs", "pad")
    return _padded(call, tensor, amounts, fill)


def _pad_layer(count: int, has_fill: bool, call: Call, tensor: Tensor) -> Value:
    fill = (call.number("value", 0) or Number.unknown()) if has_fill else None
    return _padded(call, tensor, per_dimension(call.value("padding"), 2 * count), fill)


for _count in (1, 2, 3):
    for _word in ("Zero", "Constant", "Reflection", "Replication", "Circular"):
        _layer = f"{_word}Pad{_count}d"
        plain_layer(_layer, "padding, value")
        on_tensor(f"torch.nn.{_layer}.forward")(
            partial(_pad_layer, _count, _word in ("Zero", "Constant"))
        )


@on_tensor("numpy.pad", signature="pad_width, mode, *, constant_values")
def pad_array(call: Call, tensor: Tensor) -> Value:
    widths = call.value("pad_width")
    items = (widths, widths) if type(widths) is Number else items_of(widths) or ()
    pairs = [items_of(item) for item in items]
    if len(items) == 2 and all(as_number(item) for item in items) and tensor.rank:
        pairs = [items] * tensor.rank if tensor.rank == 1 or type(items[0]) is Number else []
    is_known = len(pairs) == tensor.rank and all(pair and len(pair) == 2 for pair in pairs)
    amounts = (
        tuple(item for pair in reversed(pairs) for item in pair or () if item) if is_known else None
    )
    is_constant = call.text("mode", "constant") == "constant"
    fill = call.number("constant_values", 0) if is_constant else None
    return _padded(call, tensor, amounts, fill or Number.unknown())
