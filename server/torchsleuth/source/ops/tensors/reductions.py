"""Sums, means, extremes and the like, over some dimensions or all."""

from __future__ import annotations

from functools import partial

from torchsleuth.source.arrays import is_array
from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.arguments import axes_of, axis_of, dim_name, items_of
from torchsleuth.source.ops.common.dtypes import (
    chosen,
    dtype_argument,
    is_named,
    is_whole,
    require_float,
)
from torchsleuth.source.ops.common.ranges import NON_NEGATIVE, UNIT, bounded
from torchsleuth.source.ops.common.registering import in_numpy, in_torch, on_tensor
from torchsleuth.source.ops.common.results import is_raw, result, without_dim
from torchsleuth.source.ops.common.sizes import (
    blurred,
    product,
    require,
    spliced,
    trailing,
    unknown_dims,
)
from torchsleuth.source.ops.tensors.binary import apply_binary
from torchsleuth.source.ops.tensors.searching import positions, with_positions
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    ANY_RANGE,
    ANY_SHAPE,
    ONE,
    SCALAR,
    ZERO,
    DType,
    Number,
    Range,
    Sequence,
    Shape,
    Tensor,
    Unknown,
    Value,
    less,
)
from torchsleuth.source.values.bounds import product_bounds


def reduced(call: Call, tensor: Tensor) -> tuple[Shape, Number | None]:
    """The shape that is left, and how many elements go into each result."""
    name = dim_name(call)
    keeps = call.flag("keepdims" if "keepdims" in call.operands else "keepdim", False)
    value = call.value(name)
    if value is None:
        if keeps is False:
            return SCALAR, tensor.shape.numel
        rank = tensor.rank
        return ANY_SHAPE if rank is None or not keeps else Shape((ONE,) * rank), tensor.shape.numel
    axes = axes_of(call, tensor, name, value)
    if axes is None or keeps is None:
        return blurred(tensor.shape) if keeps else ANY_SHAPE, None
    if tensor.rank == 0:
        return SCALAR, ONE
    dims = trailing(tensor, -min(axes))
    count = product(dims[axis] for axis in axes)
    if len(axes) == 1:
        return spliced(tensor, axes[0], *(ONE,) * keeps), count
    sizes = (
        ONE if axis in axes else dims[axis]
        for axis in range(-len(dims), 0)
        if keeps or axis not in axes
    )
    return Shape(tuple(sizes), tensor.shape.open), count


def _total_dtype(call: Call, tensor: Tensor) -> DType | None:
    if tensor.library == "numpy" and is_named(tensor.dtype, "uint8"):
        return dtype_argument(call, None)
    is_widened = is_whole(tensor.dtype) and not is_named(tensor.dtype, "int64")
    return dtype_argument(call, "int64" if is_widened else tensor.dtype)


def _summed(values: Range, count: Number | None) -> Range:
    least, most = (max(count.low, 0), count.high) if count else (0, float("inf"))
    return bounded(*product_bounds(values.low, values.high, least, most))


def _sum(call: Call, tensor: Tensor) -> Value:
    shape, count = reduced(call, tensor)
    meaning = tensor.activation if is_raw(tensor) else None
    values = _summed(tensor.values, count)
    return result(call, (tensor,), shape, _total_dtype(call, tensor), values, activation=meaning)


def _product(call: Call, tensor: Tensor) -> Value:
    items = items_of(call.value("input"))
    if items and len(call.operands) == 1 and all(type(item) is Number for item in items):
        total = product(item for item in items if type(item) is Number)
        return total.with_origins((call.origin,))
    values = UNIT if tensor.values.within(0, 1) else ANY_RANGE
    return result(call, (tensor,), reduced(call, tensor)[0], _total_dtype(call, tensor), values)


def _fraction_dtype(call: Call, tensor: Tensor) -> DType | None:
    if call.given("dtype"):
        return dtype_argument(call, None)
    if not require_float(call, "input", tensor) or (tensor.presumed and is_whole(tensor.dtype)):
        return None
    return chosen(call, "float64") if is_whole(tensor.dtype) else tensor.dtype


def _mean(call: Call, tensor: Tensor) -> Value:
    shape, dtype = reduced(call, tensor)[0], _fraction_dtype(call, tensor)
    meaning = tensor.activation if is_raw(tensor) else None
    return result(call, (tensor,), shape, dtype, tensor.values.without_marks(), activation=meaning)


def _vague_mean(call: Call, tensor: Tensor) -> Value:
    return result(call, (tensor,), reduced(call, tensor)[0], None)


