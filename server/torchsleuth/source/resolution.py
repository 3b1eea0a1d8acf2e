"""Finds the project's file behind an import. A folder without `__init__.py` ends with a slash."""

from __future__ import annotations

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from torchsleuth.source.names import LIBRARIES
from torchsleuth.source.project import Project

_SOURCE_FOLDERS = ("src", "lib")


class Resolver:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._packages: dict[str, bool] = {}
        self._submodules: dict[str, str | None] = {}
        self._listings: dict[str, frozenset[str]] = {}
        self._roots: dict[tuple[str, str], tuple[list[str], list[str]]] = {}

    def top_module(self, folder: str, script_folder: str, name: str) -> str | None:
        """What `import name` means in a file of `folder`, run by a script in `script_folder`."""
        if name == self._project.root.name and self.is_package(""):
            return "__init__.py"
        plain, ordered = self._roots_for(folder, script_folder)
        if name in LIBRARIES:
            found = (self.submodule(root, name) for root in plain if name not in ("torch", "numpy"))
            return next((path for path in found if path and not path.endswith("/")), None)
        candidates = [path for root in ordered if (path := self.submodule(root, name))]
        files = [path for path in candidates if not path.endswith("/")]
        return next(iter(files or candidates), None) or self._elsewhere(name)

    def submodule(self, folder: str, name: str) -> str | None:
        """Finds a module in a folder. One listing rules out most names, those of libraries."""
        listing = self._listing(folder)
        if name not in listing and f"{name}.py" not in listing:
            return None
        stem = posixpath.join(folder, name)
        if stem not in self._submodules:
            self._submodules[stem] = self._find(stem)
        return self._submodules[stem]

    def _find(self, stem: str) -> str | None:
        for path in (f"{stem}/__init__.py", f"{stem}.py"):
            if self._project.exists(path):
                return path
        if stem in self._folders or any(name.endswith(".py") for name in self._listing(stem)):
            return stem + "/"
        return None

    def _listing(self, folder: str) -> frozenset[str]:
        if folder not in self._listings:
            prefix = posixpath.join(folder, "")
            unsaved = (path for path in self._project.buffers if path.startswith(prefix))
            names = [path.removeprefix(prefix).partition("/")[0] for path in unsaved]
            with suppress(OSError, ValueError):
                names += os.listdir(os.path.join(self._project.root, folder))
            self._listings[folder] = frozenset(names)
        return self._listings[folder]

    def _roots_for(self, folder: str, script_folder: str) -> tuple[list[str], list[str]]:
        """Two lists of import roots: those that are not packages, and all with those first."""
        if (folder, script_folder) not in self._roots:
            roots = [*_upwards(script_folder), *_upwards(folder), "", *_SOURCE_FOLDERS]
            plain = [root for root in dict.fromkeys(roots) if not self.is_package(root)]
            self._roots[folder, script_folder] = plain, list(dict.fromkeys([*plain, *roots]))
        return self._roots[folder, script_folder]

    def is_package(self, folder: str) -> bool:
        if folder not in self._packages:
            self._packages[folder] = self._project.exists(posixpath.join(folder, "__init__.py"))
        return self._packages[folder]

    def files_named(self, name: str) -> tuple[str, ...]:
        """The modules of that name in any folder, unless it is a library's."""
        return () if name in LIBRARIES else tuple(self._by_name.get(name, ()))

    def _elsewhere(self, name: str) -> str | None:
        """The only top-level module of that name, which `sys.path` was presumably made to reach."""
        found = [
            path
            for path in self._by_name.get(name, ())
            if not self.is_package(posixpath.dirname(path.removesuffix("/__init__.py")))
        ]
        return found[0] if len(found) == 1 else None

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self._project.paths:
            stem = path.removesuffix("/__init__.py").removesuffix(".py")
            index[posixpath.basename(stem)].append(path)
        return index

    @cached_property
    def _folders(self) -> set[str]:
        folders: set[str] = set()
        for path in self._project.paths:
            while (path := posixpath.dirname(path)) and path not in folders:
                folders.add(path)
        return folders


def _upwards(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = posixpath.dirname(folder)
