"""The count that a statistic is divided by, and the lines that should have raised it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from torchsleuth.engine.rule import Failure
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import (
    child,
    function_name,
    function_of,
    is_quoted,
    raised_statement,
)
from torchsleuth_rules.training.handlers import Swallow


def divisor_at(failure: Failure) -> Span | None:
    """Returns the failing line's divisor, preferring one that was 0 in a replay, then a counter."""
    line = raised_statement(failure)
    if line is None:
        return None
    divisors = [
        child(line, node.right if isinstance(node, ast.BinOp) else node.value)
        for node in ast.walk(line.node)
        if isinstance(node, ast.BinOp | ast.AugAssign)
        and isinstance(node.op, ast.Div | ast.FloorDiv)
    ]
    seen = failure.observation

    def fit(divisor: Span) -> tuple[bool, bool]:
        value = seen.value(divisor.text) if seen else None
        return bool(value and value.scalar == 0), any(increments(divisor))

    variable = (d for d in divisors if not isinstance(d.node, ast.Constant))
    there = (d for d in variable if is_quoted(d) or d.location.touches(failure.stack[-1]))
    return max(there, key=fit, default=None)


def increments(divisor: Span) -> Iterator[Span]:
    """Yields the statements that add to the divisor, in its function or else its file."""
    node = divisor.node
    while isinstance(node, ast.Call) and last_name(node) in ("len", "float", "sum") and node.args:
        node = node.args[0]
    scope = function_of(divisor) if isinstance(node, ast.Name) else None
    if not last_name(node) or not isinstance(divisor.file, Syntax):
        return
    for statement in divisor.file.statements(scope.node if scope else None):
        if last_name(_grown_by(statement)) == last_name(node):
            yield child(divisor, statement)


def starved_by(failure: Failure, handlers: Sequence[Swallow]) -> Swallow | None:
    """Returns the handler that can skip every line that adds to the divisor."""
    divisor = divisor_at(failure)
    counting = list(increments(divisor)) if divisor else []
    return next((h for h in handlers if counting and all(_skips(h, c) for c in counting)), None)


def _grown_by(statement: ast.stmt) -> ast.AST | None:
    if isinstance(statement, ast.AugAssign):
        return statement.target
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
        return call.func.value if call.func.attr in ("append", "extend") else None
    return None


def _skips(swallow: Swallow, increment: Span) -> bool:
    """Whether the handler's loop holds the increment, or calls the method that does."""
    name = function_name(increment) or None
    return any(
        node is increment.node or (isinstance(node, ast.Call) and last_name(node) == name)
        for part in (swallow.loop, swallow.attempt)
        if part is not None
        for node in ast.walk(part.node)
    )