def _spread(values: Range, call: Call, tensor: Tensor) -> Value:
    flag = call.value("dim")
    if type(flag) is Number and flag.kind == "bool":
        call.operands["unbiased"] = call.operands.pop("dim")
    made = result(call, (tensor,), reduced(call, tensor)[0], _fraction_dtype(call, tensor), values)
    call.save(tensor)
    return made


def _log_sum_exp(call: Call, tensor: Tensor) -> Value:
    dtype = chosen(call, "float32") if is_whole(tensor.dtype) else tensor.dtype
    made = result(call, (tensor,), reduced(call, tensor)[0], dtype)
    call.save(tensor, made)
    return made


def _truth(call: Call, tensor: Tensor) -> Value:
    may_be_byte = tensor.dtype is None or is_named(tensor.dtype, "uint8")
    dtype = tensor.dtype if may_be_byte and tensor.library == "torch" else chosen(call, "bool")
    return result(call, (tensor,), reduced(call, tensor)[0], dtype, UNIT, differentiable=False)


def _count(call: Call, tensor: Tensor) -> Value:
    shape, count = reduced(call, tensor)
    return positions(call, tensor, shape, count and count + 1)


def _reduced_nonempty(call: Call, tensor: Tensor) -> tuple[Shape, Number | None]:
    shape, count = reduced(call, tensor)
    if count is not None:
        require(call, "empty-tensor-reduction", count, ZERO, "input", holds=lambda a, b: less(b, a))
    return shape, count


def _extreme(call: Call, tensor: Tensor) -> Tensor:
    shape, values = _reduced_nonempty(call, tensor)[0], tensor.values.without_marks()
    meaning = without_dim(tensor.activation) if is_raw(tensor) else None
    return result(call, (tensor,), shape, tensor.dtype, values, activation=meaning)


def _position(call: Call, tensor: Tensor) -> Value:
    return positions(call, tensor, *_reduced_nonempty(call, tensor))


def _extreme_and_position(pairwise: str, call: Call, tensor: Tensor) -> Value:
    """torch's `max` is three operations: of all, along a dimension, and of two tensors."""
    second = call.value("other" if "other" in call.operands else "dim")
    if is_array(second):
        return Unknown()  # A NumPy scalar here names a dimension; it is not a second tensor.
    if type(second) is Tensor and pairwise:
        if "dim" in call.operands:
            call.operands["other"] = call.operands.pop("dim")
        return apply_binary(pairwise, call)
    if not call.given(dim_name(call)):
        return _extreme(call, tensor)
    is_positional = "dim" in call.operands and "dim=" not in call.operation.span.text
    if type(second) is Unknown and is_positional:
        return Unknown()
    if tensor.presumed and call.name.startswith("Tensor.") and (is_positional or second is None):
        return Unknown()
    picked = _extreme(call, tensor)
    index = call.integer(dim_name(call))
    is_valid = index is not None and picked.shape is not ANY_SHAPE
    return with_positions(call, picked, tensor, index if is_valid else None)


def _mode(call: Call, tensor: Tensor) -> Value:
    if tensor.presumed and call.name == "Tensor.mode":
        return Unknown()
    call.operands.setdefault("dim", Operand(Number(-1), call.operation.span))
    return _extreme_and_position("", call, tensor)


def _norm(call: Call, tensor: Tensor) -> Value:
    return _spread(NON_NEGATIVE, call, tensor)


_DIM, _AXIS = "dim, keepdim", "axis, out, keepdims"
_TYPED_AXIS = "axis, dtype, out, keepdims"
for _word, _model, _signature, _numpy_signature in (
    ("sum", _sum, _DIM, _TYPED_AXIS),
    ("nansum", _sum, _DIM, ""),
    ("nanmedian", partial(_extreme_and_position, ""), _DIM, ""),
    ("prod", _product, _DIM, _TYPED_AXIS),
    ("mean", _mean, _DIM, _TYPED_AXIS),
    ("std", _norm, "dim, unbiased, keepdim", "axis, dtype, out, ddof, keepdims"),
    ("var", _norm, "dim, unbiased, keepdim", "axis, dtype, out, ddof, keepdims"),
    ("all", _truth, _DIM, _AXIS),
    ("any", _truth, _DIM, _AXIS),
    ("argmax", _position, _DIM, _AXIS),
    ("argmin", _position, _DIM, _AXIS),
    ("amax", _extreme, _DIM, ""),
    ("amin", _extreme, _DIM, ""),
    ("logsumexp", _log_sum_exp, _DIM, ""),
    ("count_nonzero", _count, "dim", ""),
    ("nanmean", _mean, _DIM, ""),
    ("norm", _norm, "p, dim, keepdim", ""),
    ("max", partial(_extreme_and_position, "maximum"), _DIM, ""),
    ("min", partial(_extreme_and_position, "minimum"), _DIM, ""),
    ("median", partial(_extreme_and_position, ""), _DIM, ""),
    ("mode", _mode, _DIM, ""),
):
    on_tensor(*in_torch(_word), signature=_signature)(_model)
    if _numpy_signature:
        on_tensor(*in_numpy(_word), signature=_numpy_signature)(_model)

