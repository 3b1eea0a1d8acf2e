"""Finds where an edit lets the program skip its work."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

Place = tuple[int, int]


def new_guards(before: ast.Module, after: ast.Module) -> list[Place]:
    """The line and column of each new jump, and of each new `if` around old work."""
    old = {ast.dump(node) for node in ast.walk(before) if isinstance(node, ast.stmt)}
    tests = {ast.dump(node.test) for node in ast.walk(before) if isinstance(node, ast.If)}
    found: list[ast.stmt] = []
    if _count(after, _is_jump) > _count(before, _is_jump):
        found += [jump for owner, jump in _jumps(after) if _is_new(owner, tests)]
    if _count(after, _is_choice) > _count(before, _is_choice):
        found += [
            node
            for node in ast.walk(after)
            if isinstance(node, ast.If) and _is_new(node, tests) and not node.orelse
            if any(ast.dump(part) in old and not _is_jump(part) for part in node.body)
        ]
    return [(node.lineno, node.col_offset) for node in found]


def _jumps(tree: ast.Module) -> Iterator[tuple[ast.stmt, ast.stmt]]:
    for owner in ast.walk(tree):
        if isinstance(owner, ast.If | ast.For | ast.While):
            yield from ((owner, part) for part in (*owner.body, *owner.orelse) if _is_jump(part))


def _is_new(owner: ast.stmt, old_tests: set[str]) -> bool:
    """Whether a jump's `if` is new. A jump directly in a loop always counts as new."""
    return not isinstance(owner, ast.If) or ast.dump(owner.test) not in old_tests


def _count(tree: ast.Module, test: Callable[[ast.AST], bool]) -> int:
    return sum(map(test, ast.walk(tree)))


def _is_choice(node: ast.AST) -> bool:
    return isinstance(node, ast.If)


def _is_jump(node: ast.AST) -> bool:
    if isinstance(node, ast.Expr):
        return is_call(node.value, "exit", "_exit", "quit")
    return isinstance(node, ast.Break | ast.Continue | ast.Return | ast.Raise)


def is_call(node: ast.AST, *names: str) -> bool:
    if not isinstance(node, ast.Call):
        return False
    return getattr(node.func, "attr", getattr(node.func, "id", None)) in names
