"""Reads the integers and shapes in a frame's variables, without running any of the user's code."""

from __future__ import annotations

import contextlib
import inspect
import re
import sys
import weakref
from types import FrameType, ModuleType
from typing import Any

from .evaluation import is_array, is_module, members_of

SECRET = re.compile(r"passw|secret|credential|api_?key|access_?key|auth|(?<![a-z])token$", re.I)
_MOST_NAMES = 120
_MOST_ITEMS = 8
_LONGEST_KEY = 24
_LARGEST = 2**24  # A larger number is more often an id or a key than a size.
# The reference count of an unshared `f_locals`: the frame, our variable and `getrefcount`.
_UNSHARED = 3
_TABLES = ("_parameters", "_buffers")


class Sizes:
    """Keyed as the source would spell them: `width`, `self.heads`, `x.shape`, `len(rows)`.

    Objects are held weakly and read when asked, as a frame is looked at for every operation.
    """

    def __init__(self, frame: FrameType) -> None:
        self._held: dict[str, Any] = {}
        self._objects: dict[str, Any] = {}
        self._globals = frame.f_globals
        constants = frame.f_code.co_consts
        for name, value in _locals_of(frame):
            if type(value) is dict:
                _note_entries(self._held, name, value, constants)
            elif not _note(self._held, name, value) and _has_members(value):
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
        found.update(self._held)
        return {name: size for name, size in found.items() if not SECRET.search(name.rstrip("']"))}


def _locals_of(frame: FrameType) -> list[tuple[str, Any]]:
    """Reads the locals and clears their cached copy, which before 3.13 would outlive a `del`."""
    names = frame.f_locals
    latest = _latest(names)
    is_copy = type(names) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    # Not cleared if the program holds it from `locals()`, or a debugger would write it back.
    if is_copy and sys.getrefcount(names) == _UNSHARED and "pydevd" not in sys.modules:
        names.clear()
    return latest


def _note_entries(found: dict[str, Any], name: str, table: Any, constants: Any) -> None:
    """Notes only keys that are literals in the function, since others may be private data."""
    found[f"len({name})"] = len(table)
    for key in constants:
        is_word = type(key) is str and key.isidentifier() and len(key) <= _LONGEST_KEY
        if is_word and len(table) <= _MOST_NAMES and type(table.get(key)) is int:
            _note(found, f"{name}[{key!r}]", table[key])


def _latest(names: Any) -> list[tuple[str, Any]]:
    return [pair for pair in list(names.items())[-_MOST_NAMES:] if type(pair[0]) is str]


def _has_members(value: Any) -> bool:
    return not issubclass(type(value), (type, ModuleType)) and bool(members_of(value))


def _note(found: dict[str, Any], name: str, value: Any) -> bool:
    """Notes the value's size. Returns False if it is an object whose members may have sizes."""
    kind, torch = type(value), sys.modules["torch"]
    if kind is int:
        if abs(value) < _LARGEST:
            found[name] = value
    elif kind is torch.Tensor or kind is torch.nn.Parameter or is_array(value):
        with contextlib.suppress(RuntimeError, TypeError):
            found[name + ".shape"] = [int(size) for size in value.shape]
    elif kind in (list, tuple, torch.Size):
        found[f"len({name})"] = len(value)
        if len(value) <= _MOST_ITEMS and all(type(n) is int and abs(n) < _LARGEST for n in value):
            found[name] = list(value)
    elif kind is dict:
        found[f"len({name})"] = len(value)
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