on_tensor(*in_numpy("max"), "numpy.amax", signature=_AXIS)(_extreme)
on_tensor(*in_numpy("min"), "numpy.amin", signature=_AXIS)(_extreme)
on_tensor("numpy.median", signature="axis, out, *, keepdims")(_mean)
on_tensor("numpy.average", signature="axis, weights, *, keepdims")(_vague_mean)
on_tensor("numpy.nansum", signature=_TYPED_AXIS)(_sum)
on_tensor("numpy.nanmean", signature=_TYPED_AXIS)(_mean)
on_tensor("numpy.linalg.norm", signature="ord, axis, keepdims")(_norm)
on_tensor("torch.linalg.norm", "torch.linalg.vector_norm", signature="ord, dim, keepdim")(_norm)


@on_tensor(*in_torch("cumsum"), signature="dim")
@on_tensor(*in_torch("cumprod"), signature="dim")
@on_tensor(*in_numpy("cumsum"), signature="axis, dtype")
@on_tensor(*in_numpy("cumprod"), signature="axis, dtype")
def cumulative(call: Call, tensor: Tensor) -> Value:
    name, shape = dim_name(call), Shape(*tensor.shape)
    if call.given(name) and (tensor.rank != 0 or tensor.library == "torch"):
        axis = axis_of(call, tensor, name)
        count = tensor.size(axis) if axis is not None and tensor.rank != 0 else None
    else:
        count = shape.numel
        shape = Shape((count,)) if count else ANY_SHAPE
    values = UNIT if tensor.values.within(0, 1) else ANY_RANGE
    if call.name.endswith("cumsum"):
        values = _summed(tensor.values, Number.unknown(low=1, high=count.high) if count else None)
    return result(call, (tensor,), shape, _total_dtype(call, tensor), values)


@on_tensor(*in_torch("logcumsumexp"), signature="dim")
def cumulative_log_sum_exp(call: Call, tensor: Tensor) -> Value:
    axis_of(call, tensor, "dim")
    return result(call, (tensor,), Shape(*tensor.shape), tensor.dtype)


@on_tensor(*in_torch("kthvalue"), signature="k, dim, keepdim")
def kth_value(call: Call, tensor: Tensor) -> Value:
    return _mode(call, tensor)


@on_tensor(*in_torch("aminmax"))
def both_extremes(call: Call, tensor: Tensor) -> Value:
    return Sequence.of((_extreme(call, tensor), _extreme(call, tensor)), fields=("min", "max"))


@on_tensor(*in_torch("quantile"), signature="q, dim, keepdim")
def quantile(call: Call, tensor: Tensor) -> Value:
    levels = call.value("q")
    if tensor.presumed and call.name == "Tensor.quantile":
        return Unknown()
    if type(levels) is Tensor and levels.rank == 1:
        rest = reduced(call, tensor)[0]
        shape = rest if rest.open else Shape((levels.size(0), *rest.dims))
        return result(call, (tensor,), shape, None)
    return _mean(call, tensor) if type(levels) is Number else Unknown()


@on_tensor(*in_torch("diff"), signature="n, dim, prepend, append")
@on_tensor("numpy.diff", signature="n, axis, prepend, append")
def differences(call: Call, tensor: Tensor) -> Value:
    axis, times = axis_of(call, tensor, dim_name(call), -1), call.number("n", 1)
    ends = [call.value(name) for name in ("prepend", "append") if call.given(name)]
    added = [end for end in ends if type(end) is Tensor and end.rank and end.rank == tensor.rank]
    if axis is None or times is None or times.low < 1 or len(added) < len(ends):
        return Unknown()
    size = sum((end.size(axis) for end in added), tensor.size(axis) - times)
    shape = spliced(tensor, axis, *((size,) if size.high >= 0 else unknown_dims(1)))
    is_alike = all(end.dtype and is_named(tensor.dtype, end.dtype.name) for end in added)
    return result(call, (tensor, *added), shape, tensor.dtype if is_alike else None)


@operation("torch.var_mean", signature="input, dim, unbiased, keepdim")
@operation("torch.std_mean", signature="input, dim, unbiased, keepdim")
def spread_and_mean(call: Call) -> Value:
    tensor = call.tensor("input")
    spread = _norm(call, tensor) if tensor else None
    if type(spread) is not Tensor:
        return Unknown()
    return Sequence.of((spread, spread.derive(values=ANY_RANGE)))
