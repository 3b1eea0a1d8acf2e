"""What a name may stand for at a place, on any path and under any flag."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.source.syntax import DEFINITIONS, Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.support.places import ancestors, child, parent

_SCOPES = (*DEFINITIONS, ast.Lambda, ast.Module)


def bindings_of(name: str, at: Span) -> list[ast.AST]:
    """Each node that binds it in a scope around `at`, or declares it global or nonlocal.

    A starred import may bind any name.
    """
    if not isinstance(at.file, Syntax):
        return []
    scopes = [node for node in ancestors(at) if isinstance(node, _SCOPES)]
    # A class's names are not seen from inside its methods.
    around = scopes[:1] + [scope for scope in scopes[1:] if not isinstance(scope, ast.ClassDef)]
    found = []
    for node in at.file.nodes_mentioning({name, "import"}):
        is_declared = isinstance(node, ast.Global | ast.Nonlocal) and name in node.names
        if is_declared or (_binds(node, name) and _scope_of(child(at, node)) in around):
            found.append(node)
    return found


def is_builtin(name: str, at: Span) -> bool:
    return not bindings_of(name, at)


def is_rebound(name: str, at: Span) -> bool:
    """Whether the name is bound explicitly. Unlike `is_builtin`, it ignores `import *`."""
    return any(getattr(node, "name", "") != "*" for node in bindings_of(name, at))


def is_only_imported(name: str, at: Span) -> bool:
    """Whether every explicit binding of the name is an import of the same thing."""
    named = (node for node in bindings_of(name, at) if getattr(node, "name", "") != "*")
    sources = {_imported(child(at, node)) for node in named}
    return len(sources) <= 1 and "" not in sources


def is_local(name: Span) -> bool:
    """Whether its own scope binds it, so that assigning it there hides no other variable."""
    scope = _scope_of(name)
    bindings = bindings_of(name.text, name)
    return any(_scope_of(child(name, node)) is scope for node in bindings)


def assigned_values(name: Span) -> Iterator[ast.expr | None]:
    """Yields the value of each binding of the name, or None if it is not a plain assignment.

    `name += x` keeps the kind of value, and is left out.
    """
    for node in bindings_of(name.text, name):
        statement = parent(child(name, node))
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            is_shared = isinstance(statement, ast.Assign) and len(statement.targets) > 1
            yield None if is_shared else statement.value
        elif not isinstance(statement, ast.AugAssign):
            yield None


def _scope_of(span: Span) -> ast.AST | None:
    return next((node for node in ancestors(span) if isinstance(node, _SCOPES)), None)


def _binds(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Name):
        return node.id == name and not isinstance(node.ctx, ast.Load)
    if isinstance(node, ast.alias):
        return (node.asname or node.name.partition(".")[0]) in (name, "*")
    if isinstance(node, ast.arg):
        return node.arg == name
    # Definitions, handlers, patterns and type parameters.
    return name in (getattr(node, "name", None), getattr(node, "rest", None))


def _imported(binding: Span) -> str:
    alias, statement = binding.node, parent(binding)
    if not isinstance(alias, ast.alias):
        return ""
    if isinstance(statement, ast.ImportFrom):
        return f"{'.' * statement.level}{statement.module}.{alias.name}"
    return alias.name if alias.asname else alias.name.partition(".")[0]
