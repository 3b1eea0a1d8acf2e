"""`pack` and `unpack`, which flatten and join the dimensions that a star stands for."""

from __future__ import annotations

from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.arguments import items_of, shape_of
from torchsleuth.source.ops.common.ranges import in_part
from torchsleuth.source.ops.common.results import alike
from torchsleuth.source.ops.common.sizes import product, require, require_rank
from torchsleuth.source.ops.einops.rearranging import RANK, SIZE
from torchsleuth.source.ops.tensors.joining import concatenated, gathered, members
from torchsleuth.source.values import ANY_SHAPE, ZERO, Number, Sequence, Shape, Unknown, Value


def _around_star(call: Call) -> tuple[int, int] | None:
    """How many axes come before the star, and after it."""
    words = (call.text("pattern") or "").split()
    return (words.index("*"), words[::-1].index("*")) if words.count("*") == 1 else None


@operation("einops.pack", signature="tensors, pattern")
def pack(call: Call) -> Value:
    (given, tensors), around = members(call), _around_star(call)
    if around is None or not tensors:
        return Unknown()
    flat, middles = [], []
    for position, tensor in enumerate(tensors):
        dims = tensor.shape.dims
        if len(dims) < sum(around):
            require_rank(call, RANK, f"tensors[{position}]", tensor, sum(around))
        if tensor.shape.open or len(dims) < sum(around) or not given.complete:
            return Sequence.of((gathered(call, tensors, ANY_SHAPE), Unknown()))
        start, end = around[0], len(dims) - around[1]
        middles.append(Sequence.of(dims[start:end], "size"))
        flat.append(
            tensor.updated(shape=Shape((*dims[:start], product(dims[start:end]), *dims[end:])))
        )
    packed = concatenated(call, given, flat, Number(around[0]))
    return Sequence.of((packed, Sequence.of(middles, "list")))


@operation("einops.unpack", signature="input, packed_shapes, pattern")
def unpack(call: Call) -> Value:
    tensor, around = call.tensor("input"), _around_star(call)
    items = items_of(call.value("packed_shapes"))
    if tensor is None or around is None or items is None:
        return Unknown()
    middles, values = [shape_of(item) for item in items], in_part(tensor.values)
    fits = require_rank(call, RANK, "input", tensor, sum(around) + 1)
    is_vague = any(part.open or any(size.low < 0 for size in part.dims) for part in middles)
    if fits and not is_vague and not tensor.shape.open:
        axis, dims = around[0], tensor.shape.dims
        total = sum((product(part.dims) for part in middles), ZERO)
        names = ("input", "packed_shapes")
        if require(call, SIZE, dims[axis], total, *names, variant="split", dim=axis - len(dims)):
            shapes = (Shape((*dims[:axis], *part.dims, *dims[axis + 1 :])) for part in middles)
            return Sequence.of((alike(call, tensor, shape, values) for shape in shapes), "list")
    return Sequence.of((alike(call, tensor, ANY_SHAPE, values) for _ in middles), "list")
