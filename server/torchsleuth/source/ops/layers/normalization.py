"""Normalisation, softmax and dropout: layers that keep the shape of their input."""

from __future__ import annotations

from functools import partial

from torchsleuth.source.calls import MODELS, Call, operation
from torchsleuth.source.ops.common.arguments import (
    axis_of,
    dim_name,
    keep_defaults,
    parameter,
    shape_of,
    size_of,
)
from torchsleuth.source.ops.common.dtypes import (
    HALVES,
    common_dtype,
    dtype_argument,
    is_named,
    require_float,
)
from torchsleuth.source.ops.common.ranges import NON_NEGATIVE, NON_POSITIVE, SIGNED_UNIT, UNIT
from torchsleuth.source.ops.common.registering import (
    FUNCTIONAL,
    in_torch,
    is_in_place,
    on_tensor,
    plain_layer,
    with_layers,
)
from torchsleuth.source.ops.common.results import combined, overwritten, raw, result
from torchsleuth.source.ops.common.sizes import (
    INVALID,
    product,
    require,
    require_multiple,
    require_rank,
    spliced,
)
from torchsleuth.source.ops.layers.parameters import MISMATCH, add_parameter
from torchsleuth.source.values import (
    ANY_RANGE,
    NO_GRAD,
    NONE,
    ONE,
    SCALAR,
    Activation,
    DType,
    Number,
    Sequence,
    Shape,
    Tensor,
    Unknown,
    Value,
    equal,
    unknown_size,
)

_STATISTICS = "num_features, eps, momentum, affine, track_running_stats"


def _normalized(call: Call, tensor: Tensor, weight: Tensor, shape: Shape | None = None) -> Tensor:
    operands = {"input": tensor} if weight.presumed else {"input": tensor, "weight": weight}
    dtype = tensor.dtype if call.autocast is False else None
    # Half-precision input may be normalised with float32 weights.
    if require_float(call, "input", tensor) and not is_named(tensor.dtype, *HALVES):
        dtype = common_dtype(call, ("input", "weight"), tensor, weight)
    shape = shape or Shape(*tensor.shape)
    made = combined(call, operands, shape, dtype, activation=raw(call))
    made.contiguous = tensor.contiguous or None
    if type(call.attribute("weight") if call.layer else call.value("weight")) is Unknown:
        made.grad = call.track(tensor, weight)
    if tensor.contiguous and not call.autocast:
        call.save(tensor)
    return made


def _build_with_statistics(is_batch: bool, call: Call) -> Value:
    features = size_of(call.value("num_features"))
    tracks = call.flag("track_running_stats", is_batch)
    for name in ("weight", "bias"):
        add_parameter(call, name, features, wanted=call.flag("affine", is_batch))
    for name in ("running_mean", "running_var"):
        add_parameter(call, name, features, wanted=tracks, is_buffer=True)
    keep_defaults(call, eps=1e-5, momentum=0.1, affine=is_batch, track_running_stats=is_batch)
    if tracks:
        counter = Tensor(SCALAR, DType("int64"), grad=NO_GRAD, role="buffer")
        call.set_attribute("num_batches_tracked", counter)
    return NONE


def _per_channel(call: Call) -> Tensor:
    weight = parameter(call, "weight")
    return parameter(call, "running_mean") if weight.presumed else weight


def _require_channels(call: Call, tensor: Tensor, weight: Tensor, axis: int) -> bool:
    names = ("input", "weight")
    return weight.rank != 1 or require(
        call, MISMATCH, tensor.size(axis), weight.size(0), *names, variant="channels", dim=axis
    )


def _is_not_one(count: Number, one: Number) -> bool | None:
    verdict = equal(count, one)
    return None if verdict is None else not verdict


def _require_several(call: Call, count: Number, variant: str) -> None:
    kind = "batchnorm-single-sample"
    require(call, kind, count, ONE, "input", holds=_is_not_one, variant=variant)


def _batch_norm(ranks: tuple[int, ...], call: Call, tensor: Tensor) -> Value:
    weight, shape = _per_channel(call), tensor.shape
    if ranks and not require_rank(call, MISMATCH, "input", tensor, *ranks):
        return _normalized(call, tensor, weight, Shape((), True))
    if shape.open and len(ranks) == 1:
        shape = Shape(tuple(map(tensor.size, range(-ranks[0], 0))))
    if shape.rank is not None and shape.rank > 1:
        training = call.training if call.layer else call.flag("training", False)
        if _require_channels(call, tensor, weight, 1 - shape.rank) and training:
            _require_several(call, product((shape.dims[0], *shape.dims[2:])), "")
    return _normalized(call, tensor, weight, Shape(*shape))


def _instance_norm(count: int, call: Call, tensor: Tensor) -> Value:
    weight = parameter(call, "weight")
    if require_rank(call, MISMATCH, "input", tensor, count + 1, count + 2):
        _require_channels(call, tensor, weight, -count - 1)
        if call.training or call.flag("track_running_stats", False) is False:
            _require_several(call, product(map(tensor.size, range(-count, 0))), "spatial")
    return _normalized(call, tensor.updated(contiguous=None), weight)


