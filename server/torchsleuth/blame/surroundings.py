"""Classifies an expression on the slice by the source around it."""

from __future__ import annotations

import ast

from torchsleuth.blame.reach import Reach
from torchsleuth.provenance.arithmetic import spelling
from torchsleuth.provenance.flow import Flow
from torchsleuth.provenance.index import last_name

_DRAWING = ("rand", "randn", "randint", "normal", "standard_normal")


class Surroundings:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._loose: dict[ast.AST, bool] = {}

    def has_loose_end(self, reach: Reach) -> bool:
        """Whether its function has a name that nothing reads, as when a step was left out."""
        scope = self._flow.scope_of(reach.span)
        if scope not in self._loose:
            parts = list(ast.walk(scope)) if isinstance(scope, ast.FunctionDef) else []
            read = {n.id for n in parts if isinstance(n, ast.Name) and type(n.ctx) is ast.Load}
            targets = (t for n in parts if isinstance(n, ast.Assign) for t in n.targets)
            bound = {t.id for t in targets if isinstance(t, ast.Name)}
            bound |= {p.arg for n in parts if isinstance(n, ast.arguments) for p in n.args[1:]}
            self._loose[scope] = any(not name.startswith("_") for name in bound - read)
        return self._loose[scope]

    def is_drawn(self, reach: Reach) -> bool:
        """Whether it is a size of random data, as opposed to random weights."""
        if reach.node.operation in _DRAWING and not reach.hops:
            return not reach.node.form.requires_grad
        around = [reach.span.node, *self._flow.index.ancestors(reach.span)]
        calls = (last_name(node.func) for node in around if isinstance(node, ast.Call))
        return next(calls, "") in _DRAWING and not any(type(n) is ast.ClassDef for n in around)

    def is_in_body(self, reach: Reach) -> bool:
        """Whether it is in a function's body, and not among its defaults."""
        is_default = isinstance(self._flow.index.parent(reach.span), ast.arguments)
        return isinstance(self._flow.scope_of(reach.span), ast.FunctionDef) and not is_default

    def is_local(self, reach: Reach) -> bool:
        """Whether it is a local variable, which is better edited where it is assigned."""
        flow, scope = self._flow, self._flow.scope_of(reach.span)
        is_name = isinstance(reach.span.node, ast.Name)
        links = flow.links(reach.span, reach.callers, reach.node.owner) if is_name else []
        return any(link.kind == "same" and flow.scope_of(link.span) is scope for link in links)

    def is_plain_store(self, reach: Reach) -> bool:
        """Whether it is like `self.width = width`, which is hardly ever wrong."""
        parent, name = self._flow.index.parent(reach.span), spelling(reach.span.node)
        return isinstance(parent, ast.Assign) and spelling(parent.targets[0]) == f"self.{name}"

    def is_top_level(self, reach: Reach) -> bool:
        """Whether it looks like a setting: a constant, a default, or at the top level."""
        index = self._flow.index
        parent = index.parent(reach.span)
        is_looked_up = reach.previous is not None and reach.previous.link != "part"
        is_keyword = isinstance(parent, ast.keyword) and (parent.arg == "default" or is_looked_up)
        is_whole = reach.link in ("same", "guess") or (is_keyword and reach.hops > 0)
        is_plain = is_whole and isinstance(reach.span.node, ast.Constant)
        around = index.ancestors(reach.span)
        is_inside = any(isinstance(n, ast.FunctionDef | ast.For | ast.While) for n in around)
        return is_plain or isinstance(parent, ast.arguments) or not is_inside
