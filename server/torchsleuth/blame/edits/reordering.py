"""Edits that move a statement up, so that it reads a variable before that is overwritten."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache

from torchsleuth.blame.site import Candidate, Site, placed
from torchsleuth.provenance.index import SCOPES
from torchsleuth.source.values import Span

_MOST_PLACES = 3
_LEAVING = (ast.Return, ast.Break, ast.Continue, ast.Raise, ast.Yield, ast.YieldFrom)


def moved_statements(site: Site) -> Iterator[Candidate]:
    """Yields the moves. Notebooks get none, since cells and magics may separate statements."""
    is_notebook = site.span.file.path.endswith(".ipynb")
    if not isinstance(site.node, ast.Name) or site.reach.is_condition or is_notebook:
        return
    name, ancestors = site.node.id, site.index.ancestors(site.node)
    statement = next(node for node in ancestors if isinstance(node, ast.stmt))
    if not _binds_only_names(statement) or name in _names(statement, ast.Store):
        return
    block = _block_of(statement, site)
    others = _overwriting(name, statement, block[: block.index(statement)][::-1])
    if others and _start_their_lines(site, block):
        following = (later for later in _following(others[0], site) if later is not statement)
        for other in others[:_MOST_PLACES] if _is_put_to_use(name, following) else ():
            yield _moved(site, statement, other)


def _binds_only_names(statement: ast.stmt) -> bool:
    parts = (part for target in getattr(statement, "targets", ()) for part in ast.walk(target))
    is_member = any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts)
    return isinstance(statement, ast.Assign) and not is_member


def _block_of(statement: ast.stmt, site: Site) -> list[ast.stmt]:
    holder = site.index.parents[statement]
    blocks = (getattr(holder, field, []) for field in ("body", "orelse"))
    return next((block for block in blocks if statement in block), [statement])


def _overwriting(name: str, statement: ast.stmt, earlier: Sequence[ast.stmt]) -> list[ast.stmt]:
    """Returns the earlier statements that overwrite `name` and that `statement` can move above.

    The search stops at a statement that uses its result, assigns another of its inputs, or leaves
    the block.
    """
    own, needed = _names(statement, ast.Store), _names(statement, ast.Load) - {name}
    found = []
    for other in earlier:
        stored, read = _names(other, ast.Store), _names(other, ast.Load)
        if own & (stored | read) or needed & stored or name in stored - read:
            break
        if any(isinstance(node, _LEAVING) for node in ast.walk(other)):
            break
        if name in stored:
            found.append(other)
    return found


def _following(statement: ast.stmt, site: Site) -> Iterator[ast.stmt]:
    """Yields the later statements of its block, then of the enclosing blocks of its function."""
    for node in (statement, *site.index.ancestors(statement)):
        if isinstance(node, SCOPES):
            return
        if isinstance(node, ast.stmt):
            block = _block_of(node, site)
            yield from block[block.index(node) + 1 :]


def _is_put_to_use(name: str, following: Iterator[ast.stmt]) -> bool:
    """Whether the overwritten value is read later. If not, the move would just skip that step."""
    for statement in following:
        is_read, is_stored = (name in _names(statement, kind) for kind in (ast.Load, ast.Store))
        if is_read != is_stored:
            return is_read
    return False


@lru_cache(maxsize=256)
def _names(statement: ast.AST, context: type) -> frozenset[str]:
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return frozenset(node.id for node in names if isinstance(node.ctx, context))


def _start_their_lines(site: Site, block: Sequence[ast.stmt]) -> bool:
    lines = site.index.syntax.lines
    return not any(lines[node.lineno - 1][: node.col_offset].strip() for node in block)


def _moved(site: Site, statement: ast.stmt, other: ast.stmt) -> Candidate:
    first, start = (_first_line(node, site) for node in (other, statement))
    last = statement.end_lineno or start
    ended = site.index.syntax.lines[first - 1 : last]
    lines = [line.rstrip("\r\n") for line in ended]
    ending, cut = ended[0].removeprefix(lines[0]), start - first
    return Candidate(
        Span(site.span.file, placed(first, 0, last, len(lines[-1].encode()))),
        ending.join([*lines[cut:], *lines[:cut]]),
        frozenset({"moved"}),
        place=site.span.location,
        title=f"Move this line above line {other.lineno}",
    )


def _first_line(statement: ast.stmt, site: Site) -> int:
    """Returns the statement's first line, including the comments directly above it."""
    line, lines = statement.lineno, site.index.syntax.lines
    while line > 1 and lines[line - 2].lstrip().startswith("#"):
        line -= 1
    return line
