"""Spelling a library's name the way that a file would, and importing it if the file does not."""

from __future__ import annotations

import ast
import re
from typing import NamedTuple

from torchsleuth.findings import Edit, Location
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.support.places import ancestors, statement_of
from torchsleuth_rules.support.scopes import is_only_imported

_DOTTED = re.compile(r"\{([A-Za-z_][\w.]*)\}")
_CUSTOMARY = {"numpy": "np"}


class Spelling(NamedTuple):
    """Source text, and the edits that import what it uses."""

    text: str
    imports: tuple[Edit, ...] = ()


def spell(at: Span, name: str) -> Spelling:
    """Spells a name through the imports that `at` can see: `F.relu`, for example."""
    syntax = at.file
    if not isinstance(syntax, Syntax):
        return Spelling(name)
    reachable = [
        alias + name[len(target) :]
        for alias, target in _visible_imports(syntax, at).items()
        if name == target or name.startswith(f"{target}.")
        if is_only_imported(alias, at)
    ]
    if reachable:
        return Spelling(min(reachable, key=len))
    package, dot, rest = name.partition(".")
    alias = _CUSTOMARY.get(package, package)
    if alias in syntax.words:
        alias = package
    while not is_only_imported(alias, at) or syntax.imports.get(alias, package) != package:
        alias += "_"
    statement = f"import {package}" + (f" as {alias}" if alias != package else "")
    return Spelling(alias + dot + rest, (_add_import(syntax, statement),))


def spell_all(at: Span, template: str) -> Spelling:
    """`template` with each `{dotted.name}` spelled, as in `{torch.nn.Sigmoid}()`."""
    # New text often quotes the old, whose own braces, as in f"{args.folder}", must stay.
    written = (statement_of(at) or at).text
    names = (found[1] for found in _DOTTED.finditer(template) if found[0] not in written)
    spellings = {name: spell(at, name) for name in names if "." in name}
    imports = (edit for spelling in spellings.values() for edit in spelling.imports)
    text = _DOTTED.sub(lambda m: spellings[m[1]].text if m[1] in spellings else m[0], template)
    return Spelling(text, tuple(dict.fromkeys(imports)))


def _visible_imports(syntax: Syntax, at: Span) -> dict[str, str]:
    around = set(ancestors(at))
    visible = set()
    for statement in syntax.import_statements:
        inner = statement.col_offset and statement not in syntax.tree.body
        if not inner or _scope_of(syntax, statement) in around:
            visible |= {name.asname or name.name.partition(".")[0] for name in statement.names}
    return {alias: target for alias, target in syntax.imports.items() if alias in visible}


def _scope_of(syntax: Syntax, statement: ast.stmt) -> ast.AST:
    scopes = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Module)
    return next(node for node in syntax.ancestors(statement) if isinstance(node, scopes))


def _add_import(syntax: Syntax, statement: str) -> Edit:
    """Adds an import among the leading ones: before the package's others, or else last."""
    package = statement.split()[1]
    body = syntax.tree.body
    start = int(ast.get_docstring(syntax.tree) is not None)
    line = body[start].lineno if start < len(body) else 1
    decorators = getattr(body[start], "decorator_list", []) if start < len(body) else []
    line = min([line, *(decorator.lineno for decorator in decorators)])
    for node in body[start:]:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            break
        module = node.names[0].name if isinstance(node, ast.Import) else node.module or ""
        if module.partition(".")[0] == package:
            line = node.lineno
            break
        line = (node.end_lineno or node.lineno) + 1
    return Edit(Location(syntax.path, line, 1, line, 1), f"{statement}\n")
