"""Follows a name back through the text, for when its value is unknown but its line is wanted."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.places import ancestors, child, function_of, parent

_MOST_STEPS = 8
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def follow(span: Span, callers: Sequence[Span] = ()) -> list[Span]:
    """The expression, then what it stands for, for as long as that is only another name.

    `callers` are the calls that led to it, outermost first, through which parameters are followed.
    """
    chain, calls = [span], list(callers)
    while len(chain) < _MOST_STEPS:
        current = chain[-1]
        earlier = assigned_value(current)
        if earlier is None and calls and binder(current) is None:
            earlier = passed_value(current, calls.pop())
        elif earlier is not None and function_of(earlier) != function_of(current):
            calls = []
        if earlier is None or earlier in chain:
            break
        chain.append(earlier)
    return chain


def binder(span: Span) -> Span | None:
    """The statement that last bound a name before it is read, or that sets `self.name`."""
    node = span.node
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        owner = next((a for a in ancestors(span) if isinstance(a, ast.ClassDef)), None)
        if node.value.id != "self" or owner is None or not isinstance(span.file, Syntax):
            return None
        found = [s for s in span.file.statements(owner) if _binds(s, node)]
        return child(span, found[0]) if len(found) == 1 else None
    if not isinstance(node, ast.Name) or not isinstance(span.file, Syntax):
        return None
    for scope in (a for a in ancestors(span) if isinstance(a, (*_SCOPES, ast.Module))):
        own = [statement for statement in own_statements(scope) if _binds(statement, node)]
        earlier = [statement for statement in own if _bound_line(statement) < node.lineno]
        if earlier or (own and isinstance(scope, ast.Module)):
            return child(span, (earlier or own)[-1])
        if own or node.id in parameters(scope):
            break
    return None


def assigned_value(span: Span) -> Span | None:
    """The right-hand side that gave the name its value; the whole of it if that is unpacked."""
    statement = binder(span)
    node = statement.node if statement else None
    if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
        return None
    target = targets(node)[0]
    if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
        for name, value in zip(target.elts, node.value.elts, strict=False):
            if _same_name(name, span.node):
                return child(span, value)
    return child(span, node.value)


def passed_value(span: Span, call: Span) -> Span | None:
    """The argument of `call` for the parameter that `span` reads."""
    function = function_of(span)
    if function is None or not isinstance(span.node, ast.Name):
        return None
    return argument_for(span.node.id, function, call)


def argument_for(parameter: str, function: Span, call: Span) -> Span | None:
    names = parameters(function.node)
    if parameter not in names:
        return None
    is_method = isinstance(parent(function), ast.ClassDef)
    position = names.index(parameter) - (is_method and names[0] in ("self", "cls"))
    return argument(call, parameter, position) if position >= 0 else None


def parameters(function: ast.AST) -> list[str]:
    if not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
        return []
    given = function.args
    return [parameter.arg for parameter in (*given.posonlyargs, *given.args, *given.kwonlyargs)]


def own_statements(root: ast.AST) -> Iterator[ast.stmt]:
    """Those below `root`, in order, but for the bodies of the functions and classes in it."""
    for node in ast.iter_child_nodes(root):
        if isinstance(node, ast.stmt):
            yield node
        if isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case) and not isinstance(
            node, _SCOPES
        ):
            yield from own_statements(node)


def targets(statement: ast.AST) -> list[ast.expr]:
    """What an assignment or a loop binds, with tuples left whole."""
    if isinstance(statement, ast.Assign):
        return statement.targets
    if isinstance(statement, ast.AnnAssign | ast.AugAssign | ast.For):
        return [statement.target]
    return []


def last_name(node: ast.AST | None) -> str:
    """`b` for `b`, `a.b` and `a.b(c)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _binds(statement: ast.stmt, name: ast.AST) -> bool:
    return any(
        _same_name(node, name) and isinstance(getattr(node, "ctx", None), ast.Store)
        for target in targets(statement)
        for node in ast.walk(target)
    )


def _bound_line(statement: ast.stmt) -> int:
    return statement.lineno if isinstance(statement, ast.For) else statement.end_lineno or 0


def _same_name(first: ast.AST, second: ast.AST) -> bool:
    if isinstance(first, ast.Attribute) and isinstance(second, ast.Attribute):
        return first.attr == second.attr and _same_name(first.value, second.value)
    return isinstance(first, ast.Name) and isinstance(second, ast.Name) and first.id == second.id
