"""Classes derived from `enum.Enum`, and their members."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter.comparisons import MEMBER_OF, NO_KEY, key_of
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

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

_NAMES = "enumeration names"
# If the class defines one of these, a member's value may differ from the one written.
_HOOKS = ("__new__", "_generate_next_value_")


def is_enumeration(cls: Class) -> bool:
    return any(base.startswith("enum.") for base in cls.libraries)


def make_members(machine: Machine, cls: Class, node: ast.ClassDef) -> None:
    """Turns the assignments in the class body into members. An alias adds no member."""
    has_hook = any(name in owner.attributes for owner in cls.order for name in _HOOKS)
    is_listed = not cls.opaque and not any(base.endswith("Flag") for base in cls.libraries)
    is_listed &= all(map(_is_plain, node.body))
    distinct: dict[object, Value] = {}
    for name, written in _assignments(cls, node):
        value = Unknown(name) if has_hook else cls.attributes[name]
        if _is_automatic(written) and not has_hook:
            value = _next_number(cls, list(distinct), written)
        if isinstance(written, ast.Name) and cls.attributes.get(written.id) in distinct.values():
            cls.attributes[name] = cls.attributes[written.id]
            continue
        key = key_of(value)
        key = value if key is NO_KEY else key
        if key not in distinct:
            distinct[key] = _member(machine, cls, name, value)
        cls.attributes[name] = distinct[key]
    cls.members = tuple(distinct.values()) if is_listed else ()


def members(cls: Class) -> Sequence:
    """The members of an enumeration. An empty one may be a base class, so gives unknowns."""
    if not cls.members:
        return Sequence.repeating(Unknown(), kind="list")
    known = [Unknown() for _ in cls.members] if _has_methods(cls) else cls.members
    return Sequence.of(known, "list", (Origin(cls.span),))


def member_for(cls: Class, values: list[Value]) -> Value:
    """What `cls(value)` gives."""
    key = key_of(values[0]) if len(values) == 1 else NO_KEY
    for member in () if _has_methods(cls) else cls.members:
        held = member.views.get("value", member) if type(member) is Unknown else member
        if values == [member] or (key is not NO_KEY and key_of(held) == key):
            return member
    return Unknown()


def _has_methods(cls: Class) -> bool:
    """Whether the enumeration has methods.

    The methods of a member are not followed, so neither is code that branches on such a member.
    """
    kinds = (type(value) for owner in cls.order for value in owner.attributes.values())
    return any(kind in (Function, Deferred) for kind in kinds)


def name_of(machine: Machine, member: Value) -> Value:
    return machine.memory[_NAMES].get(member) or Unknown("name")


def _member(machine: Machine, cls: Class, name: str, value: Value) -> Value:
    """Builds a member. One that is also a number or a string is held as that value."""
    if any(base.endswith(("IntEnum", "StrEnum", ".str")) for base in cls.libraries):
        machine.memory[_NAMES][value] = Text(name)
        return value
    holder = Unknown(name)
    holder.views.update({"value": value, "name": Text(name), MEMBER_OF: cls})
    return holder


def _assignments(cls: Class, node: ast.ClassDef) -> Iterator[tuple[str, ast.expr]]:
    for statement in node.body:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ):
                held = cls.attributes.get(name)
                if held and not name.startswith("_") and type(held) not in (Function, Deferred):
                    yield name, value


def _is_plain(statement: ast.stmt) -> bool:
    """Whether a statement's effect on the members is certain.

    An assigned call is uncertain, as it may be `nonmember(...)` or `property(...)`.
    """
    match statement:
        case (
            ast.Assign(targets=[ast.Name(id=name)], value=value)
            | ast.AnnAssign(target=ast.Name(id=name), value=value)
        ):
            return name != "_ignore_" and (not isinstance(value, ast.Call) or _is_automatic(value))
        case ast.FunctionDef(decorator_list=decorators):
            return not any(ast.unparse(one).endswith("member") for one in decorators)
    return isinstance(statement, ast.Expr | ast.Pass)


def _is_automatic(value: ast.expr) -> bool:
    return isinstance(value, ast.Call) and ast.unparse(value.func) in ("auto", "enum.auto")


def _next_number(cls: Class, earlier: list[object], call: ast.expr) -> Value:
    """The value of `auto()`, if it is certain.

    Python versions differ on whether it counts on from the last number or from the highest.
    """
    numbers = [number for number in earlier if type(number) is int]
    counts = set(cls.libraries) <= {"enum.Enum", "enum.IntEnum", "builtins.int"}
    if cls.opaque or not counts or numbers != earlier or numbers != sorted(numbers):
        return Unknown()
    origin = Origin(Span(cls.span.file, call), "operation", "enum.auto")
    return Number(max(numbers, default=0) + 1, (origin,))
