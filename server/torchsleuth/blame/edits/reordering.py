"""Edits that move a statement, so that it reads a variable before or after that is overwritten."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache

from torchsleuth.blame.site import Candidate, Site, placed
from torchsleuth.source.values import Span

_MOST_PLACES = 3


def moved_statements(site: Site) -> Iterator[Candidate]:
    if not isinstance(site.node, ast.Name) or site.reach.is_condition:
        return
    name, ancestors = site.node.id, site.index.ancestors(site.node)
    statement = next(node for node in ancestors if isinstance(node, ast.stmt))
    if not isinstance(statement, ast.Assign) or name in _names(statement, ast.Store):
        return
    holder = site.index.parents[statement]
    blocks = (getattr(holder, field, []) for field in ("body", "orelse"))
    block: list[ast.stmt] = next((block for block in blocks if statement in block), [statement])
    at = block.index(statement)
    for passed, is_up in ((block[:at][::-1], True), (block[at + 1 :], False)):
        for other in _overwriting(name, statement, passed)[:_MOST_PLACES]:
            if _start_their_lines(site, block) and not (is_up and _is_last_read(site, other)):
                yield _moved(site, statement, other, is_up)


def _overwriting(name: str, statement: ast.stmt, passed: Sequence[ast.stmt]) -> list[ast.stmt]:
    """As far as it can go without coming past what needs it, or past what else it needs."""
    own, needed = _names(statement, ast.Store), _names(statement, ast.Load) - {name}
    found = []
    for other in passed:
        stored = _names(other, ast.Store)
        if own & (stored | _names(other, ast.Load)) or needed & stored:
            break
        if name in stored and name in _names(other, ast.Load):
            found.append(other)
        elif name in stored:
            break
    return found


@lru_cache(maxsize=256)
def _names(statement: ast.AST, context: type) -> frozenset[str]:
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return frozenset(node.id for node in names if isinstance(node.ctx, context))


def _is_last_read(site: Site, overwriting: ast.stmt) -> bool:
    """Then the move would only leave out a step of the computation."""
    scopes, own = site.index.scopes, vars(site.node)
    mentions = (n for n in site.index.names[own["id"]] if scopes[n] is scopes[site.node])
    later = (vars(n) for n in mentions if vars(n)["lineno"] > (overwriting.end_lineno or 0))
    return not any(type(n["ctx"]) is ast.Load and n["lineno"] != own["lineno"] for n in later)


def _start_their_lines(site: Site, block: Sequence[ast.stmt]) -> bool:
    lines = site.index.syntax.lines
    return not any(lines[node.lineno - 1][: node.col_offset].strip() for node in block)


def _moved(site: Site, statement: ast.stmt, other: ast.stmt, is_up: bool) -> Candidate:
    first, last = (other, statement) if is_up else (statement, other)
    ended = site.index.syntax.lines[first.lineno - 1 : last.end_lineno]
    lines = [line.rstrip("\r\n") for line in ended]
    ending = ended[0].removeprefix(lines[0])
    own = (statement.end_lineno or 0) - statement.lineno + 1
    cut = -own if is_up else own
    stretch = placed(first.lineno, 0, last.end_lineno or 0, len(lines[-1].encode()))
    return Candidate(
        Span(site.span.file, stretch),
        ending.join([*lines[cut:], *lines[:cut]]),
        frozenset({"moved"}),
        place=site.span.location,
        title=f"Move this line {'above' if is_up else 'below'} line {other.lineno}",
    )
