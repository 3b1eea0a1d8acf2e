"""Linear algebra on the last two dimensions, and diagonals."""

from __future__ import annotations

from functools import partial
from itertools import zip_longest

from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.arguments import axes_of, axis_of, items_of, size_of
from torchsleuth.source.ops.common.dtypes import common_dtype, dtype_argument, promote
from torchsleuth.source.ops.common.ranges import NON_NEGATIVE, in_part
from torchsleuth.source.ops.common.registering import in_torch, on_tensor
from torchsleuth.source.ops.common.results import combined, created, library_of, result, view
from torchsleuth.source.ops.common.sizes import (
    INVALID,
    broadcast,
    broadcastable,
    require,
    require_rank,
    with_trailing,
)
from torchsleuth.source.values import (
    ANY_SHAPE,
    ONE,
    Number,
    Sequence,
    Shape,
    Tensor,
    Unknown,
    Value,
    equal,
    maximum,
    minimum,
    unknown_size,
)

_MATMUL = "matmul-shape-mismatch"
_MAX_ROWS = 10_000
# Each entry gives the results' last dimensions, then the results' names. The input has m rows and n
# columns, and k is the lesser.
_SQUARE = {
    "linalg.inv inverse linalg.cholesky cholesky linalg.matrix_exp matrix_exp": ("nn", ""),
    "linalg.det det logdet": ("", ""),
    "linalg.slogdet slogdet": (",", "sign logabsdet"),
    "linalg.eigvalsh": ("n", ""),
    "linalg.eigh": ("n,nn", "eigenvalues eigenvectors"),
}
_OBLONG = {
    "linalg.pinv pinverse": ("nm", ""),
    "linalg.svdvals": ("k", ""),
    "linalg.qr qr": ("mk,kn", "Q R"),
    "linalg.svd": ("mm,k,nn", "U S Vh"),
    "svd": ("mk,k,nk", "U S V"),
    "trace": ("", ""),
}


def _decomposed(spelling: str, fields: str, is_square: bool, call: Call, tensor: Tensor) -> Value:
    options = call.operands.keys() - {"input", "upper", "UPLO"}
    if call.text("mode") == "reduced" or call.flag("some", False):
        options -= {"mode", "some"}
    if options == {"full_matrices"} and (is_full := call.flag("full_matrices", True)) is not None:
        spelling = spelling if is_full else "mk,k,kn"
    elif options or call.open:
        return Unknown()
    if tensor.rank in (0, 1):
        require_rank(call, INVALID, "input", tensor, 2)
    if tensor.rank in (0, 1) or (tensor.presumed and call.name.startswith("Tensor.")):
        return Unknown()
    rows, columns = tensor.size(-2), tensor.size(-1)
    if is_square:
        message = "the matrix must be square, but has {} rows and {} columns"
        require(call, INVALID, rows, columns, "input", dim=-2, message=message)
    sizes = {"m": rows, "n": columns, "k": minimum(rows, columns)}
    dtype = tensor.dtype if tensor.dtype and "float" in tensor.dtype.name else None
    parts = [
        result(call, (tensor,), with_trailing(tensor, 2, map(sizes.__getitem__, part)), dtype)
        for part in spelling.split(",")
    ]
    return Sequence.of(parts, fields=tuple(fields.split())) if fields else parts[0]


for _table in (_SQUARE, _OBLONG):
    for _words, _results in _table.items():
        _names = [
            name
            for word in _words.split()
            for name in ((f"torch.{word}",) if "." in word else in_torch(word))
        ]
        _signature = "full_matrices" if _words == "linalg.svd" else "option"
        on_tensor(*_names, signature=_signature)(partial(_decomposed, *_results, _table is _SQUARE))


@on_tensor("torch.linalg.solve", "torch.linalg.solve_triangular", signature="other")
def solve(call: Call, tensor: Tensor) -> Value:
    other = call.tensor("other")
    if other is None or not tensor.rank or not other.rank or "left" in call.operands:
        return Unknown()
    # If `other` has one dimension fewer than the matrices, it may be a batch of vectors.
    count = min(other.rank, 2)
    if other.rank == tensor.rank - 1 > 1 or tensor.rank == 1:
        if call.name.endswith("triangular") or not all(
            map(equal, tensor.shape.dims, other.shape.dims)
        ):
            return Unknown()
        count = 1
    require(call, _MATMUL, tensor.size(-1), other.size(-count), "input", "other", dim=-1)
    batches = with_trailing(tensor, 2, ()), with_trailing(other, count, ())
    batch = broadcast(call, *batches, "input", "other", kind=_MATMUL)
    shape = Shape((*batch.dims, *other.shape.dims[-count:]), batch.open)
    return combined(call, {"input": tensor, "other": other}, shape, promote(call, tensor, other))


