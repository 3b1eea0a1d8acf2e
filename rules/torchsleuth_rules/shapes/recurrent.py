"""Suspicions about a recurrent layer's states, which are (layers x directions, batch, width)."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.provenance.graph import Node
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import receiver
from torchsleuth_rules.support.clashes.batches import without_last_batch
from torchsleuth_rules.support.clashes.sites import (
    CREATORS,
    RESHAPES,
    operation_at,
    other_size,
    shape_into,
    written_sizes,
)
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import make_fix, operand_text, replace, wrap
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.suspicions import mended

_RECURRENT = ("lstm", "gru", "rnn", "rnn_tanh", "rnn_relu")


def state_of_one_direction(site: Site) -> Iterator[Suspicion]:
    """Suspects initial states made for only one direction of a bidirectional layer.

    An LSTM has two states, so the fix doubles both: no single edit would work.
    """
    shape = site.shape or ()
    if operation_at(site) not in CREATORS or len(shape) != 3 or not shape[0]:
        return
    if other_size(site, shape[0]) == 2 * shape[0]:
        made = (Site(reach, site.cut) for reach in site.cut.reached.values() if reach.is_node)
        states = [s for s in made if operation_at(s) in CREATORS and s.shape == shape]
        edits = (wrap(next(iter(written_sizes(state)), None), "2 * {}") for state in states)
        fix = make_fix("Make room for twice the states", *edits, assumption="the layer is right")
        yield from mended("holds half of the states that the layer needs", fix)


def every_state_kept(site: Site) -> Iterator[Suspicion]:
    """Suspects squeezing or flattening the final states, which works only if there is one."""
    node, name = site.reach.node, operation_at(site)
    if name not in ("squeeze", "flatten", *RESHAPES) or not node.inputs:
        return
    layer, before = node.inputs[0], shape_into(node)
    if layer.operation not in _RECURRENT or len(before) != 3 or before[0] == 1:
        return
    is_output = before[:2] == shape_into(layer)[:2]
    if is_output or other_size(site, before[1]) is None or (site.shape or ())[-1:] != before[-1:]:
        return
    states = receiver(site.span) if last_name(site.node) == name and not node.building else None
    edits = replace(site.span, f"{operand_text(states, '{}[-1]')}[-1]") if states else ()
    fix = make_fix(
        "Take the last layer's state",
        edits if _runs_one_way(site, layer) else (),
        assumption="only that state is wanted",
    )
    yield Suspicion("keeps the state of every layer and direction", fix)


def _runs_one_way(site: Site, layer: Node) -> bool:
    """Whether the layer is surely unidirectional, so that its last layer has one state."""
    call = site.cut.span_at(layer.building.place) if layer.building else None
    if call is None or not isinstance(call.node, ast.Call):
        return False
    flag = argument(call, "bidirectional", 6)
    is_spelled_out = all(keyword.arg for keyword in call.node.keywords)
    return is_spelled_out and (flag is None or literal_at(flag) is False)


def carried_state(site: Site) -> Iterator[Suspicion]:
    """Suspects a state carried between batches, which is too large for a short last batch."""
    crash, batch = site.reach.node, site.cut.graph.last_batch
    if not site.is_crash or batch is None or other_size(site, batch.full) is None:
        return
    earlier = (node for node in crash.ancestry() if node is not crash)
    if any(node.operation in _RECURRENT and node.place.touches(crash.place) for node in earlier):
        note = "its last batch is too short for the state that is carried over"
        yield Suspicion(note, without_last_batch(site), batch.loader)
