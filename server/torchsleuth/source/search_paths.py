"""Follows a file's additions to `sys.path`, when names cannot tell where its imports lead."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from torchsleuth.source.lookup import places
from torchsleuth.source.syntax import Syntax

_SIGNS = ("sys.path", "__file__", "from os")
_PATH_MODULES = ("os", "os.path", "sys")
_MAX_STATEMENT_CHARACTERS = 400
_MAX_CHARACTERS = 4000


def module_on_extended_path(
    root: Path, syntax: Syntax, name: str, candidates: tuple[str, ...]
) -> str | None:
    """The first of `candidates`, the project's modules of that name, that the file would import."""
    setup = "\n".join(_setting_the_path(syntax))[:_MAX_CHARACTERS]
    home = os.path.realpath(root)
    files = _imported_files(root / syntax.path, f"{setup}\nimport {name}", candidates)
    paths = (file.relative_to(home).as_posix() for file in files if file.is_relative_to(home))
    return next((path for path in paths if path in candidates), None)


def _setting_the_path(syntax: Syntax) -> Iterator[str]:
    for statement in syntax.tree.body:
        if isinstance(statement, ast.Import):
            needed = (alias for alias in statement.names if alias.name in _PATH_MODULES)
            yield from (f"import {ast.unparse(alias)}" for alias in needed)
        elif len(text := syntax.text_of(statement)) < _MAX_STATEMENT_CHARACTERS and any(
            sign in text for sign in _SIGNS
        ):
            yield text


@lru_cache(maxsize=256)
def _imported_files(file: Path, code: str, candidates: tuple[str, ...]) -> tuple[Path, ...]:
    """Resolves the import. `candidates` is only a cache key, to notice new or removed files."""
    found = places(code, [], file)
    return tuple(Path(os.path.realpath(place.file)) for place in found if place.is_module)
