"""Finds the line that left a value None or a variable unbound."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.source.values import Span
from torchsleuth_rules.environment.same_object import Way, operands, ways_from
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import given_to
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import child, header
from torchsleuth_rules.support.suspicions import FAIR, RIVAL
from torchsleuth_rules.support.wording import code

CONVERSIONS = ("to", "cuda", "float", "double", "half", "type", "view", "reshape", "clone")
# A strength that ranks above the failing line, but is too low to count as sure.
_PLAUSIBLE = 0.7


def none_left(crash: Site) -> Iterator[Suspicion]:
    for way in ways_from(crash, operands(crash)):
        span = way[-1].span
        node, holder = span.node, crash.cut.flow.index.parent(span)
        if isinstance(node, ast.Attribute) and node.attr == "grad":
            yield from _no_leaf(crash, child(span, node.value))
        elif len(way) == 1:
            continue
        elif isinstance(node, ast.Call) and last_name(node) in ("get", "getenv"):
            if len(given_to(span)) == 1:
                yield Suspicion("gives None for a key that is not there", None, span.location, 1)
        elif isinstance(node, ast.Constant) and node.value is None:
            call = _omitting_call(crash, way) if isinstance(holder, ast.arguments) else None
            note = f"leaves {code(way[-2].span)} at None" if call else "is None"
            yield Suspicion(note, None, (call or span).location, _PLAUSIBLE)


def _omitting_call(crash: Site, way: Way) -> Span | None:
    callers = way[-2].callers
    return crash.cut.span_at(callers[0]) if callers else None


def _no_leaf(crash: Site, tensor: Span) -> Iterator[Suspicion]:
    made = (way[-1].span for way in ways_from(crash, [tensor]))
    for span in (span for span in made if isinstance(span.node, ast.Call | ast.BinOp)):
        if isinstance(span.node, ast.BinOp) or last_name(span.node) in CONVERSIONS:
            note = "makes a new tensor, and only the one that it is made from gets a `grad`"
            yield Suspicion(note, None, span.location, 1)


def never_bound(crash: Site) -> Iterator[Suspicion]:
    """Suspects the untaken branches and empty loops that would have set the variable."""
    if not crash.is_crash:
        return
    name, scope = crash.violation.details["unbound"], crash.index.scopes[crash.node]
    around = set(crash.index.ancestors(crash.node))
    mentions = (node for node in crash.index.names[name] if crash.index.scopes[node] is scope)
    stores = (node for node in mentions if isinstance(vars(node)["ctx"], ast.Store))
    guards = {}
    for store in stores:
        apart = [node for node in crash.index.ancestors(store) if node not in around]
        guards[next((n for n in reversed(apart) if isinstance(n, ast.If | ast.For)), None)] = store
    for guard in filter(None, guards):
        place = header(child(crash.span, guard))
        if isinstance(guard, ast.If):
            yield Suspicion(f"no branch that ran sets `{name}`", None, place, _PLAUSIBLE)
            yield from _unknown_choice(crash, guard)
        else:
            yield Suspicion(f"has nothing to go over, so `{name}` is not set", None, place, RIVAL)
            loaders = (way[-1].span for way in ways_from(crash, [child(crash.span, guard.iter)]))
            for flag in filter(None, (argument(loader, "drop_last") for loader in loaders)):
                if flag.text == "True":
                    note = "leaves no batch, if there are fewer samples than one takes"
                    yield Suspicion(note, None, flag.location, FAIR)


def _unknown_choice(crash: Site, chain: ast.If) -> Iterator[Suspicion]:
    tests = [node.test for node in ast.walk(chain) if isinstance(node, ast.If)]
    known = {node.value for test in tests for node in ast.walk(test) if type(node) is ast.Constant}
    if not isinstance(chain.test, ast.Compare) or not any(type(one) is str for one in known):
        return
    for way in ways_from(crash, [child(crash.span, chain.test.left)]):
        span = argument(way[-1].span, "default") or way[-1].span
        value = getattr(span.node, "value", None)
        value = value.value if isinstance(value, ast.Constant) else value
        if isinstance(value, str) and value not in known:
            yield Suspicion("is none of the choices that are tested", None, span.location, FAIR)
