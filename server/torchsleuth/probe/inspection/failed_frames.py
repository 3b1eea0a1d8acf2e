"""What the frames of an exception show, with or without torch."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ..interception import is_own_file
from .evaluation import UNKNOWN, evaluate, is_module, is_tensor
from .sites import Site, Sites, frames_from
from .syntax import Sources, parts_of

_MOST_VALUES = 40


class FailedFrames:
    """`users` are the user's frames with their sites, and `frames` all, outermost first.

    `below` are the library frames under the user's last. `node` is what failed in `statement`.
    """

    def __init__(self, error: BaseException, sites: Sites, sources: Sources) -> None:
        stops = []
        entry = error.__traceback__
        while entry is not None:
            stops.append((entry.tb_frame, entry.tb_lasti, entry.tb_lineno))
            entry = entry.tb_next
        # The traceback of an exception that has been caught begins at the catching frame.
        callers = frames_from(stops[0][0] if stops else sys._getframe())[1:]
        stops[:0] = [(frame, frame.f_lasti, frame.f_lineno) for frame in reversed(callers)]
        self.frames = [frame for frame, _, _ in stops if not is_own_file(frame.f_code.co_filename)]
        self.users: list[tuple[FrameType, Site]] = [
            (frame, sites.at(frame.f_code, offset, line))
            for frame, offset, line in stops
            if sites.is_user(frame)
        ]
        self.frame = self.users[-1][0] if self.users else None
        self.site = self.users[-1][1] if self.users else None
        last = max((i for i, frame in enumerate(self.frames) if frame is self.frame), default=-1)
        self.below = self.frames[last + 1 :]
        self.source = sources.of(self.site.file if self.site else "")
        self.node: Any = self.source.node_at(self.site) if self.site else None
        self.statement = self.source.enclosing(self.node, ast.stmt)
        if isinstance(self.node, ast.Assert):
            self.node = self.node.test

    def evaluate(self, node: Any) -> Any:
        return UNKNOWN if self.frame is None else evaluate(node, self.frame)

    def modules(self) -> list[Any]:
        """The modules whose methods were running, outermost first."""
        selves = (frame.f_locals.get("self") for frame in self.frames)
        return list({id(found): found for found in selves if is_module(found)}.values())

    def values(self) -> list[tuple[Any, Any]]:
        """The parts of the failing statement that can be read, and what they hold.

        For a `raise`, the condition that led to it counts as a part.
        """
        statements = [self.statement] if self.statement else []
        if isinstance(self.statement, ast.Raise):
            statements += filter(None, [self.source.enclosing(self.statement, ast.If)])
        found: dict[str, tuple[Any, Any]] = {}
        for part in (part for statement in statements for part in parts_of(statement)):
            is_read = isinstance(part, ast.expr) and not isinstance(
                getattr(part, "ctx", 0), ast.Store
            )
            is_read = is_read or part is getattr(self.statement, "target", None)
            value = self.evaluate(part) if is_read and _names_something(part) else UNKNOWN
            if is_data(value):
                found.setdefault(ast.dump(part), (part, value))
        return list(found.values())[:_MOST_VALUES]

    def variables(self) -> list[tuple[str, Any]]:
        names = dict(self.frame.f_locals) if self.frame else {}
        shown = [(name, value) for name, value in names.items() if name[0] not in "_.@"]
        return [(name, value) for name, value in shown if is_data(value)][-_MOST_VALUES:]

    def written_arguments(self) -> Iterator[tuple[str, Any]]:
        """The failing expression's operands as written, each under its keyword or position."""
        node = self.node
        if isinstance(node, ast.Call):
            yield from ((f"argument{i}", part) for i, part in enumerate(node.args))
            yield from ((word.arg, word.value) for word in node.keywords if word.arg)
        elif isinstance(node, ast.BinOp):
            yield from (("left", node.left), ("right", node.right))
        elif isinstance(node, ast.AugAssign):
            yield from (("left", node.target), ("right", node.value))
        elif isinstance(node, ast.Compare):
            yield from (("left", node.left), ("right", node.comparators[0]))
        elif isinstance(node, ast.Subscript):
            index: Any = node.slice
            yield from (
                ("input", node.value),
                ("index", index.value if _is_old_index(index) else index),
            )

    def spellings(self, call: Any) -> dict[int, Any]:
        """Maps the `id` of each argument of the failing call to the syntax node that gave it."""
        pairs = [(self.evaluate(part), part) for part in parts_of(self.node)] if self.node else []
        pairs = [(value, part) for value, part in pairs if is_tensor(value)]
        written = [part for name, part in self.written_arguments() if name.startswith("argument")]
        entry = next((frame for frame in self.below if frame.f_code.co_name == "_call_impl"), None)
        if entry is not None:
            given = entry.f_locals.get("args", entry.f_locals.get("input", ()))
            pairs += self._paired(given, written, entry.f_locals.get("kwargs", {}))
        elif call is not None and call.place.direct:
            pairs += self._paired(call.args, self._positional_nodes(call, written), call.kwargs)
        return {id(value): part for value, part in pairs if hasattr(part, "lineno")}

    def _positional_nodes(self, call: Any, written: list[Any]) -> list[Any]:
        node = self.node
        if isinstance(node, ast.Call):
            owner = node.func.value if isinstance(node.func, ast.Attribute) else None
            is_method = owner is not None and type(self.evaluate(owner)).__name__ != "module"
            return [owner, *written] if is_method else written
        nodes = [part for _, part in self.written_arguments()]
        if isinstance(node, ast.Subscript) and isinstance(self.statement, ast.Assign):
            return [*nodes, self.statement.value]
        left = self.evaluate(nodes[0]) if nodes else UNKNOWN
        return nodes[::-1] if left is not UNKNOWN and not is_tensor(left) else nodes

    def _paired(self, values: Any, nodes: list[Any], keywords: Any) -> Iterator[tuple[Any, Any]]:
        written = dict(self.written_arguments())
        pairs = [(keywords[name], written[name]) for name in keywords.keys() & written.keys()]
        for value, node in [*pairs, *zip(values, nodes)]:
            if isinstance(node, ast.Starred):
                break
            yield value, node
            if isinstance(node, (ast.List, ast.Tuple)) and isinstance(value, (list, tuple)):
                yield from zip(value, node.elts) if len(value) == len(node.elts) else ()


def _is_old_index(node: Any) -> bool:
    return type(node).__name__ == "Index"


def _names_something(node: Any) -> bool:
    is_index = any(isinstance(part, ast.Slice) for part in getattr(node, "elts", [node]))
    return not is_index and any(isinstance(part, ast.Name) for part in ast.walk(node))


def is_data(value: Any) -> bool:
    """False for functions, classes and Python modules, which say nothing about a failure."""
    is_code = type(value).__name__ == "module" or (callable(value) and not is_module(value))
    return value is not UNKNOWN and not is_code
