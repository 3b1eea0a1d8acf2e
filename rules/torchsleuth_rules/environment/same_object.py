"""Follows a value back from a failing statement for as long as it is the same object."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from torchsleuth.blame.site import Site
from torchsleuth.provenance.flow import Link
from torchsleuth.source.values import Span
from torchsleuth_rules.support.calls import calls_in, given_to
from torchsleuth_rules.support.places import child

Way = tuple[Link, ...]

_MOST_WAYS = 40


def operands(crash: Site) -> list[Span]:
    """The objects asked for the missing attribute, or else all the statement's operands."""
    wanted, nodes = crash.violation.details.get("wanted"), list(ast.walk(crash.node))
    owners = [n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr == wanted]
    if owners:
        return [child(crash.span, owner) for owner in owners]
    sides = (side for n in nodes if isinstance(n, ast.BinOp) for side in (n.left, n.right))
    indexed = (n.value for n in nodes if isinstance(n, ast.Subscript))
    given = (span for call in calls_in(crash.span) for span in given_to(call))
    return [*given, *(child(crash.span, node) for node in (*sides, *indexed))]


def ways_from(crash: Site, starts: Iterable[Span]) -> Iterator[Way]:
    """Yields the ways back from each start, shortest first."""
    for start in starts:
        ways: list[Way] = [(Link(start, crash.reach.callers, "same"),)]
        for way in ways:
            yield way
            onward = (link for link in links_of(crash, way[-1]) if link.kind in ("same", "guess"))
            ways += [(*way, link) for link in onward if link not in way and len(ways) < _MOST_WAYS]


def links_of(crash: Site, link: Link) -> list[Link]:
    return crash.cut.flow.links(link.span, link.callers, crash.reach.node.owner)
