"""Asks jedi which folders a file adds to `sys.path`, when names cannot tell where imports lead."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from torchsleuth.source.syntax import Syntax

_SIGNS = ("sys.path", "__file__", "from os")
_PATH_MODULES = ("os", "os.path", "sys")
_ABSENT_MODULE = "torchsleuth_absent"
_MAX_STATEMENT_CHARACTERS = 400
_MAX_CHARACTERS = 4000


def module_on_extended_path(
    root: Path, syntax: Syntax, name: str, candidates: tuple[str, ...]
) -> str | None:
    """The first of `candidates`, the project's modules of that name, that the file would import."""
    setup = "\n".join(_setting_the_path(syntax))[:_MAX_CHARACTERS]
    home = os.path.realpath(root)
    files = (
        Path(os.path.realpath(folder), file)
        for folder in _added_folders(root, syntax.path, setup)
        for file in (f"{name}/__init__.py", f"{name}.py")
    )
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
def _added_folders(root: Path, path: str, setup: str) -> tuple[str, ...]:
    """Where jedi would look for a module after `setup`. It is never let to look, or to import."""
    import jedi

    folders: list[str] = []

    def find_nothing(*, full_name: str, sys_path: Iterable[str] = (), **_: object) -> object:
        if full_name == _ABSENT_MODULE:
            folders[:] = sys_path
        return None, None

    def sealed_helper(state: object) -> object:
        helper = jedi.InterpreterEnvironment().get_inference_state_subprocess(state)
        load = helper.load_module
        helper.get_module_info = find_nothing
        helper.load_module = lambda **how: load(**how) if how["dotted_name"] == "builtins" else None
        return helper

    environment = jedi.InterpreterEnvironment()
    environment.get_inference_state_subprocess = sealed_helper
    project = jedi.Project(root, sys_path=[], smart_sys_path=False, load_unsafe_extensions=False)
    code = f"{setup}\nimport {_ABSENT_MODULE}"
    with suppress(Exception):  # jedi's failures have no common type, and mean only no answer.
        jedi.Script(code, path=root / path, project=project, environment=environment).infer()
    return tuple(folder for folder in folders if "\0" not in folder)
