"""Adds the links that arise when a library is handed the user's objects and functions."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.provenance.flow import Callers, Flow, Link
from torchsleuth.provenance.graph import Node
from torchsleuth.provenance.index import last_name
from torchsleuth.source.syntax import FUNCTIONS
from torchsleuth.source.values import Span

_MOST_DEFINITIONS = 4


class HandedFlow(Flow):
    """A library calls the functions that it is given, and reads what is set on its objects."""

    def _find_links(self, span: Span, callers: Callers, owner: Node | None) -> Iterator[Link]:
        yield from super()._find_links(span, callers, owner)
        parent = self.index.parent(span)
        is_called = isinstance(parent, ast.Call) and parent.func is span.node
        is_passed = isinstance(parent, ast.Call | ast.keyword) and not is_called
        if is_passed and isinstance(span.node, ast.Name | ast.Attribute):
            for definition in self.index.definitions(last_name(span.node))[:_MOST_DEFINITIONS]:
                if isinstance(definition.node, FUNCTIONS):
                    yield from (Link(value, (), "piece") for value in self.returns_of(definition))

    def _of_call(self, span: Span, call: ast.Call, callers: Callers) -> Iterator[Link]:
        """Also links a new object to what its methods return, since the library may call any."""
        yield from super()._of_call(span, call, callers)
        for definition in self.index.definitions(last_name(call.func))[:_MOST_DEFINITIONS]:
            for method in definition.node.body if isinstance(definition.node, ast.ClassDef) else ():
                returned = self.returns_of(Span(definition.file, method))
                yield from (Link(value, (), "piece") for value in returned)

    def _passed(self, function: Span, parameter: str, callers: Callers) -> Iterator[Link]:
        """Also finds keywords given beside the function, as in `partial` or `fn_kwargs`."""
        yield from super()._passed(function, parameter, callers)
        name = getattr(function.node, "name", None)
        for member in self.index.members(parameter):
            call = next((n for n in self.index.ancestors(member) if isinstance(n, ast.Call)), None)
            if call and any(last_name(given) == name for given in call.args):
                yield Link(member, (), "same")

    def _changes(self, mention: Span, callers: Callers) -> Iterator[Link]:
        yield from super()._changes(mention, callers)
        for node in self.index.ancestors(mention):
            if not isinstance(node, ast.Attribute):
                break
            if isinstance(node.ctx, ast.Store):
                yield from self._stored(Span(mention.file, node), callers, "guess")
