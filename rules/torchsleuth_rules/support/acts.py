"""Finds the source of an operation that a rehearsal taped, and the call that built its layer."""

from __future__ import annotations

import ast

from torchsleuth.findings import Location
from torchsleuth.rehearsal.gauges.flow import Act, Layer
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.support.calls import calls_in, given_to
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.places import span_at, statement_at

BLOCKS = ("TransformerEncoderLayer", "TransformerDecoderLayer")
STACKS = ("TransformerEncoder", "TransformerDecoder")


def expression_at(facts: Facts, place: Location, name: str = "") -> Span | None:
    """The expression at a frame's place.

    Before Python 3.11 a frame has no columns, so the line's only call of that name is used.
    """
    exact = span_at(facts, place) if place.column else None
    if exact is not None:
        return exact
    statement = statement_at(facts, place)
    calls = calls_in(statement, name) or calls_in(statement)
    return calls[0] if len(calls) == 1 else None


def expression_of(facts: Facts, act: Act | None) -> Span | None:
    return expression_at(facts, act.stack[-1], act.name) if act and act.stack else None


def place_of(facts: Facts, act: Act | None) -> Location | None:
    if act is None or not act.stack:
        return None
    span, frame = expression_of(facts, act), act.stack[-1]
    return span.location if span else Location(frame.path, frame.line)


def is_in_layer(act: Act) -> bool:
    """Whether a library's module ran it, so the line to change is where the module was built."""
    return act.layer is not None and bool(act.layer.library)


def building_call(facts: Facts, layer: Layer | None) -> Span | None:
    """The call that built a layer, or that built the original if the layer is a copy."""
    if layer is None or not layer.made:
        return None
    is_attention = layer.kind == "MultiheadAttention"
    names = (layer.kind, *((*BLOCKS, "Transformer", *STACKS) if is_attention else ()))
    for frame in reversed(layer.made):
        statement = statement_at(facts, frame)
        given = [follow(part)[-1] for call in calls_in(statement) for part in given_to(call)]
        for name in names:
            calls = [call for span in (statement, *given) for call in calls_in(span, name)]
            here = [call for call in calls if call.location.line == frame.line]
            if calls:
                return (here or calls)[0]
    calls = calls_in(statement_at(facts, layer.made[-1]))
    return next((call for call in calls if call.location.line == layer.made[-1].line), None)


def first_block(built: Span) -> Span:
    """For a stack such as `TransformerEncoder`, the call that built the block that it copies."""
    is_stack = last_name(built.node) in STACKS
    blocks = (follow(given)[-1] for given in given_to(built)[: int(is_stack)])
    return next((block for block in blocks if isinstance(block.node, ast.Call)), built)
