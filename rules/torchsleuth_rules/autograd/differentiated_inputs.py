"""Finds why the `outputs` of `autograd.grad` do not depend on its `inputs`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.dataflow import binder, last_name
from torchsleuth_rules.support.places import child, mentions_of, parent
from torchsleuth_rules.support.suspicions import FAIR
from torchsleuth_rules.support.wording import code

_VIEWS = ("view", "reshape", "clone", "detach", "to", "cuda", "float", "squeeze", "unsqueeze")


def off_the_graph(site: Site) -> Iterator[Suspicion]:
    calls = calls_in(site.span, "grad") if site.is_crash else []
    call = next(iter(calls), None)
    outputs, inputs = argument(call, "outputs", 0), argument(call, "inputs", 1)
    if outputs is None or inputs is None or "differentiated" not in site.violation.details:
        return
    names = [n for n in ast.walk(outputs.node) if isinstance(n, ast.Name)]
    steps = filter(None, (binder(child(outputs, name)) for name in names))
    computed = max((step.location.line for step in steps), default=0)
    for mention in mentions_of(inputs):
        is_flag = last_name(parent(mention)).startswith("requires_grad")
        if is_flag and 0 < computed < mention.location.line < inputs.location.line:
            note = f"asks for gradients only after {code(outputs)} has been computed"
            yield Suspicion(note, None, mention.location, FAIR)
            return
    made = binder(inputs) if isinstance(inputs.node, ast.Name) else inputs
    value = made.node.value if made and isinstance(made.node, ast.Assign) else inputs.node
    parts = value.elts if isinstance(value, ast.Tuple) else [value]
    is_derived = any(isinstance(p, ast.Subscript) or last_name(p) in _VIEWS for p in parts)
    uses = (mention.location.line for mention in mentions_of(inputs))
    if made and is_derived and not any(made.location.line < line <= computed for line in uses):
        note = f"makes a new tensor, and {code(outputs)} is not computed from it"
        yield Suspicion(note, None, made.location, FAIR)
