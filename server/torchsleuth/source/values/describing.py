"""One line about a value, for hovers, inlay hints and messages."""

from __future__ import annotations

from torchsleuth.source.values.base import Constant, Library, Text, Union, Value
from torchsleuth.source.values.bounds import INFINITY
from torchsleuth.source.values.containers import Mapping, Mutable, Sequence
from torchsleuth.source.values.numbers import Number
from torchsleuth.source.values.objects import Class, Function, Instance
from torchsleuth.source.values.tensors import ANY_SHAPE, Device, DType, Shape, Tensor

_MAX_SHOWN = 6


def describe(value: Value, depth: int = 0) -> str:
    """Describes a value, as in `float32 (32, 10) on cuda, in [0, 1]`, or `?` if it is unknown."""
    if depth > 2:
        return "..."
    if isinstance(value, Tensor):
        return _tensor(value, brief=depth > 0)
    if isinstance(value, Number):
        return describe_size(value)
    if isinstance(value, Mutable):
        return describe(value.content, depth)
    if isinstance(value, Sequence | Mapping):
        return _container(value, depth + 1)
    if isinstance(value, Union):
        return " or ".join(describe(option, depth + 1) for option in value.options)
    if isinstance(value, Text | Constant):
        return "str" if isinstance(value, Text) and value.value is None else repr(value.value)[:60]
    if isinstance(value, Device):
        return "device" if value.kind == "symbolic" else value.kind
    if isinstance(value, DType | Instance | Class | Function | Library):
        return value.name
    return "?"


def describe_size(number: Number) -> str:
    """Describes a size: `32`, `2*dim`, `4..11`, or `32 or 1` for a full and a short batch."""
    text = str(number)
    if text != "?":
        return text
    symbols = list(number.symbols.values())
    if any(origin.role == "batch" for origin in number.origins) and len(symbols) == 1:
        sizes = [choice.constant for choice in symbols[0].choices]
        if sorted(size or 0 for size in sizes) == list(number.bounds):
            return " or ".join(map(str, sizes))
    low, high = number.bounds
    return f"{low:g}..{high:g}" if low > -INFINITY and high < INFINITY else "?"


def describe_shape(shape: Shape) -> str:
    parts = ["..."] * shape.open + [describe_size(size) for size in shape.dims]
    return f"({', '.join(parts)}{',' if shape.rank == 1 else ''})"


def _tensor(tensor: Tensor, *, brief: bool) -> str:
    words = ["array"] if tensor.library == "numpy" else [] if tensor.dtype else ["tensor"]
    if tensor.dtype:
        words.insert(0, tensor.dtype.name)
    if tensor.shape != ANY_SHAPE:
        words.append(describe_shape(tensor.shape))
    if tensor.device and tensor.device.kind != "symbolic" and tensor.library == "torch":
        words.append(f"on {tensor.device.kind}{' if available' * tensor.device.if_available}")
    parts = [" ".join(words)]
    if not brief and tensor.values.low > -INFINITY and tensor.values.high < INFINITY:
        parts.append(f"in [{tensor.values.low:g}, {tensor.values.high:g}]")
    if not brief and tensor.grad.requires:
        parts.append("requires grad")
    return ", ".join(parts)


def _container(value: Sequence | Mapping, depth: int) -> str:
    if isinstance(value, Mapping):
        parts = [f"{key!r}: {describe(item, depth)}" for key, item in value.entries.items()]
        brackets = "{}"
    else:
        if value.rest is not None and not value.items:
            return f"{value.kind} of {describe_size(value.length)} x {describe(value.rest, depth)}"
        parts = [describe(item, depth) for item in value.items]
        brackets = "[]" if value.kind == "list" else "()"
    more = ["..."] * (value.rest is not None or len(parts) > _MAX_SHOWN)
    return brackets[0] + ", ".join(parts[:_MAX_SHOWN] + more) + brackets[1]
