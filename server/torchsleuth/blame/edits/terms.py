"""Lists the integer expressions that an edit could write at a site."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from torchsleuth.blame.site import Site
from torchsleuth.provenance.arithmetic import spelling, whole_number
from torchsleuth.provenance.graph import Shape

_NUMERIC_NODES = (ast.Name, ast.Attribute, ast.Subscript, ast.BinOp, ast.Call)
_NEARBY = 250  # How many expressions on either side are considered.
_LONGEST_TERM = 40


class Term(NamedTuple):
    """An expression that could be written at the site, and its value there."""

    text: str
    value: int
    node: ast.expr
    traits: frozenset[str]


def terms_at(site: Site) -> list[Term]:
    """The names in scope, and the expressions that the function has written elsewhere."""
    scope = site.cut.flow.scope_of(site.span)
    key = (scope, id(site.sizes), getattr(site.node, "lineno", 0))
    if key not in site.cut.memory:
        site.cut.memory[key] = list(_terms_in(site, scope))
    return site.cut.memory[key]  # type: ignore[no-any-return]


def _terms_in(site: Site, scope: ast.AST) -> Iterator[Term]:
    line = getattr(site.node, "lineno", 0)
    first_bound, expressions = _outline(site, scope)
    bound = {name for name, first in first_bound.items() if first < line}
    unbound = first_bound.keys() - bound
    written: dict[str, ast.expr] = {}
    start = bisect_left(expressions, line, key=lambda node: node.lineno)
    for node in expressions[max(start - _NEARBY, 0) : start + _NEARBY]:
        if whole_number(node, site.sizes) is not None:
            written.setdefault(site.text_of(node), node)
    read = {spelling(node) for node in written.values()}
    aliases = {(name.rpartition(".")[2], site.sizes.get(name)) for name in read}
    for text, node in written.items():
        value = whole_number(node, site.sizes)
        is_ready = unbound.isdisjoint(filter(None, map(spelling, ast.walk(node))))
        if value is not None and is_ready and len(text) <= _LONGEST_TERM:
            yield Term(text, value, node, frozenset({"written_nearby", *_kinship(site, node)}))
    for name, size in site.sizes.items():
        is_alias = (name.rpartition(".")[2], size) in aliases
        expression = None if name in written or is_alias else parsed(name)
        if expression is None or not unbound.isdisjoint(map(spelling, ast.walk(expression))):
            continue
        if isinstance(size, int):
            unused = {"unused_name"} if name in bound and not site.reads_of(name) else set()
            yield Term(name, size, expression, frozenset(unused | _kinship(site, expression)))
        elif name.endswith(".shape") and name.removesuffix(".shape") in bound:
            yield from _measures(site, name, size)


def _measures(site: Site, name: str, shape: Shape) -> Iterator[Term]:
    """Yields `x.shape[i]` for each axis that has one of the two disagreeing sizes."""
    is_fed = name.removesuffix(".shape") in site.cut.names_near_operands
    for axis, size in enumerate(shape) if is_fed else ():
        text = f"{name}[{axis}]"
        if size is not None and size in (site.violation.sizes or ()) and (node := parsed(text)):
            yield Term(text, size, node, frozenset({"measured"}))


def _outline(site: Site, scope: ast.AST) -> tuple[dict[str, int], list[ast.expr]]:
    """Returns the line that first binds each name, and the non-literal expressions in order."""
    if scope not in site.cut.memory:
        first_bound: dict[str, int] = {}
        expressions = []
        for node in sorted(ast.walk(scope), key=lambda node: getattr(node, "lineno", 0)):
            if isinstance(node, ast.arg):
                first_bound.setdefault(node.arg, 0)
            elif isinstance(node, ast.expr) and type(getattr(node, "ctx", None)) is ast.Store:
                first_bound.setdefault(spelling(node), node.lineno)
            elif isinstance(node, _NUMERIC_NODES) and whole_number(node, {}) is None:
                expressions += [node] * (node.lineno == node.end_lineno)
        first_bound.pop("", None)
        site.cut.memory[scope] = first_bound, expressions
    return site.cut.memory[scope]  # type: ignore[no-any-return]


def _kinship(site: Site, term: ast.expr) -> set[str]:
    """Marks a term that feeds neither operand, since its value is then right only by chance."""
    names = {spelling(part).rpartition(".")[2] for part in ast.walk(term)} - {"", "self", "len"}
    last = spelling(term).rpartition(".")[2]
    return (
        {"stranger"}
        if site.cut.names_near_operands.isdisjoint([last] if last else names)
        else set()
    )


@lru_cache(maxsize=1024)
def parsed(name: str) -> ast.expr | None:
    try:
        return ast.parse(name, mode="eval").body
    except (SyntaxError, ValueError):
        return None
