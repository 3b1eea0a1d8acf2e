"""Matrix products and distances."""

from __future__ import annotations

from torchsleuth.source.calls import Call
from torchsleuth.source.ops.common.dtypes import common_dtype, promote, wider
from torchsleuth.source.ops.common.literals import array_like
from torchsleuth.source.ops.common.ranges import NON_NEGATIVE
from torchsleuth.source.ops.common.registering import in_numpy, in_torch, on_tensor, refuse_other
from torchsleuth.source.ops.common.results import (
    combined,
    is_raw,
    library_of,
    raw,
    result,
    save_factors,
)
from torchsleuth.source.ops.common.sizes import (
    broadcast,
    require,
    require_fit,
    require_rank,
    trailing,
)
from torchsleuth.source.values import (
    ANY_RANGE,
    ANY_SHAPE,
    Shape,
    Tensor,
    Unknown,
    Value,
    unknown_size,
)

_KIND = "matmul-shape-mismatch"
_NAMES = ("input", "other")
_RANKS = {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot": (1, 1)}


def _product_shape(call: Call, first: Tensor, second: Tensor, names: tuple[str, str]) -> Shape:
    left, right = first.shape, second.shape
    if left.rank == 0 or right.rank == 0:
        return ANY_SHAPE
    if right.open and len(right.dims) < 2:
        return ANY_SHAPE
    inner = right.dims[0 if right.rank == 1 else -2]
    if not require(call, _KIND, first.size(-1), inner, *names, dim=-1):
        return ANY_SHAPE
    if right.rank == 1:
        return Shape(left.dims[:-1], left.open)
    if left.rank == 1:
        return Shape((*right.dims[:-2], right.dims[-1]), right.open)
    if left.open and len(left.dims) < 2:
        return Shape(right.dims[-1:], True)
    batches = Shape(left.dims[:-2], left.open), Shape(right.dims[:-2], right.open)
    batch = broadcast(call, *batches, *names, kind=_KIND)
    return Shape((*batch.dims, left.dims[-2], right.dims[-1]), batch.open)


def _multiplied(
    call: Call, first: Tensor, second: Tensor, shape: Shape, names: tuple[str, str] = _NAMES
) -> Tensor:
    if "numpy" in (first.library, second.library):
        dtype = wider(call, first.dtype, second.dtype, "numpy")
    else:
        dtype = common_dtype(call, names, first, second)
    is_free = any(is_raw(tensor) or tensor.role == "parameter" for tensor in (first, second))
    values = NON_NEGATIVE if first.values.low >= 0 and second.values.low >= 0 else ANY_RANGE
    operands = dict(zip(names, (first, second), strict=True))
    meaning = raw(call) if is_free else None
    made = combined(call, operands, shape, dtype, values, activation=meaning)
    made.contiguous = True if second.rank == 2 or first.rank == second.rank is not None else None
    # Autocast and broadcasting make copies, and backward then saves those instead of the operands.
    is_direct = second.rank in (1, 2) or (first.rank == second.rank and first.contiguous)
    if not call.autocast and (is_direct or call.name.endswith("bmm")):
        save_factors(
            call,
            *(
                t if t.contiguous is not False or t.rank == 2 else t.derive()
                for t in (first, second)
            ),
        )
    return made


def _fixed_ranks(
    call: Call, word: str, tensors: tuple[Tensor, Tensor], names: tuple[str, str]
) -> Shape:
    ranks = _RANKS[word]
    if not all(map(require_rank, (call, call), (_KIND, _KIND), names, tensors, ranks)):
        return ANY_SHAPE
    first, second = (
        tensor.updated(shape=Shape(trailing(tensor, rank)))
        for tensor, rank in zip(tensors, ranks, strict=True)
    )
    if word == "bmm" and not require(call, _KIND, first.size(0), second.size(0), *names, dim=-3):
        return ANY_SHAPE
    return _product_shape(call, first, second, names)


def _second(call: Call) -> Tensor | None:
    for alias in ("mat2", "vec", "tensor", "vec2"):
        if alias in call.operands:
            call.operands["other"] = call.operands.pop(alias)
    if library_of(call) == "numpy":
        return array_like(call, call.value("other"))
    refuse_other(call, "other")
    return call.tensor("other")


@on_tensor(*in_torch("matmul"), "operator.matmul", "torch.linalg.matmul", signature="other")
@on_tensor("numpy.matmul", signature="other")
@on_tensor(*in_numpy("dot"), signature="other")
def matmul(call: Call, tensor: Tensor) -> Value:
    other = _second(call)
    if other is None or (call.name.endswith(".dot") and other.rank not in (1, 2)):
        return Unknown()
    return _multiplied(call, tensor, other, _product_shape(call, tensor, other, _NAMES))


@on_tensor(*in_torch("mm"), signature="other")
@on_tensor(*in_torch("bmm"), signature="other")
@on_tensor(*in_torch("mv"), signature="other")
@on_tensor(*in_torch("dot"), signature="other")
def strict_product(call: Call, tensor: Tensor) -> Value:
    other = _second(call)
    if other is None or (tensor.presumed and call.name == "Tensor.dot"):
        return Unknown()
    shape = _fixed_ranks(call, call.name.rpartition(".")[2], (tensor, other), _NAMES)
    return _multiplied(call, tensor, other, shape)


@on_tensor(*in_torch("addmm"), signature="mat1, mat2, scaled")
@on_tensor(*in_torch("baddbmm"), signature="mat1, mat2, scaled")
def product_and_sum(call: Call, tensor: Tensor) -> Value:
    first, second = call.tensor("mat1"), call.tensor("mat2")
    if first is None or second is None or "scaled" in call.operands:
        return Unknown()
    word, names = "bmm" if "bmm" in call.name else "mm", ("mat1", "mat2")
    made = _multiplied(call, first, second, _fixed_ranks(call, word, (first, second), names), names)
    require_fit(call, tensor.shape, made.shape, "input", "mat2")
    dtype = made.dtype and common_dtype(call, ("input", "mat2"), tensor, made)
    return result(call, (made, tensor), made.shape, dtype, activation=made.activation)


@on_tensor(*in_torch("outer", "ger"), signature="other")
@on_tensor("numpy.outer", signature="other")
def outer(call: Call, tensor: Tensor) -> Value:
    other = _second(call)
    if other is None:
        return Unknown()
    if library_of(call) == "torch":
        all(map(require_rank, (call, call), (_KIND, _KIND), _NAMES, (tensor, other), (1, 1)))
    shape = Shape(tuple(t.shape.numel or unknown_size() for t in (tensor, other)))
    return combined(call, {"input": tensor, "other": other}, shape, promote(call, tensor, other))


@on_tensor("torch.cdist", signature="other, p")
def pairwise_distances(call: Call, tensor: Tensor) -> Value:
    other = call.tensor("other")
    if other is None or other.rank in (0, 1):
        return Unknown()
    *batch, rows, columns = trailing(other, 2)
    turned = other.updated(shape=Shape((*batch, columns, rows), other.shape.open))
    shape, dtype = (
        _product_shape(call, tensor, turned, _NAMES),
        common_dtype(call, _NAMES, tensor, other),
    )
    return combined(call, {"input": tensor, "other": other}, shape, dtype, NON_NEGATIVE)
