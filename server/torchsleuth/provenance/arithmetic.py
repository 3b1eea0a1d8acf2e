"""Evaluates an integer expression, given the values that its names held."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable

from torchsleuth.provenance.graph import Shape, Sizes

_LARGEST, _LARGEST_POWER = 2**62, 32
OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_FUNCTIONS: dict[str, Callable[[list[int]], int]] = {"min": min, "max": max, "int": max}


def whole_number(node: ast.AST, sizes: Sizes) -> int | None:
    value = _value(node, sizes)
    return value if isinstance(value, int) and abs(value) < _LARGEST else None


def combined(kind: type[ast.operator], left: int, right: int) -> int | None:
    is_undefined = kind in (ast.FloorDiv, ast.Mod) and not right
    is_unwieldy = kind is ast.Pow and not (0 <= right <= _LARGEST_POWER and abs(left) < 2**32)
    if kind not in OPERATORS or is_undefined or is_unwieldy:
        return None
    return OPERATORS[kind](left, right)


def spelling(node: ast.AST) -> str:
    """Returns the expression's key in `Sizes`, such as `cfg['dim']`, or "" if it has none."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(owner, name) if start := spelling(owner):
            return f"{start}.{name}"
        case ast.Subscript(owner, ast.Constant(str(key))) if start := spelling(owner):
            return f"{start}[{key!r}]"
    return ""


def _value(node: ast.AST, sizes: Sizes) -> int | Shape | None:
    if isinstance(node, ast.Attribute) and node.attr == "ndim":
        return _rank(node.value, sizes)
    if name := spelling(node):
        return sizes.get(name)
    match node:
        case ast.Constant(value) if type(value) is int:
            return value
        case ast.UnaryOp(ast.USub(), operand):
            number = whole_number(operand, sizes)
            return None if number is None else -number
        case ast.BinOp(left, kind, right):
            first, second = whole_number(left, sizes), whole_number(right, sizes)
            return None if first is None or second is None else combined(type(kind), first, second)
        case ast.Subscript(owner, index):
            return _item(_value(owner, sizes), whole_number(index, sizes))
        case ast.Call():
            return _called(node, sizes)
    return None


def _rank(tensor: ast.AST, sizes: Sizes) -> int | None:
    shape = sizes.get(f"{spelling(tensor)}.shape")
    return len(shape) if isinstance(shape, tuple) else None


def _item(items: int | Shape | None, index: int | None) -> int | None:
    if not isinstance(items, tuple) or index is None or not -len(items) <= index < len(items):
        return None
    return items[index]


def _called(call: ast.Call, sizes: Sizes) -> int | Shape | None:
    match call:
        case ast.Call(ast.Name("len"), [sized]) if name := spelling(sized):
            return sizes.get(f"len({name})", _item(sizes.get(f"{name}.shape"), 0))
        case ast.Call(ast.Attribute(owner, "size"), axes):
            shape = sizes.get(f"{spelling(owner)}.shape")
            return _item(shape, whole_number(axes[0], sizes)) if axes else shape
        case ast.Call(ast.Attribute(owner, "dim"), []):
            return _rank(owner, sizes)
        case ast.Call(ast.Name("sum"), [summed], []):
            items = _value(summed, sizes)
            is_known = isinstance(items, tuple) and None not in items
            return sum(filter(None, items)) if isinstance(items, tuple) and is_known else None
        case ast.Call(ast.Attribute(owner, "numel"), []):
            shape = sizes.get(f"{spelling(owner)}.shape")
            known = [size for size in shape if size is not None] if isinstance(shape, tuple) else []
            return math.prod(known) if shape == tuple(known) else None
        case ast.Call(ast.Name(name), [_, *_] as arguments, []) if name in _FUNCTIONS:
            numbers = [whole_number(argument, sizes) for argument in arguments]
            known = [number for number in numbers if number is not None]
            return _FUNCTIONS[name](known) if known == numbers else None
    return None
