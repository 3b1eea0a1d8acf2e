"""Works out the shape, dtype and range of a tensor made from nested lists and numbers."""

from __future__ import annotations

from typing import NamedTuple

from torchsleuth.source.arrays import may_be_numpys
from torchsleuth.source.calls import Call
from torchsleuth.source.ops.common.dtypes import chosen, default_float, is_named, wider
from torchsleuth.source.ops.common.ranges import filled, sole_element
from torchsleuth.source.ops.common.results import library_of
from torchsleuth.source.ops.common.sizes import require
from torchsleuth.source.values import (
    ANY_RANGE,
    ANY_SHAPE,
    NO_GRAD,
    SCALAR,
    DType,
    Number,
    Range,
    Sequence,
    Shape,
    Tensor,
    Union,
    Unknown,
    Value,
    unknown_size,
)

_MAX_DEPTH = 6
_NUMBER_TYPES = {"bool": "bool", "int": "int64"}


class Literal(NamedTuple):
    shape: Shape = ANY_SHAPE
    dtype: DType | None = None
    values: Range = ANY_RANGE


def read_literal(call: Call, value: Value | None, depth: int = 0) -> Literal:
    if type(value) is Tensor:
        # Inside a list, torch reads a tensor of one element as a number.
        is_number = depth and value.library == library_of(call) == "torch" and value.rank != 0
        return Literal(ANY_SHAPE if is_number else value.shape, value.dtype, value.values)
    if type(value) is Number:
        floats = default_float(library_of(call))
        dtype = chosen(call, _NUMBER_TYPES.get(value.kind, floats)) if value.kind else None
        if is_named(dtype, "float32") and may_be_numpys(value):
            dtype = None
        return Literal(SCALAR, dtype, filled(call, value))
    if type(value) is Union:
        return _merged(call, [read_literal(call, option, depth) for option in value.options])
    if type(value) is not Sequence or depth == _MAX_DEPTH or value.kind in ("set", "iterator"):
        return Literal()
    if not value.elements:
        return Literal(Shape((value.length,)), chosen(call, default_float(library_of(call))))
    parts = [read_literal(call, item, depth + 1) for item in value.elements]
    rows = [part.shape.dims[0] for part in parts if part.shape.dims and not part.shape.open]
    if value.complete and library_of(call) == "torch":
        kind = "concat-shape-mismatch"
        all(require(call, kind, row, rows[0], "input", variant="ragged") for row in rows[1:])
    inner = _merged(call, parts)
    if inner.shape.open:
        return inner
    return inner._replace(shape=Shape((value.length, *inner.shape.dims)))


def _merged(call: Call, parts: list[Literal]) -> Literal:
    """Merges the items of a list. They must share a shape, so any known shape stands for all."""
    shapes = [part.shape for part in parts if not part.shape.open]
    shape = shapes[0] if shapes else ANY_SHAPE
    if any(other.rank != shape.rank for other in shapes):
        shape = ANY_SHAPE
    elif shape.dims and len(shapes) > 1:
        columns = zip(*(other.dims for other in shapes), strict=True)
        shape = Shape(
            tuple(c[0] if all(c[0].same(size) for size in c) else unknown_size() for c in columns)
        )
    dtype, values = parts[0].dtype, parts[0].values
    for part in parts[1:]:
        dtype = wider(call, dtype, part.dtype, library_of(call))
        values = values.union(part.values)
    return Literal(shape, dtype, values)


def unboxed(call: Call, value: Value | None) -> Value | None:
    """Converts a NumPy scalar to a plain number, for use as a size or a limit."""
    is_scalar = type(value) is Tensor and value.library == "numpy" and value.rank == 0
    return sole_element(call, value) if is_scalar and type(value) is Tensor else value


def array_like(call: Call, value: Value | None) -> Tensor | None:
    """Reads an operand of a NumPy function, which accepts lists and numbers as arrays."""
    if type(value) is Tensor:
        return value if value.library == "numpy" else Tensor(library="numpy", presumed=True)
    if type(value) is Unknown:
        return Tensor(origins=value.origins, library="numpy", presumed=True)
    if type(value) not in (Sequence, Number):
        return None
    shape, dtype, values = read_literal(call, value)
    return Tensor(shape, dtype, None, values, NO_GRAD, origins=(call.origin,), library="numpy")
