"""The names, attributes and containers through which a tensor got from one operation to another."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from torchsleuth.findings import Location
from torchsleuth.provenance.flow import Flow, Link
from torchsleuth.provenance.graph import Node
from torchsleuth.provenance.index import Index, last_name
from torchsleuth.source.values import Span

_MOST_SEARCHED = 300
_ADDING = ("append", "appendleft", "extend", "insert", "add")


@dataclass(frozen=True)
class Route:
    """`spans` lead from the operand, as written where it is used, back to what made it."""

    spans: tuple[Span, ...]
    index: Index

    @property
    def entry(self) -> Span | None:
        """The outermost name under which the tensor was passed to the operation that uses it."""
        entry = self.spans[0] if self.spans else None
        for span in self.spans[1:]:
            parent = self.index.parent(span)
            is_name = isinstance(span.node, ast.Name | ast.Attribute | ast.Subscript)
            if self._is_stored(span) or isinstance(parent, ast.For | ast.comprehension):
                break
            if is_name and isinstance(parent, ast.Call | ast.keyword):
                entry = span if span.node is not getattr(parent, "func", None) else entry
        return entry

    @property
    def store(self) -> Span | None:
        """The expression that stores the tensor in an attribute or a container, if one does."""
        return next(filter(self._is_stored, self.spans), None)

    @property
    def is_made_once(self) -> bool:
        """Whether a name is bound outside the loops in which it is read."""
        if len(self.spans) < 2 or not isinstance(self.index.parent(self.spans[-1]), ast.Assign):
            return False
        reading, making = (
            {node for node in self.index.ancestors(span) if isinstance(node, ast.For | ast.While)}
            for span in self.spans[-2:]
        )
        return bool(reading) and not making

    def _is_stored(self, span: Span) -> bool:
        match self.index.parent(span):
            case ast.Assign([ast.Attribute() | ast.Subscript(), *_], value):
                return value is span.node
            case ast.Call(ast.Attribute() as method, [*_, value]):
                return value is span.node and last_name(method) in _ADDING
        return False


def route(
    user: Node, source: Node, flow: Flow, span_at: Callable[[Location], Span | None]
) -> Route:
    """Finds the shortest route in the source. Failing that, it is at most a write to an item."""
    start = span_at(user.place)
    places = (source.place, *(place for place in source.callers if place not in user.callers))
    ends = {_value_of(span, flow.index).node: span for span in filter(None, map(span_at, places))}
    first = flow.links(start, user.callers, user.owner) if start else []
    ways: list[tuple[Link, ...]] = [(link,) for link in first if link.kind == "part"]
    seen: set[object] = set()
    for way in ways:
        span, callers, _ = way[-1]
        if span.node in ends:
            return Route(tuple(link.span for link in way), flow.index)
        if (span.node, callers) not in seen and len(seen) < _MOST_SEARCHED:
            seen.add((span.node, callers))
            ways += ((*way, link) for link in flow.links(span, callers, user.owner))
    written = (Span(span.file, node) for node, span in ends.items() if node is not span.node)
    return Route(tuple(written)[:1], flow.index)


def carried_argument(
    user: Node, source: Node, crash: Node, index: Index, span_at: Callable[[Location], Span | None]
) -> Span | None:
    """Finds a variable that a call leading to `source` sets, and one leading to `user` gets.

    Both calls are in a function that is still running at the `crash`. So there is no need to follow
    the containers in which the callee keeps the value.
    """

    def within(scope: ast.AST, node: Node) -> list[Span]:
        calls = filter(None, map(span_at, node.callers))
        return [call for call in calls if index.of(call.file.path).scopes[call.node] is scope]

    for running in filter(None, map(span_at, (crash.place, *crash.callers))):
        scope = index.of(running.file.path).scopes[running.node]
        statements = (index.parent(call) for call in within(scope, source))
        targets = (t for node in statements if isinstance(node, ast.Assign) for t in node.targets)
        stored = {last_name(node) for target in targets for node in ast.walk(target)}
        for call in within(scope, user):
            for node in ast.walk(call.node):
                if isinstance(node, ast.Name) and node.id in stored:
                    return Span(call.file, node)
    return None


def _value_of(span: Span, index: Index) -> Span:
    """Returns the assigned value of a write to an item, which is where links lead."""
    is_target = isinstance(getattr(span.node, "ctx", None), ast.Store)
    statement = index.parent(span) if is_target else span.node
    return Span(span.file, statement.value) if isinstance(statement, ast.Assign) else span
