"""From a stack in a rehearsal's reading to the statement or the call on its innermost line."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

from torchsleuth.engine.rule import Measured
from torchsleuth.findings import Location, Related
from torchsleuth.rehearsal.readings import Stack
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.places import header, statement_at


def statements_on(facts: Facts, stack: Sequence[Location]) -> Iterator[Span]:
    """Yields the statement of each frame, innermost first."""
    return filter(None, (statement_at(facts, place) for place in reversed(stack)))


def innermost(facts: Facts, stack: Sequence[Location]) -> Span | None:
    return next(statements_on(facts, stack[-1:]), None)


def underlined(facts: Facts, place: Location) -> Location:
    """The statement on the line, without its body."""
    statement = statement_at(facts, place)
    if statement is None:
        return place
    return header(statement) if hasattr(statement.node, "body") else statement.location


def call_at(measured: Measured, stack: Stack, *names: str) -> Span | None:
    """The call on the innermost frame's line that has one of these names."""
    calls = calls_in(innermost(measured.facts(), stack), *names) if stack else []
    return next((call for call in calls if call.location.touches(stack[-1])), None)


def place_of(measured: Measured, stack: Stack, *names: str) -> Location | None:
    """The location of `call_at`'s call, or else of the innermost statement."""
    if call := call_at(measured, stack, *names) if names else None:
        return call.location
    return underlined(measured.facts(), stack[-1]) if stack else None


def noted(measured: Measured, stack: Stack, note: str, *names: str) -> list[Related]:
    place = place_of(measured, stack, *names)
    return [Related(place, note)] if place else []


def nodes_that_ran(measured: Measured, words: Iterable[str]) -> Iterator[Span]:
    """Yields the nodes on lines with one of the words, in every file that ran.

    This finds code that no recorded stack leads to.
    """
    wanted = set(words)
    for syntax in filter(None, map(measured.facts().syntax, measured.rehearsal.sources)):
        nodes = syntax.nodes_mentioning(wanted)
        yield from (syntax.span(node) for node in nodes if not isinstance(node, ast.Module))
