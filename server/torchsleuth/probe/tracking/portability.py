"""Keeps rewritten functions working where the hooks do not exist: once pickled, or at exit."""

from __future__ import annotations

import ast
import builtins
import functools
import sys
import warnings
from collections.abc import Iterator, Mapping
from types import CodeType, ModuleType
from typing import Any

from ..interception import after_import
from ..notebooks import cells
from .hooks import NAME

_CLOUDPICKLES = ("", "joblib.externals.", "pyspark.", "ray.", "srsly.")


class Originals:
    """`sources` holds the original text of each rewritten file, by its `co_filename`."""

    def __init__(self, sources: Mapping[str, bytes]) -> None:
        self._sources = sources

    def install(self) -> None:
        """Makes cloudpickle and dill save original code, as it is loaded without the probe."""
        for vendor in _CLOUDPICKLES:
            after_import(f"{vendor}cloudpickle", self._adjust_cloudpickle)
        after_import("dill", self._adjust_dill)

    def _adjust_cloudpickle(self, module: Any) -> None:
        table = getattr(getattr(module, "CloudPickler", None), "_dispatch_table", {})
        if CodeType in table:
            reduce = table[CodeType]
            table[CodeType] = lambda code: reduce(self._original(code))

    def _adjust_dill(self, module: Any) -> None:
        table = getattr(getattr(module, "Pickler", None), "dispatch", {})
        if CodeType in table:
            save = table[CodeType]
            table[CodeType] = lambda pickler, code: save(pickler, self._original(code))

    def _original(self, code: CodeType) -> CodeType:
        source = self._sources.get(code.co_filename)
        if source is None or not any(NAME in part.co_names for part in _parts(code)):
            return code
        plain = _compiled(source, code.co_filename)
        return plain.get((code.co_name, code.co_firstlineno), code)

    def lend_hooks(self) -> None:
        """Copies the hooks into modules, as Python resets built-ins before the last `__del__`."""
        for module in list(sys.modules.values()):
            namespace = vars(module) if type(module) is ModuleType else {}
            if namespace.get("__file__") in self._sources:
                namespace[NAME] = getattr(builtins, NAME)


@functools.lru_cache(maxsize=16)
def _compiled(source: bytes, filename: str) -> dict[tuple[str, int], CodeType]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = cells.compile_module(ast.parse(source, filename), filename, source)
    return {(code.co_name, code.co_firstlineno): code for code in _parts(module)}


def _parts(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _parts(constant)