for _layer, _ranks in (
    ("BatchNorm1d", (3, 2)),
    ("BatchNorm2d", (4,)),
    ("BatchNorm3d", (5,)),
    ("SyncBatchNorm", ()),
):
    operation(f"torch.nn.{_layer}.__init__", signature=_STATISTICS)(
        partial(_build_with_statistics, True)
    )
    on_tensor(f"torch.nn.{_layer}.forward")(partial(_batch_norm, _ranks))
# Projects subclass `_BatchNorm` for their own batch norms. Like `SyncBatchNorm`, it takes any rank.
MODELS["torch.nn._BatchNorm.__init__"] = MODELS["torch.nn.SyncBatchNorm.__init__"]
MODELS["torch.nn._BatchNorm.forward"] = MODELS["torch.nn.SyncBatchNorm.forward"]
on_tensor(FUNCTIONAL + "batch_norm", signature="running_mean, running_var, weight, bias, training")(
    partial(_batch_norm, ())
)
for _count in (1, 2, 3):
    _layer = f"torch.nn.InstanceNorm{_count}d"
    operation(f"{_layer}.__init__", signature=_STATISTICS)(partial(_build_with_statistics, False))
    on_tensor(f"{_layer}.forward")(partial(_instance_norm, _count))


@on_tensor(FUNCTIONAL + "instance_norm", signature="running_mean, running_var, weight, bias")
def instance_norm(call: Call, tensor: Tensor) -> Value:
    weight = _per_channel(call)
    if tensor.rank is not None and tensor.rank > 1:
        _require_channels(call, tensor, weight, 1 - tensor.rank)
    return _normalized(call, tensor.updated(contiguous=None), weight)


@on_tensor(*with_layers("local_response_norm", "LocalResponseNorm"), signature="size")
@on_tensor(*with_layers("softmin", "Softmin"), signature="dim")
@on_tensor("torch.nn.Softmax2d.forward")
@on_tensor("torch.linalg.matrix_power", signature="n")
@on_tensor("torch.poisson", *in_torch("renorm", "matrix_power"), signature="*settings")
@on_tensor(*with_layers("channel_shuffle", "ChannelShuffle"), signature="groups")
def same_shape(call: Call, tensor: Tensor) -> Value:
    return result(call, (tensor,), Shape(*tensor.shape), None if call.autocast else tensor.dtype)


for _layer in ("LocalResponseNorm", "Softmin", "Softmax2d", "ChannelShuffle"):
    plain_layer(_layer, "setting")


@operation(
    "torch.nn.LayerNorm.__init__", signature="normalized_shape, eps, elementwise_affine, bias"
)
@operation("torch.nn.RMSNorm.__init__", signature="normalized_shape, eps, elementwise_affine")
def build_layer_norm(call: Call) -> Value:
    given = call.value("normalized_shape")
    # An unknown `normalized_shape` is far more often one number than a list.
    shape = Shape((size_of(given),)) if type(given) is Unknown else shape_of(given)
    wanted = None if shape.open else call.flag("elementwise_affine", True)
    add_parameter(call, "weight", *shape.dims, wanted=wanted)
    if not shape.open:
        call.set_attribute("normalized_shape", Sequence.of(shape.dims))
    if "LayerNorm" in call.name:
        keep_defaults(call, eps=1e-5, elementwise_affine=True)
        add_parameter(call, "bias", *shape.dims, wanted=wanted and call.flag("bias", True))
    return NONE


@on_tensor(
    *with_layers("layer_norm", "LayerNorm"),
    "torch.layer_norm",
    signature="normalized_shape, weight, bias",
)
@on_tensor(*with_layers("rms_norm", "RMSNorm"), signature="normalized_shape, weight")
def layer_norm(call: Call, tensor: Tensor) -> Value:
    wanted, weight = shape_of(call.value("normalized_shape")).dims, parameter(call, "weight")
    if tensor.rank is not None and tensor.rank < len(wanted):
        require_rank(call, MISMATCH, "input", tensor, len(wanted))
    else:
        names = ("input", "normalized_shape")
        all(
            require(call, MISMATCH, tensor.size(axis), size, *names, variant="features", dim=axis)
            for axis, size in enumerate(wanted, -len(wanted))
        )
    if weight.rank == len(wanted) and not call.layer:
        message = "the weight has size {} where `normalized_shape` has {}"
        for axis, size in enumerate(wanted, -len(wanted)):
            require(
                call,
                INVALID,
                weight.size(axis),
                size,
                "weight",
                "normalized_shape",
                dim=axis,
                message=message,
            )
    if "rms" in call.name.lower():
        weight = weight.updated(dtype=None)
        return _normalized(call, tensor.updated(contiguous=None), weight)
    return _normalized(call, tensor, weight).updated(contiguous=True)


@operation("torch.nn.GroupNorm.__init__", signature="num_groups, num_channels, eps, affine")
def build_group_norm(call: Call) -> Value:
    channels, groups = size_of(call.value("num_channels")), size_of(call.value("num_groups"))
    require_multiple(call, MISMATCH, channels, groups, "num_channels", "num_groups")
    keep_defaults(call, eps=1e-5, affine=True)
    for name in ("weight", "bias"):
        add_parameter(call, name, channels, wanted=call.flag("affine", True))
    return NONE