@on_tensor("torch.tensordot", signature="other, dims")
def tensordot(call: Call, tensor: Tensor) -> Value:
    other, count = call.tensor("other"), call.integer("dims", 2)
    if other is None or tensor.rank is None or other.rank is None:
        return Unknown()
    lists = items_of(call.value("dims")) or ()
    if count is not None and 0 <= count <= min(tensor.rank, other.rank):
        axes = [list(range(-count, 0)), list(range(-other.rank, count - other.rank))]
    else:
        found = (axes_of(call, t, "dims", v) for t, v in zip((tensor, other), lists, strict=False))
        axes = [one for one in found if one is not None]
    if len(axes) != 2 or len(axes[0]) != len(axes[1]) or not (tensor.rank and other.rank):
        return Unknown()
    for own, theirs in zip(*axes, strict=True):
        sizes = tensor.size(own), other.size(theirs)
        require(call, _MATMUL, *sizes, "input", "other", holds=broadcastable, dim=own)
    dims = tuple(
        size
        for operand, summed in zip((tensor, other), axes, strict=True)
        for axis, size in enumerate(operand.shape.dims, -len(operand.shape.dims))
        if axis not in summed
    )
    dtype = common_dtype(call, ("input", "other"), tensor, other)
    return combined(call, {"input": tensor, "other": other}, Shape(dims), dtype)


@on_tensor(*in_torch("kron"), signature="other")
def kronecker(call: Call, tensor: Tensor) -> Value:
    other = call.tensor("other")
    if other is None or tensor.rank is None or other.rank is None:
        return Unknown()
    pairs = zip_longest(tensor.shape.dims[::-1], other.shape.dims[::-1], fillvalue=ONE)
    shape = Shape(tuple(first * second for first, second in pairs)[::-1])
    return combined(call, {"input": tensor, "other": other}, shape, promote(call, tensor, other))


@on_tensor(*in_torch("cross"), "torch.linalg.cross", signature="other, dim")
def cross(call: Call, tensor: Tensor) -> Value:
    other = call.tensor("other")
    if other is None or (tensor.presumed and call.name == "Tensor.cross"):
        return Unknown()
    if (call.given("dim") or "linalg" in call.name) and (axis := axis_of(call, tensor, "dim", -1)):
        message = "the dimension has size {}, but a cross product needs {}"
        require(call, INVALID, tensor.size(axis), Number(3), "input", dim=axis, message=message)
    shape = Shape(*broadcast(call, tensor.shape, other.shape, "input", "other"))
    return combined(call, {"input": tensor, "other": other}, shape, promote(call, tensor, other))


@on_tensor(*in_torch("diagonal"), signature="offset, dim1, dim2")
def diagonal_of(call: Call, tensor: Tensor) -> Value:
    first, second = axis_of(call, tensor, "dim1", 0), axis_of(call, tensor, "dim2", 1)
    offset = call.integer("offset", 0)
    if first is None or second is None or offset is None or not tensor.rank or first == second:
        return (
            Unknown()
            if tensor.presumed
            else view(call, tensor, ANY_SHAPE, values=in_part(tensor.values))
        )
    rows, columns = tensor.size(first) + min(offset, 0), tensor.size(second) - max(offset, 0)
    dims = enumerate(tensor.shape.dims, -tensor.rank)
    kept = [size for axis, size in dims if axis not in (first, second)]
    shape = Shape((*kept, maximum(minimum(rows, columns), Number(0))))
    return view(call, tensor, shape, values=in_part(tensor.values))


@on_tensor(*in_torch("diag_embed"), signature="offset, dim1, dim2")
def with_diagonal(call: Call, tensor: Tensor) -> Value:
    offset = call.integer("offset", 0)
    if offset is None or (call.integer("dim1", -2), call.integer("dim2", -1)) != (-2, -1):
        return Unknown()
    size = tensor.size(-1) + abs(offset)
    return result(call, (tensor,), with_trailing(tensor, 1, (size, size)), tensor.dtype)


@operation("torch.tril_indices", "torch.triu_indices", signature="row, col, offset")
@operation("numpy.tril_indices", "numpy.triu_indices", signature="row, offset, col, *, k, m")
@operation("numpy.diag_indices", signature="row")
def triangle_indices(call: Call) -> Value:
    rows, offset = call.integer("row"), call.integer("k" if "k" in call.operands else "offset", 0)
    columns = size_of(call.value("col") or call.value("m") or call.value("row")).integer
    count = unknown_size()
    if "diag" in call.name:
        count = size_of(call.value("row"))
    elif rows is not None and columns is not None and offset is not None and rows < _MAX_ROWS:
        is_lower = "tril" in call.name
        below = sum(min(max(row + offset + is_lower, 0), columns) for row in range(rows))
        origins = call.origins(*(operand.value for operand in call.operands.values()))
        count = Number(below if is_lower else rows * columns - below, origins)
    dtype = dtype_argument(call, "int64")
    if library_of(call) == "numpy":
        return Sequence.of(created(call, Shape((count,)), dtype, NON_NEGATIVE) for _ in "ij")
    return created(call, Shape((Number(2), count)), dtype, NON_NEGATIVE)


@operation("torch.block_diag", signature="*tensors")
def blocks(call: Call) -> Value:
    items = items_of(call.value("tensors")) or ()
    tensors = tuple(item for item in items if type(item) is Tensor and item.rank == 2)
    if not tensors or len(tensors) < len(items):
        return Unknown()
    dims = (sum((tensor.size(axis) for tensor in tensors), Number(0)) for axis in (0, 1))
    return result(call, tensors, Shape(tuple(dims)), None)
