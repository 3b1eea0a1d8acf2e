"""Replaces attributes, and keeps the replacements out of the user's tracebacks."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from types import ModuleType
from typing import Any, Callable

Function = Callable[..., Any]

_PROBE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_ABSENT = object()


def is_own_file(filename: str) -> bool:
    return filename.startswith(_PROBE)


def hide_own_frames(error: BaseException) -> None:
    """Removes the probe's frames from the traceback.

    Call this in an `except` block, before a bare `raise`, which adds no frame of its own.
    """
    kept = []
    entry = error.__traceback__
    while entry is not None:
        if not is_own_file(entry.tb_frame.f_code.co_filename):
            kept.append(entry)
        entry = entry.tb_next
    following = None
    for entry in reversed(kept):
        entry.tb_next = following
        following = entry
    error.__traceback__ = following
    if sys.version_info < (3, 11):
        _set_handled_exception(error)


def _set_handled_exception(error: BaseException) -> None:
    """Before Python 3.11, a bare `raise` takes the traceback from the interpreter's own copy."""
    parts = [ctypes.py_object(part) for part in (type(error), error, error.__traceback__)]
    for part in parts:
        ctypes.pythonapi.Py_IncRef(part)
    ctypes.pythonapi.PyErr_SetExcInfo(*parts)


def wrapping(original: Function, around: Function) -> Function:
    """Mimics `original`, but calls `around(original, ...)` and stays out of tracebacks."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return around(original, *args, **kwargs)
        except BaseException as error:
            hide_own_frames(error)
            raise

    return functools.update_wrapper(wrapper, original, updated=())


class Patches:
    """A set of replaced attributes that can be restored. Missing attributes are skipped."""

    def __init__(self) -> None:
        self._replaced: list[tuple[Any, str, Any]] = []

    def __bool__(self) -> bool:
        return bool(self._replaced)

    def set(self, owner: Any, name: str, value: Any) -> None:
        if owner is not None and hasattr(owner, name):
            self._replaced.append((owner, name, vars(owner).get(name, _ABSENT)))
            setattr(owner, name, value)

    def wrap(self, owner: Any, name: str, around: Function) -> None:
        """Routes calls of a function or method through `around(original, ...)`."""
        if owner is not None and hasattr(owner, name):
            wrapper = wrapping(getattr(owner, name), around)
            if isinstance(owner, ModuleType):
                # Pickle finds a function by these. Its defining module may still hold the original.
                wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
            is_static = isinstance(vars(owner).get(name), staticmethod)
            self.set(owner, name, staticmethod(wrapper) if is_static else wrapper)

    def undo(self) -> None:
        while self._replaced:
            owner, name, original = self._replaced.pop()
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
