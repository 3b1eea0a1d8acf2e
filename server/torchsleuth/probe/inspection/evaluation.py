"""Reads what an expression holds in a frame, without running any of the user's code."""

from __future__ import annotations

import ast
import collections
import inspect
import operator
import sys
from types import FrameType, MemberDescriptorType
from typing import Any

UNKNOWN: Any = object()

_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_ARRAY_ATTRIBUTES = ("shape", "ndim", "dtype")
_ARRAY_METHODS = ("size", "dim", "numel", "nelement")
_SIZED = (list, tuple, dict, set, frozenset, str, bytes, range, collections.deque)
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def is_tensor(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("torch"), "Tensor", ()))


def is_array(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("numpy"), "ndarray", ()))


def is_module(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("torch.nn"), "Module", ()))


def as_number(value: Any) -> Any:
    """A Python or NumPy number as a Python one, else None."""
    if issubclass(type(value), getattr(sys.modules.get("numpy"), "generic", ())):
        value = value.item()
    return value if type(value) in (bool, int, float) else None


def members_of(value: Any) -> dict[str, Any]:
    try:
        members = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return members if isinstance(members, dict) else {}


def length_of(value: Any) -> int | None:
    """Returns `len(value)` if that runs none of the user's code, else None."""
    kind = type(value)
    if is_tensor(value) or is_array(value):
        return int(value.shape[0]) if len(value.shape) else None
    measure = getattr(kind, "__len__", None)
    is_container = str(getattr(measure, "__module__", "")) == "torch.nn.modules.container"
    is_container = is_container and "_modules" in members_of(value)
    is_plain = issubclass(kind, _SIZED) and not inspect.isfunction(measure)
    return len(value) if is_container or is_plain else None


def evaluate(node: Any, frame: FrameType) -> Any:
    """The value, or `UNKNOWN`."""
    try:
        return _Evaluation(frame).of(node)
    except Exception:
        return UNKNOWN


class _Evaluation:
    """Evaluates syntax nodes, and raises wherever that would call unknown code."""

    def __init__(self, frame: FrameType) -> None:
        self._names = collections.ChainMap(dict(frame.f_locals), frame.f_globals)

    def of(self, node: Any) -> Any:
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        return method(node) if method else ast.literal_eval(node)

    def _name(self, node: Any) -> Any:
        return self._names[node.id]

    def _attribute(self, node: Any) -> Any:
        owner = self.of(node.value)
        if (is_tensor(owner) or is_array(owner)) and node.attr in _ARRAY_ATTRIBUTES:
            return getattr(owner, node.attr)
        members = members_of(owner)
        for table in _MODULE_TABLES if is_module(owner) else ():
            if node.attr in members.get(table, ()):
                return members[table][node.attr]
        if isinstance(owner, tuple) and node.attr in getattr(type(owner), "_fields", ()):
            return getattr(owner, node.attr)
        found = inspect.getattr_static(owner, node.attr)
        if isinstance(found, MemberDescriptorType):
            return found.__get__(owner)
        if node.attr not in members and hasattr(type(found), "__get__"):
            raise LookupError(node.attr)
        return found

    def _subscript(self, node: Any) -> Any:
        owner, key = self.of(node.value), self.of(node.slice)
        if type(key) not in (int, str, slice) or inspect.isfunction(type(owner).__getitem__):
            raise LookupError(key)
        if isinstance(owner, dict) and key in owner:
            return owner[key]
        if isinstance(owner, (list, tuple, str, range)) or is_array(owner):
            return owner[key]
        raise LookupError(key)

    def _index(self, node: Any) -> Any:
        return self.of(node.value)

    def _slice(self, node: Any) -> slice:
        return slice(*(end and self._number(end) for end in (node.lower, node.upper, node.step)))

    def _tuple(self, node: Any) -> tuple[Any, ...]:
        return tuple(map(self.of, node.elts))

    def _list(self, node: Any) -> list[Any]:
        return list(map(self.of, node.elts))

    def _number(self, node: Any) -> Any:
        number = as_number(self.of(node))
        if number is None:
            raise LookupError(node)
        return number

    def _binop(self, node: Any) -> Any:
        return _OPERATORS[type(node.op)](self._number(node.left), self._number(node.right))

    def _unaryop(self, node: Any) -> Any:
        signs: dict[type, int] = {ast.USub: -1, ast.UAdd: 1}
        return signs[type(node.op)] * self._number(node.operand)

    def _call(self, node: Any) -> Any:
        function = node.func
        if isinstance(function, ast.Attribute) and function.attr in _ARRAY_METHODS:
            owner = self.of(function.value)
            if is_tensor(owner) and not node.keywords:
                return getattr(owner, function.attr)(*map(self._number, node.args))
        elif isinstance(function, ast.Name) and function.id not in self._names:
            if function.id == "len" and length_of(self.of(node.args[0])) is not None:
                return length_of(self.of(node.args[0]))
            numeric: dict[str, Any] = {
                "int": int,
                "float": float,
                "abs": abs,
                "min": min,
                "max": max,
            }
            return numeric[function.id](*map(self._number, node.args))
        raise LookupError(node)
