"""Imports the user's modules and the frameworks' loops in rewritten form, and writes no `.pyc`."""

from __future__ import annotations

import ast
import os
import re
import sys
import threading
import warnings
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import cache_from_source
from types import CodeType
from typing import Any, Callable

from ..notebooks import cells
from ..project import Project
from .rewriting import rewrite

_LIGHTNING_LOOPS = ("fit_loop", "training_epoch_loop")
FRAMEWORK_LOOPS = {
    "transformers.trainer": ("_inner_training_loop", "_run_epoch", "get_batch_samples"),
    "ignite.engine.engine": (
        "_internal_run",
        "_internal_run_as_gen",
        "_run_once_on_dataset",
        "_run_once_on_dataset_as_gen",
    ),
    **{
        f"{package}.loops.{module}": ("run",)
        for package in ("lightning.pytorch", "pytorch_lightning")
        for module in _LIGHTNING_LOOPS
    },
}
# Numba compiles from bytecode, also when it is called rather than used as a decorator.
_CALLS_NUMBA = re.compile(rb"=\s*(?:numba\.|nb\.)?n?jit\(")


class Importer:
    """`on_source` sees each of the user's files, and `prepare` may change its tree first.

    `frameworks` names the functions to rewrite in libraries' modules. `after_prepare` may add
    hooks. It is not called for a file that uses Numba, which cannot compile them.
    """

    def __init__(
        self,
        project: Project,
        on_source: Callable[[str, bytes], None],
        prepare: Callable[[str, ast.Module], None],
    ) -> None:
        self._project, self._on_source, self._prepare = project, on_source, prepare
        self._searching: set[tuple[int, str]] = set()
        self.sources: dict[str, bytes] = {}
        self.frameworks: Mapping[str, tuple[str, ...]] = FRAMEWORK_LOOPS
        self.after_prepare: Callable[[str, ast.Module], None] = lambda path, tree: None

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        search = (threading.get_ident(), name)
        if search in self._searching:
            return None
        self._searching.add(search)
        try:
            spec = _search(name, path, target)
        finally:
            self._searching.discard(search)
        if spec is not None and spec.origin and type(spec.loader) is SourceFileLoader:
            code = self.compile(spec.origin, name)
            if code is not None:
                spec.loader = CodeLoader(name, spec.origin, code)
        return spec

    def compile(self, filename: str, module: str) -> CodeType | None:
        """Returns None to let Python load the file itself, and report any syntax error."""
        only = self.frameworks.get(module)
        path = module if only else self._project.relative(filename)
        if path is None:
            return None
        try:
            with open(filename, "rb") as file:
                source = self.sources[filename] = file.read()
            if only is None:
                self._on_source(path, source)
            if not cells.is_notebook(filename, source):
                self.warn(source, filename, is_main=module == "__main__")
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return self.rewritten(source, filename, path, only)
        except Exception:
            return None

    def warn(self, source: bytes, filename: str, is_main: bool) -> None:
        """Emits the syntax warnings of a plain run, which has none if the module has a `.pyc`."""
        if is_main or not os.path.exists(cache_from_source(filename)):
            compile(source, filename, "exec", dont_inherit=True)

    def rewritten(self, source: bytes, filename: str, path: str, only: Any) -> CodeType:
        tree = ast.parse(source, filename)
        self._prepare(path, tree)
        if not _CALLS_NUMBA.search(source):
            self.after_prepare(path, tree)
            rewrite(tree, source, path, only)
        return cells.compile_module(tree, filename, source)


def _search(name: str, path: Any, target: Any) -> ModuleSpec | None:
    for finder in list(sys.meta_path):
        if not hasattr(finder, "find_spec"):
            return None
        spec = finder.find_spec(name, path, target)
        if spec is not None:
            return spec
    return None


class CodeLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, code: CodeType) -> None:
        super().__init__(name, path)
        self._code = code

    def get_code(self, fullname: str) -> CodeType:
        return self._code
