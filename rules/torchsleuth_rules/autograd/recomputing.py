"""Edits that compute a loss again after an optimizer's step, from the text alone."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from textwrap import dedent

from torchsleuth.findings import Location
from torchsleuth.provenance.arithmetic import spelling
from torchsleuth.source.values import Span
from torchsleuth_rules.support import statements
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.dataflow import last_name, targets
from torchsleuth_rules.support.edits import Edits
from torchsleuth_rules.support.places import ancestors, child, file_lines, statement_of

_WITHOUT_GRAPH = ("detach", "data", "item", "sample", "argmax", "size", "shape", "len")
_CHANGING = re.compile(r"[a-z]\w*_|append|extend")
_UNREPEATABLE = ("step", "next", "backward", "pop")


def recomputed(step: Span, backward: Span, stale: Iterable[Location]) -> Edits:
    """Returns edits that rerun, after `step`, the `stale` statements that `backward` needs.

    A statement is moved if nothing else reads its result until then, and otherwise copied. There
    are no edits unless all are plain assignments in one block that would read the same values in
    the new place.
    """
    blocks = (statements.block_of(child(step, node)) for node in (step.node, *ancestors(step)))
    block = next((b for b in blocks if any(backward.node in ast.walk(s) for s in b)), [])
    lines = [child(step, node) for node in block]
    at, end = (
        next((n for n, line in enumerate(lines) if call.node in ast.walk(line.node)), 0)
        for call in (step, backward)
    )
    if at >= end:
        return ()
    places = list(stale)
    needed = [line for line in _sources(lines[:end], lines[end]) if line in lines[:at]]
    again: list[Span] = []
    for line in needed:
        changed = {name for earlier in again for name in _stored(earlier)}
        if any(map(line.location.touches, places)) or changed & _read(line, with_graph=True):
            again.append(line)
    passed = lines[: at + 1]
    if not again or not all(_can_repeat(line, again, passed, needed) for line in again):
        return ()
    staying = [line for line in passed if line not in again]
    copied = {line for kept in staying for line in _sources(passed[: passed.index(kept)], kept)}
    removals = [statements.delete_statement(line) for line in again if line not in copied]
    added = statements.insert_after(lines[at], "\n".join(map(_text_of, again)))
    return (*added, *(e for r in removals for e in r)) if added and all(removals) else ()


def step_between(first: Span, second: Span) -> Span | None:
    """The last step between two backward calls of one block, if a `zero_grad` follows it."""
    statement = statement_of(first)
    block = [child(first, node) for node in statements.block_of(statement)] if statement else []
    between = [s for s in block if first.location.line < s.location.line < second.location.line]
    calls = [call for line in between for call in calls_in(line, "step", "zero_grad")]
    steps = [call for call in calls if last_name(call.node) == "step"]
    return steps[-1] if steps and calls[-1] is not steps[-1] else None


def _sources(before: list[Span], reader: Span) -> list[Span]:
    """The statements whose results reach the reader, in order."""
    wanted, found = _read(reader), []
    for line in reversed(before):
        if wanted & _stored(line):
            found.append(line)
            replaced = _stored(line) if isinstance(line.node, ast.Assign) else set()
            wanted = (wanted - replaced) | _read(line)
    return found[::-1]


def _can_repeat(line: Span, again: list[Span], passed: list[Span], needed: list[Span]) -> bool:
    is_plain = isinstance(line.node, ast.Assign | ast.AugAssign) and not any(
        isinstance(part, ast.Subscript) for t in targets(line.node) for part in ast.walk(t)
    )
    is_text = any(
        isinstance(node, ast.Constant | ast.JoinedStr) and node.lineno != node.end_lineno
        for node in ast.walk(line.node)
    )
    if not is_plain or is_text or calls_in(line, *_UNREPEATABLE):
        return False
    position = passed.index(line)
    fresh = {name for earlier in again[: again.index(line)] for name in _stored(earlier)}
    others = [other for other in passed[position + 1 :] if other not in again]
    overwritten = {name for other in passed[position:] for name in _stored(other)}
    return not (
        (_read(line) - fresh) & overwritten
        or any((_read(line) | _stored(line)) & _stored(other) for other in others)
        # A value derived from the old result would not match the recomputed one.
        or any(_stored(line) & _read(other) for other in others if other in needed)
    )


def _stored(line: Span) -> set[str]:
    """The names that the statement binds, and those whose tensor or list it changes."""
    names = set()
    for node in ast.walk(line.node):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            names.add(spelling(node.value if isinstance(node, ast.Subscript) else node))
        elif isinstance(node, ast.Attribute) and _CHANGING.fullmatch(node.attr):
            names.add(spelling(node.value))
    return names - {""}


def _read(line: Span, *, with_graph: bool = False) -> set[str]:
    """The names that the statement reads. With `with_graph`, only those a gradient may reach."""

    def walk(node: ast.AST) -> Iterator[str]:
        is_cut = isinstance(node, ast.Call | ast.Attribute) and last_name(node) in _WITHOUT_GRAPH
        if with_graph and is_cut:
            return
        if isinstance(getattr(node, "ctx", None), ast.Load):
            yield spelling(node)
        elif isinstance(node, ast.AugAssign):
            yield spelling(node.target)
        for part in ast.iter_child_nodes(node):
            yield from walk(part)

    return set(walk(line.node)) - {""}


def _text_of(line: Span) -> str:
    place = line.location
    return dedent(file_lines(line)[place.line - 1][: place.column - 1] + line.text).expandtabs(4)
