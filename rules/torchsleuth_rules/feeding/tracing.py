"""Traces a line that a rehearsal names back to the expressions that made its inputs."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

from torchsleuth.engine.rule import Measured
from torchsleuth.findings import Location
from torchsleuth.provenance.callbacks import HandedFlow
from torchsleuth.provenance.index import Index
from torchsleuth.source.facts import Facts
from torchsleuth.source.syntax import DEFINITIONS, placed_children
from torchsleuth.source.values import Span
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import child
from torchsleuth_rules.support.stacks import innermost, statements_on

_MOST_EXPRESSIONS = 3000
_MOST_FUNCTIONS = 24


class Sources:
    """The source files that ran, with their data flow."""

    def __init__(self, facts: Facts, paths: Iterable[str]) -> None:
        self.facts = facts
        self.index = Index(facts.files, [path for path in paths if facts.syntax(path)])
        self.flow = HandedFlow(self.index)

    @classmethod
    def of(cls, measured: Measured) -> Sources:
        return cls(measured.facts(), measured.rehearsal.sources)

    def statement(self, stack: Sequence[Location]) -> Span | None:
        """The statement of the innermost frame."""
        return innermost(self.facts, stack)

    def call(self, stack: Sequence[Location], *names: str) -> Span | None:
        """The first call in the innermost frame's statement, preferring one of the `names`."""
        calls = [s for s in self.at(stack[-1:]) for s in parts(s) if isinstance(s.node, ast.Call)]
        return next((c for c in calls if last_name(c.node) in names), calls[0] if calls else None)

    def at(self, stack: Sequence[Location]) -> list[Span]:
        """The expressions of each frame's statement, innermost frame first."""
        return [
            child(statement, node)
            for statement in statements_on(self.facts, stack)
            for node in placed_children(statement.node)
            if not isinstance(node, ast.stmt)
        ]

    def behind(self, seeds: Iterable[Span]) -> list[Span]:
        """The seeds and every expression that they may be made from, nearest first."""
        found = list(dict.fromkeys(seeds))
        seen = set(found)
        for span in found:
            for link in self.flow.links(span, (), None):
                if link.span not in seen and len(found) < _MOST_EXPRESSIONS:
                    seen.add(link.span)
                    found.append(link.span)
        return found

    def meaning(self, span: Span) -> Span:
        """Follows a name or an attribute to its value, for as long as there is only one."""
        for _ in range(8):
            is_name = isinstance(span.node, ast.Name | ast.Attribute)
            links = self.flow.links(span, (), None) if is_name else []
            same = [link.span for link in links if link.kind == "same"]
            if len(same) != 1:
                break
            span = same[0]
        return span

    def run_by(self, code: Span) -> list[Span]:
        """Every node in `code` and in the project functions that it calls, matched by name."""
        bodies, found = [code], []
        for body in bodies:
            for span in parts(body):
                found.append(span)
                name = last_name(span.node) if isinstance(span.node, ast.Call) else ""
                for function in self.index.definitions(name) if name else ():
                    if function not in bodies and len(bodies) < _MOST_FUNCTIONS:
                        bodies.append(function)
        return found

    def definition(self, stack: Sequence[Location]) -> Span | None:
        """The function whose first line, counting decorators, is that of the innermost frame."""
        syntax = self.facts.syntax(stack[-1].path) if stack else None
        for node in syntax.statements() if syntax else ():
            opening = (node, *node.decorator_list) if isinstance(node, DEFINITIONS) else ()
            if syntax and min((n.lineno for n in opening), default=0) == stack[-1].line:
                return syntax.span(node)
        return None


def parts(span: Span) -> Iterator[Span]:
    """Yields the span and every node in it that has a position, outermost first."""
    return (child(span, node) for node in ast.walk(span.node) if hasattr(node, "lineno"))


def reads(code: ast.AST, name: str) -> bool:
    names = (node for node in ast.walk(code) if isinstance(node, ast.Name))
    return any(node.id == name and isinstance(node.ctx, ast.Load) for node in names)


def place_of(span: Span | None, stack: Sequence[Location]) -> Location | None:
    return span.location if span else next(iter(reversed(stack)), None)
