"""Asks jedi where an import leads in a file that extends `sys.path`, when names cannot tell."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from torchsleuth.source.syntax import Syntax

_SIGNS = ("sys.path", "__file__", "from os", "from pathlib")
_PATH_MODULES = ("os", "os.path", "sys", "pathlib")
_MAX_STATEMENT_CHARACTERS = 400
_MAX_CHARACTERS = 4000


def module_on_extended_path(
    root: Path, syntax: Syntax, name: str, candidates: tuple[str, ...]
) -> str | None:
    """The project's file, by its path from `root`. An answer is kept while `candidates` are."""
    setup = "\n".join(_setting_the_path(syntax))
    return _ask_jedi(root, syntax.path, setup[:_MAX_CHARACTERS], name, candidates)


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
def _ask_jedi(root: Path, path: str, setup: str, name: str, candidates: object) -> str | None:
    import jedi

    # With no search path and the server's own environment, jedi only parses: it imports nothing.
    project = jedi.Project(root, sys_path=[], smart_sys_path=False, load_unsafe_extensions=False)
    code, environment = f"{setup}\nimport {name}", jedi.InterpreterEnvironment()
    try:
        found = jedi.Script(
            code, path=root / path, project=project, environment=environment
        ).infer()
    except Exception:  # jedi's failures have no common type, and mean no more than no answer.
        return None
    files = [Path(module.module_path).resolve() for module in found if module.module_path]
    inside = [
        file for file in files if file.suffix == ".py" and file.is_relative_to(root.resolve())
    ]
    return inside[0].relative_to(root.resolve()).as_posix() if inside else None
