"""Follows names back to their assignments in the source, for values with no tensor history."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from .syntax import FUNCTIONS, Json, Source, parts_of

_MOST_DEFINITIONS = 8
_FILLING = ("append", "extend", "insert", "add", "update", "setdefault")


class Binding(NamedTuple):
    name: str
    value: Any

    def as_json(self, source: Source) -> Json:
        location, text = source.location(self.value), source.text(self.value)
        return {"name": self.name, "location": location, "expression": text}


def name_of(node: Any) -> str | None:
    """`x` or `self.x`, the two kinds of name whose assignments can be found."""
    if isinstance(node, ast.Name):
        return None if node.id in ("self", "_") else node.id
    is_own = isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "self"
    return f"self.{node.attr}" if is_own else None


def definitions(source: Source, node: Any) -> list[Json]:
    """The assignments that feed an expression, nearest first."""
    found: list[Binding] = []
    queue = [] if node is None else [node]
    for expression in queue:
        called = {part.func for part in parts_of(expression) if isinstance(part, ast.Call)}
        for part in parts_of(expression):
            name = name_of(part)
            for binding in bindings(source, part, name)[:2] if name and part not in called else ():
                if binding not in found and len(found) < _MOST_DEFINITIONS:
                    found.append(binding)
                    queue.append(binding.value)
    return [binding.as_json(source) for binding in found]


def bindings(source: Source, use: Any, name: str) -> list[Binding]:
    """What `name` may hold at `use`: earlier lines from the nearest back, then later ones."""
    scope = source.enclosing(use, ast.ClassDef if name.startswith("self.") else FUNCTIONS)
    found = bindings_in(scope, name) if scope else []
    if not found and not name.startswith("self.") and not _is_parameter(scope, name):
        found = bindings_in(source.tree, name)
    line = source.enclosing(use, ast.stmt).lineno
    earlier = [binding for binding in found if binding.value.lineno < line]
    return earlier[::-1] + [binding for binding in found if binding not in earlier]


def _is_parameter(function: Any, name: str) -> bool:
    arguments = ast.walk(function.args) if function else ()
    return any(isinstance(node, ast.arg) and node.arg == name for node in arguments)


def bindings_in(scope: Any, name: str) -> list[Binding]:
    return [b for b in _all_bindings(scope, name.startswith("self.")) if b.name == name]


@functools.lru_cache(maxsize=64)
def _all_bindings(scope: Any, into_functions: bool) -> list[Binding]:
    found = [
        Binding(name_of(target) or "", value)
        for node in _within(scope, into_functions)
        for target, value in _assignments(node)
        if value is not None and name_of(target)
    ]
    return sorted(found, key=lambda binding: binding.value.lineno)


def _within(scope: Any, into_functions: bool) -> Iterator[Any]:
    for child in ast.iter_child_nodes(scope):
        if into_functions or not isinstance(child, (*FUNCTIONS, ast.ClassDef)):
            yield child
            yield from _within(child, into_functions)


def _assignments(node: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(node, ast.Assign):
        for target in node.targets:
            yield from _unpacked(target, node.value)
    elif isinstance(node, (ast.AugAssign, ast.AnnAssign)):
        yield from _unpacked(node.target, node.value)
    elif isinstance(node, (ast.For, ast.comprehension)):
        yield from _unpacked(node.target, node.iter, pairwise=False)
    elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in _FILLING and node.args:
        yield from _unpacked(getattr(node.func, "value", None), node.args[-1])


def _unpacked(target: Any, value: Any, pairwise: bool = True) -> Iterator[tuple[Any, Any]]:
    if isinstance(target, (ast.Tuple, ast.List)):
        matches = pairwise and isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts)
        for position, part in enumerate(target.elts):
            yield from _unpacked(part, value.elts[position] if matches else value, pairwise)
    elif isinstance(target, (ast.Subscript, ast.Starred)):
        yield from _unpacked(target.value, value, pairwise)
    else:
        yield target, value
