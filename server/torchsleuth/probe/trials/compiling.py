"""Caches the locations and compiled code of the user's modules from one trial to the next."""

from __future__ import annotations

import contextlib
import linecache
import marshal
import os
import sys
from hashlib import sha256
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import CodeType
from typing import Any, Callable, cast

from .. import storage
from ..collecting import uncollected
from ..project import Project
from ..tracking import hooks
from ..tracking.importing import CodeLoader, Importer

_FOUND = "found"
# What the warm process has loaded from its first fork's cache, for later forks to inherit.
_compiled: dict[str, Any] = {}
_places: dict[str, tuple[str, str]] = {}


def take_in(folder: str) -> None:
    """Loads the cache into memory, since every file access is slow under the tracer."""
    with contextlib.suppress(Exception):
        kept = {name: _read(os.path.join(folder, name)) for name in os.listdir(folder)}
        places, quoted = kept.pop(_FOUND)
        _compiled.update(kept)
        _places.update(places)
        for filename in quoted:
            linecache.getlines(filename)


class CachingImporter(Importer):
    """`variant(path)` returns everything besides the source that the compiled code depends on.

    With no `folder`, nothing is cached.
    """

    def __init__(
        self, project: Project, prepare: Any, variant: Callable[[str], object], folder: str | None
    ) -> None:
        super().__init__(project, lambda path, source: None, prepare)
        self._variant, self._folder = variant, folder
        self._found: dict[str, tuple[str, str]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        search = ascii((name, sys.path if path is None else path))
        if search in _places:
            filename, relative = _places[search]
            self._project.remember(filename, relative)
            code = self.compile(filename, name)
            if code is not None:
                loader = CodeLoader(name, filename, code)
                return spec_from_file_location(name, filename, loader=loader)
        spec = super().find_spec(name, path, target)
        if spec is not None and spec.origin and type(spec.loader) is CodeLoader:
            own = self._project.relative(spec.origin)
            self._found.update({search: (spec.origin, own)} if own else {})
        return spec

    def keep_what_was_found(self) -> None:
        """Saves module locations, and the library files that tracebacks quoted, for later forks."""
        if not _places:
            quoted = [name for name in list(linecache.cache) if not self._project.locate(name)]
            self._keep(_FOUND, (self._found, quoted))

    def warn(self, source: bytes, filename: str, is_main: bool) -> None:
        """Does nothing, since nobody reads what a trial prints."""

    def rewritten(self, source: bytes, filename: str, path: str, only: Any) -> CodeType:
        if self._folder is None:
            return super().rewritten(source, filename, path, only)
        key = sha256(ascii((filename, self._variant(path))).encode() + source).hexdigest()
        with contextlib.suppress(OSError):
            code, sites = _compiled.get(key) or _read(os.path.join(self._folder, key))
            for site, is_stepping in sites.items():
                hooks.declare(site, is_stepping)
            return cast(CodeType, code)
        with uncollected():
            code = super().rewritten(source, filename, path, only)
        self._keep(key, (code, hooks.declared_in(path)))
        return code

    def _keep(self, name: str, value: Any) -> None:
        if self._folder is not None:
            file = os.path.join(self._folder, name)
            with contextlib.suppress(OSError, ValueError), storage.replacing(file) as keeping:
                keeping.write(marshal.dumps(value))


def _read(file: str) -> Any:
    with open(file, "rb") as kept:
        return marshal.loads(kept.read())