@on_tensor(*with_layers("group_norm", "GroupNorm"), signature="num_groups, weight, bias")
def group_norm(call: Call, tensor: Tensor) -> Value:
    weight = parameter(call, "weight")
    if tensor.rank is not None and tensor.rank > 1:
        axis, groups = 1 - tensor.rank, size_of(call.value("num_groups"))
        if _require_channels(call, tensor, weight, axis) and weight.rank != 1:
            require_multiple(
                call, INVALID, tensor.size(axis), groups, "input", "num_groups", dim=axis
            )
    return _normalized(call, tensor, weight)


@operation("torch.nn.PReLU.__init__", signature="num_parameters, init")
def build_prelu(call: Call) -> Value:
    add_parameter(call, "weight", size_of(call.number("num_parameters", 1)))
    return NONE


@on_tensor(*with_layers("prelu", "PReLU"), signature="weight")
def prelu(call: Call, tensor: Tensor) -> Value:
    weight = parameter(call, "weight")
    if weight.rank == 1 and weight.size(0).low > 1 and tensor.rank is not None and tensor.rank > 1:
        _require_channels(call, tensor, weight, 1 - tensor.rank)
    dtype = common_dtype(call, ("input", "weight"), tensor, weight)
    return combined(call, {"input": tensor, "weight": weight}, Shape(*tensor.shape), dtype)


@on_tensor(*with_layers("softmax", "Softmax"), *in_torch("softmax"), signature="dim")
@on_tensor(*with_layers("log_softmax", "LogSoftmax"), *in_torch("log_softmax"), signature="dim")
def softmax(call: Call, tensor: Tensor) -> Value:
    kind = call.operation.name.rpartition(".")[2]
    axis = axis_of(call, tensor, dim_name(call))
    is_float = call.given("dtype") or require_float(call, "input", tensor)
    is_exact = call.autocast is False or is_named(tensor.dtype, "float32", "float64")
    dtype = dtype_argument(call, tensor.dtype if is_float and is_exact else None)
    values, meaning = (
        UNIT if kind == "softmax" else NON_POSITIVE,
        Activation(kind, call.origin, axis),
    )
    made = result(
        call, (tensor,), Shape(*tensor.shape), dtype, values, activation=meaning, contiguous=True
    )
    call.save(made)
    return made


plain_layer("Softmax", "dim")
plain_layer("LogSoftmax", "dim")


@on_tensor(FUNCTIONAL + "gumbel_softmax", signature="tau, hard, eps, dim")
def gumbel_softmax(call: Call, tensor: Tensor) -> Value:
    return result(call, (tensor,), Shape(*tensor.shape), tensor.dtype)


@on_tensor(FUNCTIONAL + "normalize", signature="p, dim, eps")
def normalize(call: Call, tensor: Tensor) -> Value:
    axis_of(call, tensor, "dim", 1)
    dtype = tensor.dtype if require_float(call, "input", tensor) else None
    made = result(
        call,
        (tensor,),
        Shape(*tensor.shape),
        dtype,
        UNIT if tensor.values.low >= 0 else SIGNED_UNIT,
    )
    call.save(tensor)
    return made


@on_tensor(*with_layers("glu", "GLU"), signature="dim")
def gated(call: Call, tensor: Tensor) -> Value:
    axis = axis_of(call, tensor, "dim", -1)
    if axis is not None and tensor.rank != 0:
        require_multiple(call, INVALID, tensor.size(axis), Number(2), "input", dim=axis)
    half = unknown_size() if axis is None else tensor.size(axis) // 2
    return result(call, (tensor,), spliced(tensor, axis, half), tensor.dtype)


plain_layer("GLU", "dim")


def _dropout(call: Call, tensor: Tensor) -> Value:
    training = call.training if call.layer else call.flag("training", "alpha" not in call.name)
    rate = call.number("p", 0.5)
    if training is False or (rate is not None and rate.constant == 0):
        return tensor
    is_plain = "alpha" not in call.name.lower()
    values = NON_NEGATIVE if is_plain and tensor.values.low >= 0 else ANY_RANGE
    shape, contiguous = Shape(*tensor.shape), tensor.contiguous or None
    made = result(
        call,
        (tensor,),
        shape,
        tensor.dtype,
        values,
        activation=tensor.activation,
        contiguous=contiguous,
    )
    is_sure = training and rate is not None and rate.low > 0
    return overwritten(call, tensor, made) if is_sure and is_in_place(call) else made


for _word, _layer in (
    ("dropout", "Dropout"),
    ("dropout1d", "Dropout1d"),
    ("dropout2d", "Dropout2d"),
    ("dropout3d", "Dropout3d"),
    ("alpha_dropout", "AlphaDropout"),
    ("feature_alpha_dropout", "FeatureAlphaDropout"),
):
    on_tensor(*with_layers(_word, _layer), signature="p, training, inplace")(_dropout)
    plain_layer(_layer, "p, inplace")
