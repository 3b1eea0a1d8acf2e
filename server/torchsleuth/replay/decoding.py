"""Turns the probe's JSON into dataclasses with cattrs, guided by their annotations.

cattrs converts by default, so that `"12"` would pass for a number and `"python"` for a list of
letters. The hooks here check types instead, since a recording may be damaged. A field that is
annotated as `Annotated[T, read]` is decoded by calling `read` on its JSON.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")
Hook = Callable[[Any, Any], Any]

MALFORMED = (ValueError, TypeError, KeyError, AttributeError, ArithmeticError, RecursionError)

_PLAIN = (bool, int, float, str, NoneType)
# JSON has no NaN or infinity, so the probe spells them out.
_NON_FINITE = ("nan", "inf", "-inf")
# While a graph is decoded: the class of its nodes, and the nodes decoded so far.
_graph: ContextVar[tuple[type | None, Sequence[Any]]] = ContextVar("graph", default=(None, ()))


def decode(kind: type[T], data: object) -> T:
    """Raises one of `MALFORMED` if any part does not fit. Unknown fields are ignored."""
    return _converter(is_lenient=False).structure(data, kind)


def salvage(kind: type[T], data: object) -> T | None:
    """Decodes leniently: a malformed field takes its default, and a bad item is left out."""
    with suppress(*MALFORMED):
        return _converter(is_lenient=True).structure(data, kind)
    return None


def salvage_graph(kind: type[T], data: object, node: type, table: object) -> T | None:
    """As `salvage`, where each instance of `node` is given by its position in `table`.

    An entry of the table can refer only to those before it, which rules out cycles.
    """
    nodes: list[Any] = []
    token = _graph.set((node, nodes))
    try:
        for entry in table if isinstance(table, list) else ():
            nodes.append(salvage(node, entry) if isinstance(entry, dict) else None)
        return salvage(kind, data)
    finally:
        _graph.reset(token)


def exactly(data: object, kind: type[T]) -> T:
    """Returns `data` if its type is exactly `kind`, so that `true` is not taken for a number."""
    if type(data) is not kind:
        raise TypeError(data)
    return data


@cache
def _converter(is_lenient: bool) -> Converter:
    # Imported here because it is slow to import, and most commands decode nothing.
    from cattrs import Converter

    converter = Converter(detailed_validation=False)
    ignored = MALFORMED if is_lenient else ()
    register = converter.register_structure_hook_factory
    for kind in _PLAIN:
        converter.register_structure_hook(kind, exactly)
    register(is_dataclass, lambda kind: _dataclass(kind, converter, ignored))
    register(_is_a(tuple), lambda hint: _tuple(hint, converter, ignored))
    register(_is_a(Union, UnionType), lambda hint: _union(hint, converter))
    converter.register_structure_hook_func(_is_a(Literal), _literal)
    register(_is_a(Annotated), lambda hint: _reader(hint.__metadata__[0]))
    return converter


def _is_a(*origins: object) -> Callable[[Any], bool]:
    return lambda hint: get_origin(hint) in origins


def _literal(data: Any, hint: Any) -> Any:
    """Decodes a `Literal`. cattrs' own hook raises an error that is not in `MALFORMED`."""
    if data not in get_args(hint):
        raise ValueError(data)
    return data


def _reader(read: Callable[[object], Any]) -> Hook:
    return lambda data, _: read(data)


def _dataclass(kind: type, converter: Converter, ignored: tuple[type[Exception], ...]) -> Hook:
    """Makes a dataclass's hook. cattrs' own cannot default a bad field, and drops `Annotated`."""
    hints = get_type_hints(kind, include_extras=True)
    names = {member.name for member in fields(kind)}
    # Looked up on first use, as a class may contain itself.
    hook_of = cache(lambda name: converter.get_structure_hook(hints[name]))

    def build(data: Any, _: Any) -> Any:
        node, nodes = _graph.get()
        if kind is node and type(data) is int and 0 <= data < len(nodes):
            return exactly(nodes[data], kind)
        found = {}
        for name in names.intersection(exactly(data, dict)):
            with suppress(*ignored):
                found[name] = hook_of(name)(data[name], hints[name])
        return kind(**found)

    return build


def _tuple(hint: Any, converter: Converter, ignored: tuple[type[Exception], ...]) -> Hook:
    members = get_args(hint)
    hooks = [(converter.get_structure_hook(each), each) for each in members if each is not ...]

    def fixed(data: Any, _: Any) -> tuple[Any, ...]:
        pairs = zip(hooks, exactly(data, list), strict=True)
        return tuple(hook(item, member) for (hook, member), item in pairs)

    def repeated(data: Any, _: Any) -> tuple[Any, ...]:
        found, (hook, member) = [], hooks[0]
        for item in exactly(data, list):
            with suppress(*ignored):
                found.append(hook(item, member))
        return tuple(found)

    return repeated if ... in members else fixed


def _union(hint: Any, converter: Converter) -> Hook:
    """Supports unions in which at most one member is not a plain value."""
    members = get_args(hint)
    plain = {member for member in members if member in _PLAIN}
    other = next((member for member in members if member not in plain), members[0])

    def choose(data: Any, _: Any) -> Any:
        if type(data) is str and float in plain and data in _NON_FINITE:
            return float(data)
        return data if type(data) in plain else converter.structure(data, other)

    return choose
