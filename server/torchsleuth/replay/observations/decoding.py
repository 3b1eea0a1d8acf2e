"""Turns JSON that nobody vouches for into dataclasses, guided by their annotations."""

from __future__ import annotations

from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from torchsleuth.replay.observations.values import Sizes

T = TypeVar("T")

_MALFORMED: Any = object()
_NON_FINITE = {"nan", "inf", "-inf"}
_hints = cache(get_type_hints)


class Decoder:
    """A field of the wrong type takes its default, and an item of the wrong type is left out.

    Instances of `shared` form a graph, so they are listed once, in `table`, and referred to by
    position. An entry sees only those before it, which rules out cycles.
    """

    def __init__(self, shared: type, table: object) -> None:
        self._shared = shared
        self._entries: list[Any] = []
        for entry in table if isinstance(table, list) else ():
            self._entries.append(self._record(shared, entry))

    def decode(self, kind: type[T], data: object) -> T | None:
        record = self._record(kind, data)
        return None if record is _MALFORMED else record

    def _record(self, kind: Any, data: object) -> Any:
        if not isinstance(data, dict):
            return _MALFORMED
        found = {}
        for member in fields(kind):
            value = self._value(_hints(kind)[member.name], data.get(member.name, _MALFORMED))
            if value is not _MALFORMED:
                found[member.name] = value
            elif member.default is MISSING and member.default_factory is MISSING:
                return _MALFORMED
        return kind(**found)

    def _value(self, hint: Any, data: object) -> Any:
        if hint is self._shared:
            known = type(data) is int and 0 <= data < len(self._entries)
            return self._entries[data] if known and isinstance(data, int) else _MALFORMED
        if is_dataclass(hint):
            return self._record(hint, data)
        if isinstance(hint, UnionType):
            return self._choice(get_args(hint), data)
        if hint == Sizes:
            return _sizes(data) if isinstance(data, dict) else _MALFORMED
        if get_origin(hint) is tuple:
            if not isinstance(data, list):
                return _MALFORMED
            items = (self._value(get_args(hint)[0], item) for item in data)
            return tuple(item for item in items if item is not _MALFORMED)
        return data if type(data) is hint else _MALFORMED

    def _choice(self, hints: tuple[Any, ...], data: object) -> Any:
        # JSON has no NaN or infinity, so the probe spells them out.
        if float in hints and isinstance(data, str) and data in _NON_FINITE:
            return float(data)
        readings = (self._value(hint, data) for hint in hints)
        return next((value for value in readings if value is not _MALFORMED), _MALFORMED)


def _sizes(data: dict[str, Any]) -> Sizes:
    """There are too many of them to go by annotations."""
    return {
        name: tuple(size) if isinstance(size, list) else size
        for name, size in data.items()
        if type(size) is int or (type(size) is list and all(type(n) is int for n in size))
    }
