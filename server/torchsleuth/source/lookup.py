"""Asks jedi where an import leads, and keeps it from importing anything on the way."""

from __future__ import annotations

import sys
import tempfile
import threading
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

_MOST_STEPS = 16
_ONE_AT_A_TIME = threading.Lock()


class Place(NamedTuple):
    """A name that is bound in a file, or with `is_module` the file itself."""

    file: Path
    line: int
    name: str
    is_module: bool


def places(
    code: str, folders: Sequence[str], path: Path | None = None, skipped: Collection[str] = ()
) -> list[Place]:
    """Where the last name of `code` is defined, or else the last import on the way there.

    `folders` stand for `sys.path`, and `path` is the file that the code is from. The `skipped`
    packages are not entered.
    """
    import jedi

    project = jedi.Project(path.parent if path else "/", sys_path=folders, smart_sys_path=False)
    # jedi's failures have no common type, and mean only that there is no answer.
    with _ONE_AT_A_TIME, suppress(Exception), tempfile.TemporaryDirectory() as parses:
        # jedi's usual cache is unsafe when several workers write to it at once. It keeps parses in
        # memory anyway.
        jedi.settings.cache_directory = parses
        with _importing_nothing(skipped):
            here = jedi.InterpreterEnvironment()
            script = jedi.Script(code, path=path, project=project, environment=here)
            return [place for name in script.goto() for place in _ends(name, _MOST_STEPS)]
    return []


def forget_files() -> None:
    """Drops jedi's parses. It would keep that of a file that was replaced by an older one."""
    from parso.cache import clear_cache

    with _ONE_AT_A_TIME, suppress(OSError), tempfile.TemporaryDirectory() as empty:
        clear_cache(empty)  # Without a folder, it would delete the user's own cache of parso.


def _ends(name: Any, steps: int) -> Iterator[Place]:
    further = [other for other in name.goto() if other != name] if steps else []
    for other in further:
        yield from _ends(other, steps - 1)
    if not further and name.module_path:
        is_module = name.get_definition_start_position() is None
        yield Place(name.module_path, name.line, name.name, is_module)


@contextmanager
def _importing_nothing(skipped: Collection[str]) -> Iterator[None]:
    finder: Any = _SourceFinder(skipped)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # jedi warns of each module that it could not import.
            yield
    finally:
        sys.meta_path.remove(finder)


class _SourceFinder:
    """Lets jedi find only source files, and run none of them.

    jedi imports a module that has no source, and has no setting against that. It replaces
    `sys.path` whenever it looks for a module, which tells its imports from the server's own.
    """

    def __init__(self, skipped: Collection[str]) -> None:
        self._skipped = skipped
        self._own_path = sys.path
        self._thread = threading.get_ident()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if sys.path is self._own_path:
            return None
        if threading.get_ident() != self._thread:
            spec = PathFinder.find_spec(name, path or self._own_path)
        else:
            spec = None if name in self._skipped else _unrunnable(PathFinder.find_spec(name, path))
        if spec is None:
            raise ModuleNotFoundError(name=name)  # With None, the next finder would be asked.
        return spec


def _unrunnable(spec: ModuleSpec | None) -> ModuleSpec | None:
    if spec is None or spec.loader is None:
        return spec  # A namespace package has no code.
    if type(spec.loader) is not SourceFileLoader:
        return None
    spec.loader = _ReadingLoader(spec.loader.name, spec.loader.path)
    return spec


class _ReadingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        raise ImportError(f"{self.name} is only read")
