"""Finds suspects on blame's slice that carry a value and its graph into the next step."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.findings import Fix, Location
from torchsleuth.provenance.arithmetic import spelling
from torchsleuth.source.values import Span
from torchsleuth_rules.support import edits
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.dataflow import last_name, own_statements, targets
from torchsleuth_rules.support.places import child, function_name, is_part_of, statement_of
from torchsleuth_rules.support.wording import code

if TYPE_CHECKING:
    from torchsleuth.provenance.graph import Reuse
    from torchsleuth.provenance.routes import Route

TRUNCATED = "gradients need not flow back into earlier steps"
_FROZEN = "what computes it is not meant to be trained"
_WITHOUT_GRAPH = ("detach", "detach_", "data", "item", "size", "shape", "len")


def carried_suspicions(site: Site) -> Iterator[Suspicion]:
    reuse = site.cut.graph.reuse
    if site.repairs or (reuse is not None and not reuse.is_carried):
        return
    yield from _set_after_use(site)
    if reuse is None or not site.reach.is_node or site.reach.node is not reuse.user:
        return
    route = site.cut.route(reuse.user, reuse.source)
    entry, store = route.entry, route.store
    if _is_collected(site, reuse):
        return
    carried = site.cut.carried_argument(reuse) if not store else None
    scopes = map(site.cut.flow.scope_of, route.spans)
    # A route that never reaches the scope of the training loop stays within a single step.
    if carried and site.cut.flow.scope_of(carried) not in scopes:
        fix = _state_detachment(carried, site)
        yield Suspicion("links one step to the next", fix, carried.location, strength=2)
    elif entry is None:
        return
    elif store and (store == entry or not is_part_of(entry, store)):
        fix = _detachment(store, site, reuse, route)
        yield Suspicion("kept for later steps, with its graph", fix, store.location)
    elif route.is_made_once:
        made = route.spans[-1]
        fix = None if reuse.is_trained else _detach(edits.append_call(made, "detach()"), _FROZEN)
        yield Suspicion("computed once, and used in every step", fix, made.location)
    else:
        fix = _detachment(entry, site, reuse, route)
        yield Suspicion("links one step to the next", fix, entry.location)


def _set_after_use(site: Site) -> Iterator[Suspicion]:
    """Suspects a name that a step reads first, then sets to a computed, undetached value."""
    name, reading = spelling(site.node), statement_of(site.span)
    step = _step_around(site) if name and site.is_read and not site.reach.is_condition else None
    if step is None or reading is None:
        return
    stores = [s for s in own_statements(step) if name in _stored_by(s)]
    line = reading.location.line
    is_fresh = any(s.lineno < line and s in vars(step)["body"] for s in stores)
    words = (last_name(node) for store in stores for node in ast.walk(store))
    if is_fresh or any(word in _WITHOUT_GRAPH[:3] for word in words):
        return
    for store in stores:
        value = getattr(store, "value", None)
        is_computed = isinstance(value, ast.Call | ast.BinOp | ast.Tuple | ast.Name)
        if store.lineno >= line and is_computed and last_name(value) not in _WITHOUT_GRAPH:
            note = f"leaves {code(name)} for the next step, with its graph"
            yield Suspicion(note, place=child(site.span, store).location)
            return


def _step_around(site: Site) -> ast.AST | None:
    """The method that reads an attribute, or the training loop that reads a variable."""
    if spelling(site.node).startswith("self."):
        is_method = function_name(site.span) not in ("", "__init__")
        return site.index.scopes[site.node] if is_method else None
    loops = (n for n in site.index.ancestors(site.node) if isinstance(n, ast.For | ast.While))
    loop = next((n for n in loops if calls_in(child(site.span, n), "backward")), None)
    return None if loop is None or spelling(site.node) in _stored_by(loop) else loop


def _stored_by(statement: ast.AST) -> set[str]:
    nodes = (node for target in targets(statement) for node in ast.walk(target))
    return {spelling(n) for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store)}


def _is_collected(site: Site, reuse: Reuse) -> bool:
    """Whether the reused tensor is stacked with this step's terms, which need their graphs."""
    alike = [n for n in site.cut.graph.crash.ancestry() if n.place == reuse.source.place]
    latest = max(alike, key=lambda node: node.order, default=reuse.source)
    is_joined = reuse.user.operation in ("stack", "cat") and latest in reuse.user.inputs
    return is_joined and latest.order > reuse.source.order


def _detachment(span: Span, site: Site, reuse: Reuse, route: Route) -> Fix | None:
    user = reuse.user
    runs = (n for n in site.cut.graph.crash.ancestry() if n.order >= user.order)
    # No fix in a loop over time steps: it would also cut the gradient within a training step.
    if len({n.order for n in runs if (n.place, n.callers) == (user.place, user.callers)}) > 1:
        return None
    way = route.spans[: route.spans.index(span)]
    is_pair = "lstm" in user.operation
    span = next((part for part in way if is_pair and isinstance(part.node, ast.Tuple)), span)
    if not isinstance(span.node, ast.Name | ast.Attribute | ast.Tuple):
        return None if is_pair else _detach(edits.append_call(span, "detach()"))
    if isinstance(span.node, ast.Tuple):
        live = (child(span, n) for n in span.node.elts if last_name(n) not in _WITHOUT_GRAPH)
        return _detach(tuple(e for part in live for e in edits.append_call(part, "detach()")))
    name = span.text
    detached = f"tuple(t.detach() for t in {name})" if is_pair else f"{name}.detach()"
    return _detach(edits.replace(span, _unless_none(span, detached, site, user.callers)))


def _state_detachment(name: Span, site: Site) -> Fix | None:
    """Detaches a state that is a plain tensor. Other states may be nested in any way."""
    if f"{name.text}.shape" not in site.cut.sizes_at(next(iter(site.cut.reached.values()))):
        return None
    return _detach(edits.replace(name, _unless_none(name, f"{name.text}.detach()", site, ())))


def _unless_none(span: Span, detached: str, site: Site, callers: tuple[Location, ...]) -> str:
    values = (link.span.node for link in site.cut.flow.links(span, callers, site.reach.node.owner))
    may_be_none = any(isinstance(value, ast.Constant) and value.value is None for value in values)
    return f"None if {span.text} is None else {detached}" if may_be_none else detached


def _detach(change: edits.Edits, assumption: str = TRUNCATED) -> Fix | None:
    return edits.make_fix("Detach it from the earlier step", change, assumption=assumption)
