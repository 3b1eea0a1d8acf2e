"""Classes derived from `enum.Enum`, and their members."""

from __future__ import annotations

import ast

from torchsleuth.source.interpreter.comparisons import NO_KEY, key_of
from torchsleuth.source.values import (
    Class,
    Deferred,
    Function,
    Number,
    Origin,
    Sequence,
    Span,
    Text,
    Unknown,
    Value,
)


def is_enumeration(cls: Class) -> bool:
    return any(base.startswith("enum.") for base in cls.libraries)


def member(cls: Class, name: str, value: Value) -> Value:
    """A member that is also a number or a string is held as that."""
    if any(base.endswith(("IntEnum", "StrEnum", ".str")) for base in cls.libraries):
        return value
    holder = Unknown(name)
    holder.views.update(value=value, name=Text(name))
    return holder


def members(cls: Class) -> Sequence:
    """A second name for a value is no further member."""
    distinct: dict[object, Value] = {}
    for name, value in cls.attributes.items():
        if name.startswith("_") or type(value) in (Function, Deferred, Class):
            continue
        key = key_of(value)
        distinct.setdefault(value if key is NO_KEY else key, member(cls, name, value))
    if not distinct:  # A base of other enumerations, for whose members it may stand.
        return Sequence.repeating(Unknown(), kind="list")
    return Sequence.of(distinct.values(), "list", (Origin(cls.span),))


def number_members(cls: Class, node: ast.ClassDef) -> None:
    """`auto()` counts on from the member before it, and from 1."""
    if not {"enum.Enum", "enum.IntEnum"}.intersection(cls.libraries):
        return
    last: Value = Number(0)
    for statement in node.body:
        match statement:
            case ast.FunctionDef(name="_generate_next_value_"):
                return
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if name in cls.attributes:
                if type(last) is Number and last.integer is not None and _is_automatic(value):
                    origin = Origin(Span(cls.span.file, value), "operation", "enum.auto")
                    cls.attributes[name] = Number(last.integer + 1, (origin,))
                elif isinstance(value, ast.Name) and value.id in cls.attributes:
                    cls.attributes[name] = cls.attributes[value.id]
                last = cls.attributes[name]


def _is_automatic(value: ast.expr) -> bool:
    return isinstance(value, ast.Call) and ast.unparse(value.func) in ("auto", "enum.auto")
