"""Whether the text proves that a total or a list of losses can do without their graphs."""

import ast

from torchsleuth.source.facts import Operation
from torchsleuth.source.values import Span
from torchsleuth_rules.support.calls import method_owner
from torchsleuth_rules.support.places import (
    ancestors,
    is_part_of,
    mentions_of,
    scope_of,
    statement_of,
)
from torchsleuth_rules.support.scopes import assigned_values
from torchsleuth_rules.support.statements import block_of
from torchsleuth_rules.support.uses import is_used_without_gradient

_JUMPS = (ast.Break, ast.Continue, ast.Return)


def is_only_for_show(accumulation: Operation, kept: Span, backward: Operation) -> bool:
    total, statement = accumulation.operands["target"].span, statement_of(kept)
    if statement is None or not (isinstance(total.node, ast.Name) and is_part_of(total, statement)):
        return False
    others = (m for m in mentions_of(total) if not is_part_of(m, statement))
    reads = (m for m in others if isinstance(getattr(m.node, "ctx", None), ast.Load))
    return (
        _only_adds(statement.node, kept.node)
        and all(map(_is_blank, assigned_values(total)))
        and all(map(is_used_without_gradient, reads))
        and _is_always_a_tensor(kept, backward.span)
    )


def _only_adds(statement: ast.AST, kept: ast.AST) -> bool:
    """Whether the statement is just `total += kept` or `losses.append(kept)`."""
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.AugAssign):
        return value is kept
    return isinstance(statement, ast.Expr) and isinstance(value, ast.Call) and value.args == [kept]


def _is_blank(value: ast.expr | None) -> bool:
    return isinstance(value, ast.Constant) or (isinstance(value, ast.List) and not value.elts)


def _is_always_a_tensor(name: Span, backward: Span) -> bool:
    """Whether each pass that gets here also calls `backward()` on that very value."""
    owner, statement = method_owner(backward), statement_of(backward)
    if owner is None or statement is None or not isinstance(name.node, ast.Name):
        return False
    is_unconditional = getattr(statement.node, "value", None) is backward.node
    is_beside = not set(block_of(statement)).isdisjoint(ancestors(name))
    if owner.text != name.text or not (is_unconditional and is_beside):
        return False
    first, last = sorted((name.location.line, backward.location.line))
    between = (n for n in ast.walk(scope_of(name)) if first <= getattr(n, "lineno", 0) <= last)
    return not any(isinstance(node, _JUMPS) or _rebinds(node, name.text) for node in between)


def _rebinds(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name and not isinstance(node.ctx, ast.Load)
