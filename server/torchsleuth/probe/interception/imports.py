"""Runs a callback once a module has been imported, without importing it."""

from __future__ import annotations

import contextlib
import sys
from importlib.machinery import ModuleSpec
from typing import Any, Callable, ContextManager

Callback = Callable[[Any], object]

_waiting: dict[str, list[Callback]] = {}
_surrounding: dict[str, Callable[[], ContextManager[None]]] = {}
_searching: set[str] = set()


def after_import(name: str, callback: Callback) -> None:
    """Calls `callback` with the module: now if it is loaded, else as its import ends."""
    if name in sys.modules and name not in _waiting:
        callback(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(callback)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def during_import(name: str, context: Callable[[], ContextManager[None]]) -> None:
    """The module runs inside `context`, unless it is loaded already."""
    _surrounding[name] = context
    after_import(name, lambda module: None)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Guards against recursion: another finder may also search all of `sys.meta_path`.
        if name not in _waiting or name in _searching:
            return None
        _searching.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec = next((spec for spec in specs if spec is not None), None)
        finally:
            _searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            loader: Any = _Loader(spec.loader)
            spec.loader = loader
        return spec


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__spec__.loader = module.__loader__ = self._loader
        with _surrounding.get(name, contextlib.nullcontext)():
            self._loader.exec_module(module)
        for callback in _waiting.pop(name, ()):
            callback(sys.modules.get(name, module))
