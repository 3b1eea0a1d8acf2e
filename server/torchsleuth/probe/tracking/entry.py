"""Rewrites the main script, which no import hook sees.

Python first offers a script's path to `sys.path_hooks`, in case it is an archive. Accepting the
path makes Python ask us for `__main__`. The side effects of that, as on `sys.path`, are then
undone.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, FrameType, TracebackType
from typing import Any, Callable

from ..interception import hide_own_frames
from ..notebooks import cells
from ..project import Project
from .importing import Importer

_STUB = compile("__loader__.run(globals())", __file__, "exec")


class MainScript:
    def __init__(
        self, project: Project, importer: Importer, on_end: Callable[[BaseException], None]
    ) -> None:
        self._project, self._importer, self._on_end = project, importer, on_end
        self._path = ""
        self._code: CodeType | None = None

    def install(self) -> None:
        sys.path_hooks.insert(0, self._claim)

    def _claim(self, path: str) -> Any:
        script = getattr(sys, "argv", [""])[0]
        is_script = bool(script) and os.path.abspath(path) == os.path.abspath(script)
        if is_script and self._code is None and os.path.isfile(path):
            self._project.adopt(path)
            self._path, self._code = path, self._importer.compile(path, "__main__")
            if self._code is not None:
                return self
        raise ImportError(path)

    def find_spec(self, name: str, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, origin=self._path) if name == "__main__" else None

    def get_code(self, name: str) -> CodeType:
        return _STUB

    def run(self, namespace: dict[str, Any]) -> None:
        sys.path_importer_cache[self._path] = None
        self._repair_search_path(is_main=namespace["__name__"] == "__main__")
        loader = SourceFileLoader("__main__", self._path)
        namespace.update(__file__=self._path, __loader__=loader, __package__=None, __spec__=None)
        try:
            self._execute(namespace)
        except BaseException as error:
            self._on_end(error)
            hide_own_frames(error)
            _hide_runpy()
            raise
        self._on_end(SystemExit(0))

    def _execute(self, namespace: dict[str, Any]) -> None:
        if self._code and cells.is_notebook(self._path, self._importer.sources[self._path]):
            from ..notebooks import kernel

            self._project.notebook = self._path
            kernel.run(self._code, namespace)
        else:
            exec(self._code or "", namespace)

    def _repair_search_path(self, is_main: bool) -> None:
        if self._path in sys.path:
            position = sys.path.index(self._path)
            del sys.path[position]
            if is_main and not getattr(sys.flags, "safe_path", False):
                sys.path.insert(position, os.path.dirname(os.path.realpath(self._path)))


def _is_launcher(frame: FrameType) -> bool:
    return frame.f_code is _STUB or frame.f_globals.get("__name__") == "runpy"


def _hide_runpy() -> None:
    """Wraps the current `sys.excepthook`, which may be the user's, to hide runpy's frames."""
    report = sys.excepthook

    def without_runpy(kind: Any, error: BaseException, entry: TracebackType | None) -> None:
        while entry is not None and _is_launcher(entry.tb_frame):
            entry = entry.tb_next
        report(kind, error.with_traceback(entry), entry)

    sys.excepthook = without_runpy
