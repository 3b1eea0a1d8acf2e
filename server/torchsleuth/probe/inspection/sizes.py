"""The whole numbers and shapes that a frame's names hold, without running any of its code."""

from __future__ import annotations

import contextlib
import itertools
import sys
import weakref
from types import FrameType, ModuleType
from typing import Any

from .evaluation import is_array, is_module, members_of

_MOST_NAMES = 120
_MOST_ITEMS = 8
_LARGEST = 2**40
_TABLES = ("_parameters", "_buffers")


class Sizes:
    """Keyed as the source would spell them: `width`, `self.heads`, `x.shape`, `len(rows)`.

    Objects are held weakly and read when asked, as a frame is looked at for every operation.
    """

    def __init__(self, frame: FrameType) -> None:
        self._held: dict[str, Any] = {}
        self._objects: dict[str, Any] = {}
        self._globals = frame.f_globals
        for name, value in _latest(frame.f_locals):
            if not _note(self._held, name, value) and _has_members(value):
                with contextlib.suppress(TypeError):
                    self._objects[name] = weakref.ref(value)

    def object_named(self, name: str) -> Any:
        return self._objects[name]() if name in self._objects else None

    def as_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in _latest(self._globals):
            if type(value) is int:
                _note(found, name, value)
        for name, reference in self._objects.items():
            _note_members(found, name, reference(), depth=2 if name == "self" else 1)
        return {**found, **self._held}


def _latest(names: Any) -> list[tuple[str, Any]]:
    return [pair for pair in list(names.items())[-_MOST_NAMES:] if type(pair[0]) is str]


def _has_members(value: Any) -> bool:
    return not issubclass(type(value), (type, ModuleType)) and bool(members_of(value))


def _note(found: dict[str, Any], name: str, value: Any) -> bool:
    """Whether the value is of a plain kind, which has no members to look into."""
    kind, torch = type(value), sys.modules["torch"]
    if kind is int:
        if abs(value) < _LARGEST:
            found[name] = value
    elif kind is torch.Tensor or kind is torch.nn.Parameter or is_array(value):
        with contextlib.suppress(RuntimeError, TypeError):
            found[name + ".shape"] = [int(size) for size in value.shape]
    elif kind in (list, tuple, torch.Size):
        found[f"len({name})"] = len(value)
        if len(value) <= _MOST_ITEMS and all(type(item) is int for item in value):
            found[name] = list(value)
    elif kind is dict:
        found[f"len({name})"] = len(value)
        for key, item in itertools.islice(value.items(), _MOST_NAMES // 4):
            if type(key) is str and type(item) is int and len(value) <= _MOST_NAMES // 4:
                _note(found, f"{name}[{key!r}]", item)
    elif issubclass(kind, tuple):
        for field, item in zip(vars(kind).get("_fields", ()), tuple.__iter__(value)):
            if type(item) is int:
                _note(found, f"{name}.{field}", item)
    else:
        return False
    return True


def _note_members(found: dict[str, Any], name: str, owner: Any, depth: int) -> None:
    members = members_of(owner)
    if is_module(owner):
        tables = (members.get(table, {}) for table in _TABLES)
        own = {key: value for key, value in members.items() if type(value) is not dict}
        members = {**own, **{key: value for table in tables for key, value in table.items()}}
    for key, value in _latest(members):
        is_plain = _note(found, f"{name}.{key}", value)
        if not is_plain and depth > 1 and _has_members(value) and not is_module(value):
            _note_members(found, f"{name}.{key}", value, depth - 1)
