"""Tells the user's own files from libraries."""

from __future__ import annotations

import os
import sys
from types import FrameType, ModuleType
from typing import Any

from .interception import is_own_file
from .storage import STORE

_LIBRARY_FOLDERS = {"site-packages", "dist-packages", STORE}


class Project:
    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(root)
        prefixes = {os.path.realpath(prefix) + os.sep for prefix in (sys.prefix, sys.base_prefix)}
        self._environments = tuple(p for p in prefixes if not (self.root + os.sep).startswith(p))
        self._folders: tuple[str, ...] = (os.path.join(self.root, ""),)
        self._known: dict[str, str | None] = {}
        # The file that `__main__` runs, if it is a notebook, whose namespace has no `__file__`.
        self.notebook: str | None = None
        self._modules: tuple[int, dict[str, dict[str, Any]]] = (0, {})

    def adopt(self, script: str) -> None:
        """Treats the folder of a script that lies outside the root as the user's code too."""
        folder = os.path.dirname(os.path.realpath(script))
        if not self.relative(script) and os.path.basename(folder) not in ("bin", "Scripts"):
            self._folders += (os.path.join(folder, ""),)
            self._known.clear()

    def relative(self, filename: str) -> str | None:
        """The path from the root, with forward slashes; None if the file is not the user's."""
        if "site-packages" in filename:
            return None
        if filename not in self._known:
            # Frames of compiled extensions have relative names of files that do not exist.
            self._known[filename] = self.locate(filename) if os.path.exists(filename) else None
        return self._known[filename]

    def remember(self, filename: str, path: str) -> None:
        """Stores a result of `relative` that another process has already worked out."""
        self._known[filename] = path

    def absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.root, path))

    def locate(self, filename: str) -> str | None:
        if filename.startswith("<") or is_own_file(filename):
            return None
        path = os.path.realpath(filename)
        if not path.startswith(self._folders) or path.startswith(self._environments):
            return None
        parts = os.path.relpath(path, self.root).split(os.sep)
        return None if _LIBRARY_FOLDERS.intersection(parts) else "/".join(parts)

    def modules(self) -> dict[str, dict[str, Any]]:
        """The globals of the user's modules that are loaded, by path."""
        if self._modules[0] != len(sys.modules):
            found = {}
            for module in list(sys.modules.values()):
                # Libraries put lazy modules here, which start an import on any attribute access.
                namespace = vars(module) if type(module) is ModuleType else {}
                is_main = namespace.get("__name__") == "__main__"
                file = (is_main and self.notebook) or namespace.get("__file__")
                if isinstance(file, str) and self._known.get(file):
                    found[self._known[file] or ""] = namespace
            self._modules = (len(sys.modules), found)
        return self._modules[1]


def callers(frame: FrameType | None) -> list[FrameType]:
    """Returns `frame` and its callers, outermost first, without the probe's own frames."""
    frames = []
    while frame is not None:
        if not is_own_file(frame.f_code.co_filename):
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]
