"""Element types: reading them, promoting them, and requiring them."""

from __future__ import annotations

from collections.abc import Container

from torchsleuth.source.arrays import may_be_numpys
from torchsleuth.source.calls import Call
from torchsleuth.source.values import DType, Library, Number, Tensor, Text, Value, merge_origins

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("uint8", "int8", "int16", "int32", "int64")
INDICES = ("int64", "int32")
HALVES = ("float16", "bfloat16")

TENSOR_TYPES = {
    "FloatTensor": "float32",
    "DoubleTensor": "float64",
    "HalfTensor": "float16",
    "BFloat16Tensor": "bfloat16",
    "LongTensor": "int64",
    "IntTensor": "int32",
    "ShortTensor": "int16",
    "CharTensor": "int8",
    "ByteTensor": "uint8",
    "BoolTensor": "bool",
}
_PYTHON_TYPES = {"float": "float64", "double": "float64", "int": "int64", "bool": "bool"}
_ORDER = {name: rank for rank, name in enumerate(("bool", *INTEGERS, *FLOATS))}
_CATEGORIES = {"bool": 0} | dict.fromkeys(INTEGERS, 1) | dict.fromkeys(FLOATS, 2)
_NUMBER_CATEGORIES = {"bool": 0, "int": 1, "float": 2}
_WIDER = {("uint8", "int8"): "int16", ("float16", "bfloat16"): "float32"}
_WIDER_IN_NUMPY = {
    ("int16", "float16"): "float32",
    ("int32", "float16"): "float64",
    ("int64", "float16"): "float64",
    ("int32", "float32"): "float64",
    ("int64", "float32"): "float64",
}


def chosen(call: Call, name: str) -> DType:
    """The dtype called `name`, with this call as its origin."""
    return DType(name, (call.origin,))


def default_float(library: str) -> str:
    return "float64" if library == "numpy" else "float32"


def is_float(dtype: DType | None) -> bool:
    return dtype is not None and dtype.name in FLOATS


def is_whole(dtype: DType | None) -> bool:
    """Whether it is sure to be an integer type or bool."""
    return dtype is not None and _CATEGORIES.get(dtype.name, 2) < 2


def is_named(dtype: DType | None, *names: str) -> bool:
    return dtype is not None and dtype.name in names


def category(dtype: DType | None) -> int | None:
    """0 for bool, 1 for integers and 2 for floats."""
    return _CATEGORIES.get(dtype.name) if dtype else None


def as_dtype(call: Call, value: Value | None) -> DType | None:
    """The dtype that a constant, a Python type, a tensor type or a string names."""
    if type(value) is DType:
        return DType(value.name, merge_origins(value.origins, (call.origin,)))
    spelled = value.name if type(value) is Library else value.value if type(value) is Text else None
    word = (spelled or "").rpartition(".")[2]
    name = word if word in _ORDER else _PYTHON_TYPES.get(word) or TENSOR_TYPES.get(word)
    return chosen(call, name) if name else None


def dtype_argument(call: Call, default: DType | str | None) -> DType | None:
    value = call.value("dtype")
    if value is not None:
        return as_dtype(call, value)
    return chosen(call, default) if isinstance(default, str) else default


def promote(call: Call, first: Tensor | Number, second: Tensor | Number) -> DType | None:
    """The dtype of the result of arithmetic on two operands."""
    if isinstance(first, Number):
        return None if isinstance(second, Number) else _with_number(call, second, first)
    if isinstance(second, Number):
        return _with_number(call, first, second)
    if first.dtype is None or second.dtype is None or first.dtype.name == second.dtype.name:
        return second.dtype and first.dtype
    if first.library != second.library:
        # A tensor and a NumPy value: a scalar acts as a Python number, but with an array NumPy
        # computes the result, by its own rules.
        is_left_to_numpy = first.shape.dims and second.shape.dims
        return wider(call, first.dtype, second.dtype, "numpy") if is_left_to_numpy else None
    if category(first.dtype) == category(second.dtype) or first.library == "numpy":
        # A 0-d tensor takes the dtype of a tensor that has dimensions, as a Python number does.
        for weak, strong in ((first, second), (second, first)):
            if not weak.shape.dims and (strong.shape.dims or strong.shape.open or weak.shape.open):
                is_sure = weak.rank == 0 and strong.shape.dims and first.library == "torch"
                return strong.dtype if is_sure else None
    return wider(call, first.dtype, second.dtype, first.library)


def wider(call: Call, first: DType | None, second: DType | None, library: str) -> DType | None:
    """The dtype that two dtypes are promoted to."""
    if first is None or second is None or first.name == second.name:
        return second and first
    if first.name not in _ORDER or second.name not in _ORDER:
        return None
    narrow, wide = sorted((first, second), key=lambda dtype: _ORDER[dtype.name])
    pair = (narrow.name, wide.name)
    name = _WIDER.get(pair) or (_WIDER_IN_NUMPY.get(pair) if library == "numpy" else None)
    return DType(name or wide.name, merge_origins(wide.origins, (call.origin,)))


def _with_number(call: Call, tensor: Tensor, number: Number) -> DType | None:
    own = category(tensor.dtype)
    is_widest = is_named(tensor.dtype, "float64", "int64")
    if tensor.library == "numpy" and not is_widest and may_be_numpys(number):
        return None  # From NumPy 2 on, a NumPy scalar's own dtype affects the result.
    if own == 2:
        return tensor.dtype
    if own is None or number.kind is None:
        return None
    if _NUMBER_CATEGORIES[number.kind] <= own:
        return tensor.dtype
    return chosen(call, "int64" if number.kind == "int" else default_float(tensor.library))


def floated(call: Call, dtype: DType | None, library: str) -> DType | None:
    """The result's dtype for an operation that always gives floats, such as `sqrt`."""
    if not is_whole(dtype):
        return dtype
    if library == "numpy" and not is_named(dtype, *INDICES):
        return None
    return chosen(call, default_float(library))


def require_dtype(
    call: Call, name: str, tensor: Tensor, allowed: Container[str], wanted: str
) -> bool:
    """Reports operand `name` unless its dtype is allowed. `wanted` is the one to suggest."""
    dtype = tensor.dtype
    if dtype is None or dtype.name in allowed or dtype.name not in _ORDER:
        return True
    if tensor.presumed or tensor.library == "numpy":
        return True
    message = f"`{name}` is {dtype.name}, but must be {wanted}"
    call.conflict("dtype-mismatch", message, name, found=dtype, expected=DType(wanted))
    return False


def require_float(call: Call, name: str, tensor: Tensor) -> bool:
    return require_dtype(call, name, tensor, FLOATS, "float32")


def common_dtype(call: Call, names: tuple[str, str], first: Tensor, second: Tensor) -> DType | None:
    """The result's dtype for a kernel that does not promote. Reports operands that differ.

    It is None if autocast may lower the precision.
    """
    found, expected = first.dtype, second.dtype
    may_cast = call.autocast is not False
    if found is None or expected is None or found.name == expected.name:
        dtype = found or expected
        return None if may_cast and not is_named(dtype, "float64") else dtype
    castable = (*HALVES, "float32")
    if may_cast and found.name in castable and expected.name in castable:
        return None
    if not first.presumed and not second.presumed:
        message = f"`{names[0]}` is {found.name}, but `{names[1]}` is {expected.name}"
        call.conflict(
            "dtype-mismatch", message, *names, found=found, expected=expected, variant="pair"
        )
    return None
