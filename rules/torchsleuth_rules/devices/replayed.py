"""Two devices that meet in one operation, as a replay saw them."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.devices.mismatches import Mismatch, is_in_constructor
from torchsleuth_rules.support.dataflow import binder, targets
from torchsleuth_rules.support.places import child, function_of, span_at

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Observation
    from torchsleuth.replay.observations import Value as Observed


def _sides(observation: Observation) -> tuple[Observed, Observed] | None:
    """The operand on the CPU, and one that is not. A single number may join any device."""
    on_cpu = sorted(
        (t for t in observation.tensors if t.device == "cpu"), key=lambda t: not t.shape
    )
    placed = [tensor for tensor in observation.tensors if tensor.device != "cpu"]
    return (on_cpu[0], placed[0]) if on_cpu and placed else None


def from_replay(observation: Observation, facts: Facts | None) -> Mismatch | None:
    pair, site = _sides(observation), span_at(facts, observation.site)
    if pair is None or site is None:
        return None
    stray, anchor = pair
    path = stray.trace(lambda origin: origin.device == "cpu")
    placed = anchor.trace(lambda origin: origin.device != "cpu")
    mover = placed[-1].layer if placed and placed[-1].operation == "parameter" else None
    is_weight = stray.type == "Parameter" and bool(path)
    is_in_moved = not is_weight and bool(observation.layer and observation.layer.moved_at)
    expression = span_at(facts, stray.location)
    return Mismatch(
        site,
        tuple(filter(None, (span_at(facts, place) for place in observation.stack[:-1]))),
        anchor.device,
        stray=None if is_weight else expression,
        anchor=span_at(facts, anchor.location),
        made=span_at(facts, path[-1].location)
        if path and path[-1].operation != "unknown"
        else None,
        placed=mover.moved_at if mover else placed[-1].location if placed else None,
        model=_observed_model(stray, facts) if is_weight else None,
        attribute=_observed_attribute(stray, expression, facts) if is_in_moved else None,
        is_batch=any(origin.operation in ("collate", "sample") for origin in path),
    )


def _observed_model(weight: Observed, facts: Facts | None) -> Span | None:
    """A layer that a constructor made is moved with the model of that constructor."""
    origin = weight.origin
    places = (origin.location, *origin.callers) if origin else ()
    spans = list(filter(None, (span_at(facts, place) for place in places)))
    return next((span for span in spans if not is_in_constructor(span)), next(iter(spans), None))


def _observed_attribute(
    stray: Observed, expression: Span | None, facts: Facts | None
) -> Span | None:
    path = stray.trace(lambda origin: origin.device == "cpu")
    for span in filter(None, [expression, *(span_at(facts, origin.location) for origin in path)]):
        for node in ast.walk(span.node):
            statement = binder(child(span, node)) if isinstance(node, ast.Attribute) else None
            if statement is None or not is_in_constructor(statement):
                continue
            constructor = function_of(statement)
            built = (origin.location for origin in path if origin.location)
            if constructor and any(constructor.location.touches(place) for place in built):
                return child(statement, targets(statement.node)[0])
    return None
