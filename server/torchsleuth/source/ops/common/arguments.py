"""Reading the arguments that many operations take: sizes, dimensions and devices."""

from __future__ import annotations

from collections.abc import Iterable

from torchsleuth.source.calls import Call
from torchsleuth.source.ops.common.sizes import INVALID, Dims, Squeezed, unknown_dims
from torchsleuth.source.values import (
    ANY_SHAPE,
    Device,
    Number,
    Sequence,
    Shape,
    Tensor,
    Text,
    Value,
    as_number,
    as_tensor,
    is_none,
    unknown_size,
    unwrapped,
)

MAX_RANK = 12


def size_of(value: Value | None) -> Number:
    number = as_number(unwrapped(value))
    return unknown_size() if number is None or number.kind == "float" else number


def items_of(value: Value | None) -> tuple[Value, ...] | None:
    """The elements of a sequence, if all are known."""
    if type(value) is Tensor and value.library == "numpy" and value.rank == 1:
        return value.elements
    return value.items if type(value) is Sequence and value.complete else None


def shape_of(value: Value | None) -> Shape:
    """The shape given by a size, a sequence of sizes or a variadic argument."""
    if type(unwrapped(value)) is Number:
        return Shape((size_of(value),))
    items = items_of(value)
    if items is None or len(items) > MAX_RANK:
        return ANY_SHAPE
    return Shape(tuple(map(size_of, items)))


def spread_argument(call: Call, name: str, *keywords: str) -> Value | None:
    """A variadic argument, which may also be one sequence, or be given under a keyword."""
    for keyword in keywords:
        if keyword in call.operands:
            return call.operands[keyword].value
    value = call.value(name) or Sequence.of(())
    items = items_of(value)
    if items is not None and len(items) == 1 and type(items[0]) is not Number:
        value = items[0]
    if name in ("sizes", "shape"):
        require_whole(call, items_of(value) or (), name)
    return value


def require_whole(call: Call, sizes: Iterable[Value | None], *names: str) -> None:
    """Reports a size that is a float, such as `8 / 2`."""
    for size in sizes:
        if type(size) is Number and type(size.constant) is float and size.kind == "float":
            message = f"a size must be an int, but is the float {size.constant}"
            call.conflict(INVALID, message, *names, found=size, variant="float")
            return


def setting(call: Call, name: str) -> Value | None:
    """Returns an argument or, for a layer, the current value of the attribute that stores it."""
    value = call.attribute(name) if call.layer and name not in call.operands else None
    if value is None:
        return call.value(name)
    return None if is_none(value) else value


def per_dimension(value: Value | None, count: int, default: int | None = None) -> Dims:
    """Expands an argument such as `kernel_size` to one number for each of `count` dimensions."""
    if value is None and default is not None:
        return (Number(default),) * count
    if type(value := unwrapped(value)) is Number:
        return (value,) * count
    items = items_of(value)
    if items is None or len(items) not in (1, count):
        return unknown_dims(count)
    return tuple(map(size_of, items)) * (count // len(items))


def parameter(call: Call, name: str) -> Tensor:
    """A layer's parameter, or the function's argument of that name."""
    is_held = call.layer is not None and not call.name.endswith("._conv_forward")
    tensor = as_tensor(call.attribute(name)) if is_held else call.tensor(name)
    return tensor or Tensor(presumed=True)


def dim_name(call: Call) -> str:
    return "axis" if "axis" in call.operands else "dim"


def axis_of(call: Call, tensor: Tensor, name: str, default: int | None = None) -> int | None:
    """The dimension that an argument names, counted from the end; None if it is unknown."""
    return resolve_axis(call, tensor.shape, call.number(name, default), name)


def resolve_axis(
    call: Call, shape: Shape, number: Number | None, name: str, extra: int = 0
) -> int | None:
    """Converts a dimension to its negative index, and reports it if it is out of range.

    `extra` is the number of dimensions that the operation adds, as `unsqueeze` adds one.
    """
    index = number.integer if number else None
    if index is None or shape.open:
        return index if index is not None and index < 0 else None
    rank = len(shape.dims) + extra
    limit = max(rank, 1)
    kind, message = "dimension-out-of-range", f"there is no dimension {index}"
    if not -limit <= index < limit:
        expected = Number(len(shape.dims))
        call.conflict(kind, message, name, "input", found=number, expected=expected)
        return None
    if type(shape) is Squeezed and rank > 1 and index in (rank - 1, -rank):
        expected = Number(len(shape.dims) - 1, (*shape.batch.origins, shape.origin))
        call.conflict(
            kind, message, name, "input", found=number, expected=expected, certain=False,
            variant="squeeze",
        )  # fmt: skip
    return index - limit if index >= 0 else index


def axes_of(call: Call, tensor: Tensor, name: str, value: Value | None) -> list[int] | None:
    """Like `axis_of`, for one dimension or several."""
    items = (value,) if type(unwrapped(value)) is Number else items_of(value)
    if not items:
        return None
    axes = [resolve_axis(call, tensor.shape, as_number(unwrapped(item)), name) for item in items]
    known = [axis for axis in axes if axis is not None]
    if len(set(known)) < len(known) and "roll" not in call.name:
        call.conflict(INVALID, "a dimension is named twice", name, "input", found=value)
    return known if len(set(known)) == len(axes) else None


def host(call: Call) -> Device:
    return Device("cpu", None, (call.origin,))


def device_argument(call: Call, like: Tensor | None = None) -> Device | None:
    value = call.value("device")
    if value is not None:
        return call.device(value)
    return like.device if like else host(call)


def keep_defaults(call: Call, **defaults: float | str) -> None:
    """Stores the defaults of omitted arguments as attributes, in a layer's `__init__`."""
    for name, default in defaults.items():
        if name not in call.operands and not call.open:
            call.set_attribute(name, Text(default) if isinstance(default, str) else Number(default))
