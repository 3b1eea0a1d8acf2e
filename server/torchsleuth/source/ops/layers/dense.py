"""Linear layers and embeddings."""

from __future__ import annotations

from functools import reduce

from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.arguments import parameter, require_whole, size_of
from torchsleuth.source.ops.common.dtypes import INDICES, chosen, common_dtype, require_dtype
from torchsleuth.source.ops.common.ranges import UNIT, require_indices
from torchsleuth.source.ops.common.registering import (
    FUNCTIONAL,
    on_tensor,
    plain_layer,
    with_layers,
)
from torchsleuth.source.ops.common.results import combined, raw, result
from torchsleuth.source.ops.common.sizes import INVALID, require, require_rank, spliced
from torchsleuth.source.ops.layers.parameters import add_parameter, require_bias, weighted
from torchsleuth.source.values import (
    ANY_SHAPE,
    NONE,
    Shape,
    Tensor,
    Unknown,
    Value,
    maximum,
    unknown_size,
)


@operation("torch.nn.Linear.__init__", signature="in_features, out_features, bias, device, dtype")
@operation("torch.nn.LazyLinear.__init__", signature="out_features, bias, device, dtype")
def build_linear(call: Call) -> Value:
    outputs = size_of(call.value("out_features"))
    require_whole(call, map(call.value, ("in_features", "out_features")))
    add_parameter(call, "weight", outputs, size_of(call.value("in_features")))
    add_parameter(call, "bias", outputs, wanted=call.flag("bias", True))
    return NONE


@on_tensor(*with_layers("linear", "Linear", "LazyLinear"), signature="weight, bias")
def linear(call: Call, tensor: Tensor) -> Value:
    weight = parameter(call, "weight")
    shape = ANY_SHAPE
    require_rank(call, INVALID, "weight", weight, 1, 2)
    if weight.rank == 2 and tensor.rank != 0:
        outputs, inputs = weight.shape.dims
        kind = "matmul-shape-mismatch"
        fits = require(call, kind, tensor.size(-1), inputs, "input", "weight", dim=-1)
        require_bias(call, outputs)
        shape = spliced(tensor, -1, outputs) if fits else Shape((outputs,), True)
    return weighted(call, tensor, weight, shape).updated(contiguous=True)


@operation("torch.nn.Bilinear.__init__", signature="in1_features, in2_features, out_features, bias")
def build_bilinear(call: Call) -> Value:
    sizes = [size_of(call.value(f"{name}_features")) for name in ("out", "in1", "in2")]
    add_parameter(call, "weight", *sizes)
    add_parameter(call, "bias", sizes[0], wanted=call.flag("bias", True))
    return NONE


@on_tensor(*with_layers("bilinear", "Bilinear"), signature="other, weight, bias")
def bilinear(call: Call, tensor: Tensor) -> Value:
    weight, other = parameter(call, "weight"), call.tensor("other")
    if weight.rank != 3 or other is None:
        return Unknown()
    outputs, *inputs = weight.shape.dims
    for name, operand, size in zip(("input", "other"), (tensor, other), inputs, strict=True):
        require(call, "matmul-shape-mismatch", operand.size(-1), size, name, "weight", dim=-1)
    common_dtype(call, ("other", "weight"), other, weight)
    made = weighted(call, tensor, weight, spliced(tensor, -1, outputs))
    return made.updated(grad=call.track(tensor, other, weight))


plain_layer("Identity", "*ignored")
on_tensor("torch.nn.Identity.forward")(lambda call, tensor: call.value("input") or tensor)


@operation("torch.nn.Embedding.__init__", signature="num_embeddings, embedding_dim, padding_idx")
@operation("torch.nn.EmbeddingBag.__init__", signature="num_embeddings, embedding_dim, max_norm")
def build_embedding(call: Call) -> Value:
    rows, width = size_of(call.value("num_embeddings")), size_of(call.value("embedding_dim"))
    add_parameter(call, "weight", rows, width, wanted=None if "_weight" in call.operands else True)
    if "padding_idx" not in call.operands:
        call.set_attribute("padding_idx", Unknown() if call.open else NONE)
    return NONE


def _looked_up(call: Call, tensor: Tensor, rows: Shape) -> Tensor:
    weight = parameter(call, "weight")
    if require_dtype(call, "input", tensor, INDICES, "int64") and weight.rank == 2:
        kind, names = "embedding-index-range", ("input", "weight")
        require_indices(call, tensor.values, weight.size(0), dim=-2, kind=kind, operands=names)
    shape = Shape((*rows.dims, weight.size(-1)), rows.open)
    operands = {"input": tensor.updated(grad=call.cut()), "weight": weight}
    made = combined(call, operands, shape, weight.dtype, activation=raw(call), contiguous=True)
    call.save(tensor)
    return made


@on_tensor(*with_layers("embedding", "Embedding"), signature="weight, padding_idx")
def embedding(call: Call, tensor: Tensor) -> Value:
    return _looked_up(call, tensor, tensor.shape)


@on_tensor(FUNCTIONAL + "embedding_bag", signature="weight, offsets")
@on_tensor("torch.nn.EmbeddingBag.forward", signature="offsets, per_sample_weights")
def embedding_bag(call: Call, tensor: Tensor) -> Value:
    bags, offsets = unknown_size(), call.tensor("offsets")
    if tensor.rank == 2:
        bags = tensor.size(0)
    elif offsets is not None and call.flag("include_last_offset", False) is False:
        bags = offsets.size(-1)
    return _looked_up(call, tensor, Shape((bags,)))


@on_tensor(FUNCTIONAL + "one_hot", signature="num_classes")
def one_hot(call: Call, tensor: Tensor) -> Value:
    classes = call.number("num_classes", -1)
    require_dtype(call, "input", tensor, ("int64",), "int64")
    if classes is None or classes.constant == -1:
        elements = tensor.elements
        classes = reduce(maximum, elements) + 1 if elements else unknown_size()
    shape = Shape((*tensor.shape.dims, classes), tensor.shape.open)
    return result(call, (tensor,), shape, chosen(call, "int64"), UNIT, contiguous=True)
