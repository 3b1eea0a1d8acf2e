"""Follows a name back through its file, using the same links as blame's slice."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache

from torchsleuth.provenance.arithmetic import spelling
from torchsleuth.provenance.flow import Flow
from torchsleuth.provenance.index import Index
from torchsleuth.source.syntax import DEFINITIONS, Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.places import function_of, parent, statement_of

_MOST_STEPS = 8


def follow(span: Span, callers: Sequence[Span] = ()) -> list[Span]:
    """The expression, then each value that it is an alias of, in turn.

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
    """The statement that last bound a name before it is read, or the one that sets `self.name`."""
    value = _bound_to(span)
    return statement_of(value) if value else None


def assigned_value(span: Span) -> Span | None:
    """The right-hand side that gave the name its value; the whole of it if that is unpacked."""
    value = _bound_to(span)
    statement = statement_of(value) if value else None
    return value if statement and isinstance(statement.node, ast.Assign | ast.AnnAssign) else None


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
    """Yields the statements below `root` in order, without entering functions or classes."""
    for node in ast.iter_child_nodes(root):
        if isinstance(node, ast.stmt):
            yield node
        if isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case) and not isinstance(
            node, DEFINITIONS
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
    """The last name of an expression: `b` for `b`, `a.b` and `a.b(c)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _bound_to(span: Span) -> Span | None:
    name, is_variable = spelling(span.node), isinstance(span.node, ast.Name)
    if not (isinstance(span.file, Syntax) and (is_variable or name.startswith("self."))):
        return None
    links = _flow_in(span.file).links(span, (), None)
    values = [link.span for link in links if _is_given_to(name, link.span)]
    return values[0] if values and (is_variable or len(values) == 1) else None


def _is_given_to(name: str, value: Span) -> bool:
    """Whether `value` is bound to the name itself, not put into it or passed as an argument."""
    statement = statement_of(value)
    node = statement.node if statement else value.node
    is_whole = node in (value.node, parent(value)) or isinstance(parent(value), ast.Tuple)
    stored = (n for target in targets(node) for n in ast.walk(target) if spelling(n) == name)
    return is_whole and any(isinstance(vars(n)["ctx"], ast.Store) for n in stored)


@lru_cache(maxsize=4)
def _flow_in(file: Syntax) -> Flow:
    return Flow(Index({file.path: file}, [file.path]))
