"""Tests for the cases in which NumPy's values and calls behave unlike torch's."""

from __future__ import annotations

from collections.abc import Mapping

from torchsleuth.source.trace import Operand
from torchsleuth.source.values import Library, Number, Sequence, Tensor, Text, Unknown, Value

_NUMBER_TYPES = ("float", "double", "half", "int", "uint", "long", "bool")


def is_numpy_name(name: str) -> bool:
    return name.startswith(("numpy.", "ndarray."))


def is_array(value: Value | None) -> bool:
    return type(value) is Tensor and value.library == "numpy"


def may_be_scalar(value: Value | None) -> bool:
    """Whether it may be a NumPy scalar, which is held as an array but acts as a number."""
    return type(value) is Tensor and value.library == "numpy" and not value.shape.dims


def may_be_numpys(number: Number) -> bool:
    """Whether a number may have a NumPy type, as `np.sqrt(4)` does."""
    return any(o.role == "operation" and o.note.startswith("numpy.") for o in number.origins)


def asks_for_other_elements(operands: Mapping[str, Operand]) -> bool:
    """Whether `dtype` names objects, strings or records, which have rules of their own."""
    dtype = operands["dtype"].value if "dtype" in operands else None
    if type(dtype) is Unknown:
        return any(origin.note == "numpy.dtype" for origin in dtype.origins)
    if type(dtype) is Library:
        return not dtype.name.rpartition(".")[2].startswith(_NUMBER_TYPES)
    if type(dtype) is Text and dtype.value is not None:
        return not (dtype.value.startswith(_NUMBER_TYPES) and dtype.value.isalnum())
    return type(dtype) is Sequence
