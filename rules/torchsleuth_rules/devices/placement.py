"""Finds the forgotten move when a tensor on blame's slice is still on the CPU."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.provenance.graph import PARAMETER, Node
from torchsleuth.source.values import Span
from torchsleuth_rules.devices import moving
from torchsleuth_rules.devices.moving import Meeting
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import append_call, make_fix
from torchsleuth_rules.support.places import child, function_name, in_same_function, parent
from torchsleuth_rules.support.suspicions import FAIR, RIVAL, SURE, suspected
from torchsleuth_rules.support.wording import code

if TYPE_CHECKING:
    from torchsleuth.blame.reach import Reach
    from torchsleuth.blame.slicing import Slice
    from torchsleuth.provenance.routes import Route

_FROM_HOST = ("from_numpy", "tensor", "as_tensor", "cpu")
_LOADED = ("collate", "sample")
_ON_CPU = "on the CPU"


def left_behind(site: Site) -> Iterator[Suspicion]:
    """Suspects the nearest known place where the operand was put on the CPU."""
    reach, cut = site.reach, site.cut
    if not reach.is_node or not (reach.role == "raises" or _is_origin(reach)):
        return
    stray, meeting = _stray(cut), _meeting(cut)
    if stray is None:
        return
    if stray.operation == PARAMETER:
        yield from [_unmoved(stray, cut, meeting)] if reach.role == "raises" else ()
        return
    origins = [r for r in cut.reached.values() if _is_origin(r) and stray in _nodes_on(r)]
    operand = _written(stray, cut)
    batch = _batch_handed_on(stray, operand, cut) if reach.role == "raises" else None
    if batch and (fix := moving.move(batch, meeting)):
        yield Suspicion("the batch is still on the CPU", fix, batch.location, FAIR)
    if not origins and operand is not None:
        yield Suspicion(_ON_CPU, moving.move(operand, meeting), operand.location)
    elif origins and reach is origins[0]:
        is_sole = all(reach in other.way_back() for other in origins)
        yield _at_origin(site, operand, meeting, is_sole=is_sole)


def placed_apart(site: Site) -> Iterator[Suspicion]:
    """For a model with unknown code, suspects the places where it and its input get a device."""
    target, cut = moving.device_given(site.span), site.cut
    if target is None or cut.graph.crash.operation != "?":
        return
    given = next((_written(node, cut) for name, node in cut.graph.named if name == "0"), None)
    call = parent(given) if given else None
    if given is None or not isinstance(call, ast.Call):
        return
    model, way = child(given, call.func), site.reach.way_back()
    if not any(step.span == model or ("self", step.node) in cut.graph.named for step in way):
        yield Suspicion(f"{code(given)} is placed here, on {code(target)}")
        return
    fix = make_fix(
        f"Run {code(model)} on the device of {code(given)}",
        append_call(model, f"to({given.text}.device)") if isinstance(given.node, ast.Name) else (),
        assumption="the rest of the model is where the batches are",
    )
    follows_machine = any(map(_asks, calls_in(site.definition_of(target))))
    note = f"{code(model)} is placed here, on {code(target)}"
    yield from suspected(note, SURE if follows_machine else RIVAL, fix if follows_machine else None)


def _unmoved(weight: Node, cut: Slice, meeting: Meeting) -> Suspicion:
    """Suspects a model that was never moved.

    For a layer built in a constructor, the fix moves the enclosing model.
    """
    built = [*filter(None, map(cut.span_at, (weight.place, *weight.callers))), meeting.site]
    model = next((span for span in built if function_name(span) != "__init__"), built[0])
    fix = moving.move(model, meeting, "the model")
    return Suspicion("never moved off the CPU", fix, model.location)


def _at_origin(site: Site, operand: Span | None, meeting: Meeting, *, is_sole: bool) -> Suspicion:
    node, cut = site.reach.node, site.cut
    if node.operation in (PARAMETER, "__init__"):  # A copied weight is known only by its layer.
        return _unmoved(node, cut, meeting)
    nodes = _nodes_on(site.reach)
    routes = [cut.route(user, source) for user, source in pairwise(reversed(nodes))]
    if attribute := _plain_attribute(routes, cut):
        note = "a plain attribute, which stays on the CPU when its module moves"
        return Suspicion(note, moving.register_buffer(attribute), attribute.location)
    entry = (routes[0].entry if routes and routes[0].spans[:1] == (operand,) else None) or operand
    moved = moving.move(entry, meeting) or moving.move(operand, meeting)
    if entry and _is_batch(routes, nodes) and moved:
        return Suspicion("still on the CPU", moved, entry.location)
    created = moving.create_in_place(site.span, meeting) if is_sole else None
    return Suspicion("gives a tensor on the CPU", created or moved)


def _is_origin(reach: Reach) -> bool:
    node = reach.node
    if not reach.is_node or reach.strand != "cpu":
        return False
    is_passed_on = any(source.form.device in ("cpu", "") for source in node.inputs)
    return node.operation in _FROM_HOST or not is_passed_on


def _nodes_on(reach: Reach) -> list[Node]:
    """The nodes on the way from `reach` to the failure."""
    return [step.node for step in reach.way_back() if step.is_node]


def _written(operand: Node, cut: Slice) -> Span | None:
    place = cut.graph.operands.get(operand)
    return cut.span_at(place) if place else None


def _stray(cut: Slice) -> Node | None:
    """Picks the failing operation's CPU operand.

    Scalars come last, since they can be used with any device. The run showed that the devices
    differ, so if only one operand's device is unknown, that operand is the stray.
    """
    given = [
        node
        for node in cut.graph.crash.inputs
        if not ((span := _written(node, cut)) and last_name(parent(span)) in ("to", "cuda"))
    ]
    on_cpu = sorted((n for n in given if n.form.device == "cpu"), key=lambda n: n.form.shape == ())
    unknown = [node for node in given if not node.form.device]
    is_told = len(unknown) == 1 < len(given)
    return on_cpu[0] if on_cpu else unknown[0] if is_told else None


def _meeting(cut: Slice) -> Meeting:
    placed = (node for node in cut.graph.crash.inputs if node.form.device not in ("", "cpu"))
    anchor = next(filter(None, (_written(node, cut) for node in placed)), None)
    texts = [reach.span for reach in cut.reached.values()]
    is_named = any(
        last_name(s.node) == "cuda" or moving.device_kind(s.node) == "cuda" for s in texts
    )
    is_chosen = any(map(_asks, texts)) or bool(cut.graph.settings)
    return Meeting(texts[0], anchor, is_named and not is_chosen)


def _asks(span: Span) -> bool:
    return last_name(span.node) == "is_available" or moving.device_kind(span.node) == "cpu"


def _plain_attribute(routes: list[Route], cut: Slice) -> Span | None:
    """Finds the attribute nearest to the failure that a module's constructor sets."""
    for store in filter(None, (route.store for route in routes)):
        around = parent(store)
        owner = next(
            (n for n in cut.flow.index.ancestors(store) if isinstance(n, ast.ClassDef)), None
        )
        is_module = owner is not None and "forward" in (getattr(n, "name", "") for n in owner.body)
        if is_module and function_name(store) == "__init__" and isinstance(around, ast.Assign):
            return child(store, around.targets[0])
    return None


