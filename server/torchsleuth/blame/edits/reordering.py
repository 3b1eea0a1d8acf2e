"""Edits that move a statement, so that it reads a variable before or after that is overwritten."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

from torchsleuth.blame.site import Candidate, Site, placed
from torchsleuth.provenance.index import SCOPES
from torchsleuth.source.values import Span

_MOST_PLACES = 3


def moved_statements(site: Site) -> Iterator[Candidate]:
    if not isinstance(site.node, ast.Name) or site.reach.is_condition:
        return
    name, ancestors = site.node.id, site.index.ancestors(site.node)
    statement = next(node for node in ancestors if isinstance(node, ast.stmt))
    if not isinstance(statement, ast.Assign) or name in _names(statement, ast.Store):
        return
    block = _block_of(statement, site)
    at = block.index(statement)
    for passed, is_up in ((block[:at][::-1], True), (block[at + 1 :], False)):
        others = _overwriting(name, statement, passed)[:_MOST_PLACES]
        if not others or not _start_their_lines(site, block):
            continue
        following = (s for s in _following(others[0], site) if s is not statement)
        for other in others if not is_up or _is_read_next(name, following) else ():
            yield _moved(site, statement, other, is_up)


def _block_of(statement: ast.stmt, site: Site) -> list[ast.stmt]:
    holder = site.index.parents[statement]
    blocks = (getattr(holder, field, []) for field in ("body", "orelse"))
    return next((block for block in blocks if statement in block), [statement])


def _following(statement: ast.stmt, site: Site) -> Iterator[ast.stmt]:
    """In its block, and then in those around it within its function."""
    for node in (statement, *site.index.ancestors(statement)):
        if isinstance(node, SCOPES):
            return
        if isinstance(node, ast.stmt):
            block = _block_of(node, site)
            yield from block[block.index(node) + 1 :]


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


def _is_read_next(name: str, following: Iterator[ast.stmt]) -> bool:
    """If it is not, the move would only leave out the step that overwrites it."""
    mentioning = (s for s in following if name in _names(s, ast.Load) | _names(s, ast.Store))
    return any(name in _names(statement, ast.Load) for statement in islice(mentioning, 1))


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
