"""Describes an exception from its frames alone, which needs no torch."""

from __future__ import annotations

import ast
from typing import Any

from .definitions import definitions
from .detectors import detector_inputs
from .evaluation import UNKNOWN
from .failed_frames import FailedFrames
from .summaries import summarize
from .syntax import Json, Sources

VERSION = 1
FROM_WORKER = "_torchsleuth_observation"
_LONGEST_MESSAGE = 4000


class Description:
    """Builds one observation. `TorchDescription` adds what tensors and layers show."""

    def __init__(self, error: BaseException, failed: FailedFrames, sources: Sources) -> None:
        self._error = error
        self._failed = failed
        self._sources = sources

    def basics(self) -> Json:
        failed = self._failed
        is_call = isinstance(failed.node, ast.Call)
        return {
            "version": VERSION,
            "exception": type(self._error).__name__,
            "message": str(self._error)[:_LONGEST_MESSAGE],
            "stack": [self._sources.location(site) for _, site in failed.users],
            "expression": failed.source.text(failed.node),
            "call": failed.source.text(failed.node.func) if is_call else "",
        }

    def parts(self) -> list[Any]:
        """Returns functions that each add fields. One may fail without affecting the others."""
        return [self._operands, self._values]

    def _value(self, value: Any, node: Any = None, name: str = "", expression: str = "") -> Json:
        source = self._failed.source
        expression = expression or source.text(node)
        described = {} if value is UNKNOWN else summarize(value, expression or name)
        if node is not None:
            described.update(location=source.location(node), definitions=definitions(source, node))
        return {**described, "name": name, "expression": expression}

    def _operands(self) -> Json:
        written = [
            (n, part) for n, part in self._failed.written_arguments() if hasattr(part, "lineno")
        ]
        operands = [self._value(self._failed.evaluate(part), part, n) for n, part in written]
        for name, tensor, more in detector_inputs(self._failed.below):
            operands.append({**self._value(tensor, name=name), **more})
        return {"operands": operands}

    def _values(self) -> Json:
        values = [self._value(value, node) for node, value in self._failed.values()]
        named = {value["expression"] for value in values}
        others = [(name, value) for name, value in self._failed.variables() if name not in named]
        return {
            "values": values,
            "variables": [self._value(value, expression=name) for name, value in others],
        }