def _is_batch(routes: list[Route], nodes: list[Node]) -> bool:
    """Whether a loop takes the tensor from data that is rightly kept on the CPU."""
    spans = [span for route in routes for span in route.spans]
    is_iterated = any(isinstance(parent(span), ast.For) for span in spans)
    is_sliced = any(
        node.operation == "getitem" and _is_in_loop(route) and not _is_in_loop(routes[-1], -1)
        for node, route in zip(nodes[-2::-1], routes, strict=True)
    )
    return is_iterated or is_sliced or any(node.operation in _LOADED for node in nodes)


def _batch_handed_on(stray: Node, operand: Span | None, cut: Slice) -> Span | None:
    """Finds a loop variable whose derived value meets the GPU in another function.

    Moving it only in that function would leave its other uses on the CPU.
    """
    for reach in cut.reached.values():
        read, user = reach.span, reach.node
        if not isinstance(read.node, ast.Name) or reach.is_condition or reach.strand != "cpu":
            continue
        loops = (node for node in cut.flow.index.ancestors(read) if isinstance(node, ast.For))
        is_batch = any(last_name(loop.target) == read.node.id for loop in loops)
        is_tensor = getattr(parent(read), "value", None) is read.node
        is_apart = operand is not None and not in_same_function(read, operand)
        if is_batch and is_tensor and is_apart and stray in _nodes_on(reach):
            return read if all(source.form.device == "cpu" for source in user.inputs) else None
    return None


def _is_in_loop(route: Route, end: int = 0) -> bool:
    around = route.index.ancestors(route.spans[end]) if route.spans else ()
    return any(isinstance(node, ast.For | ast.While) for node in around)
