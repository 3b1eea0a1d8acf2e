"""The places from a suspect to the failure, with the offending property's value at each."""

from __future__ import annotations

import ast

from torchsleuth.blame.edits.axes import is_axis
from torchsleuth.blame.reach import Reach
from torchsleuth.blame.site import Site
from torchsleuth.blame.slicing import Slice
from torchsleuth.blame.suspects import Suspect
from torchsleuth.blame.ties import ties_on
from torchsleuth.blame.violation import Violation
from torchsleuth.findings import Location, Stop
from torchsleuth.provenance.graph import PARAMETER, Node

_MOST_STOPS = 12
_LONGEST_EXPRESSION = 80


def trail_from(suspect: Suspect, cut: Slice) -> tuple[Stop, ...]:
    """Returns one stop for each line. A long trail leaves out those that only pass the value on."""
    start = suspect.best.reach or next((g.reach for g in suspect.guesses if g.reach), None)
    start = start or next(iter(cut.reached.values()))
    stops: list[tuple[Stop, bool]] = []
    for reach in start.way_back():
        if stops and _is_loaders_work(reach):
            continue
        stop = _stop(reach, cut)
        if stops and stops[-1][0].location.touches(stop.location):
            if not reach.is_node and (stops[-1][0].value or not stop.value):
                continue
            if len(stops) == 1 and reach.role == "layer" and stops[0][0].value:
                continue
            stops.pop()
        stops.append((stop, reach.is_node and reach.role in ("passes", "keeps")))
    place = suspect.best.place
    if not place.touches(stops[0][0].location):
        stops.insert(0, (_setting_at(place, cut) or Stop(place, cut.text_at(place), ""), False))
    kept = [stop for at, (stop, is_idle) in enumerate(stops) if not (at and is_idle)]
    trail = [stop for stop, _ in stops] if len(stops) <= _MOST_STOPS // 2 else kept
    half = _MOST_STOPS // 2
    return tuple(trail if len(trail) <= _MOST_STOPS else [*trail[:half], *trail[-half:]])


def _is_loaders_work(reach: Reach) -> bool:
    """Whether this is a library dataset's work, which is placed at the user's loop."""
    return isinstance(reach.span.node, ast.For) and reach.node.operation in ("getitem", "sample")


def _setting_at(place: Location, cut: Slice) -> Stop | None:
    for setting in (*(tie.setting for tie in ties_on(cut)), *cut.graph.given):
        if place == setting.span.location and setting.alias:
            continue
        if place in (setting.span.location, setting.alias and setting.alias.location):
            return Stop(
                place, setting.dotted, "" if type(setting.value) is str else str(setting.value)
            )
    return None


def _stop(reach: Reach, cut: Slice) -> Stop:
    text = " ".join(reach.span.text.split())
    if len(text) > _LONGEST_EXPRESSION:
        text = text[: _LONGEST_EXPRESSION - 3] + "..."
    return Stop(reach.span.location, text, _value(reach, cut))


def _described(operand: Node, cut: Slice) -> str:
    """Describes an operand. For the one that bounds an index, the shape is given."""
    breach = cut.violation.breach
    is_bound = breach and not breach.is_probability and operand not in cut.offenders
    return (Violation("size") if is_bound else cut.violation).describe(operand.form)


def _value(reach: Reach, cut: Slice) -> str:
    describe = cut.violation.describe
    if isinstance(reach.span.node, ast.Raise):
        return ""
    if reach.is_node and reach.role == "raises":
        operands = (_described(operand, cut) for operand in reach.node.inputs[:2])
        return " with ".join(filter(None, operands))
    if reach.is_node and reach.node.operation == PARAMETER:
        return f"weights {weights}" if (weights := describe(reach.node.form)) else ""
    if reach.form is not None and reach.side == "bound":
        return Violation("size").describe(reach.form)
    if reach.form is not None:
        return describe(reach.form)
    site = Site(reach, cut)
    return "" if site.number is None or is_axis(site) else str(site.number)
