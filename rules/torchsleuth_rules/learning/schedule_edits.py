"""Edits that step a scheduler at another pace, in a loop or in Lightning's settings."""

from __future__ import annotations

import ast

from torchsleuth.engine.rule import Measured
from torchsleuth.findings import Edit, Fix
from torchsleuth.rehearsal.gauges.schedules import Schedule
from torchsleuth.source.values import Span
from torchsleuth_rules.learning import step_sites as sites
from torchsleuth_rules.support import edits
from torchsleuth_rules.support.edits import Edits, make_fix
from torchsleuth_rules.support.places import (
    ancestors,
    child,
    end_of,
    function_name,
    function_of,
    statement_at,
)

UNITS = {
    "often": "the schedule is sized in epochs",
    "seldom": "the schedule is sized in steps",
    "accumulating": "the schedule is sized in updates",
}


def moved(pace: str, call: Span, step: Span | None) -> Fix | None:
    if pace != "often":
        title, parts = "Step it with the optimizer", sites.moved(call, step, after=True)
    else:
        around = [node for node in ancestors(call) if isinstance(node, ast.For | ast.While)]
        loop = child(call, around[0]) if around else None
        title, parts = "Step it once an epoch", sites.moved(call, loop, after=True)
        if step and loop and len(around) == 1 and not function_of(loop):
            return None
    return make_fix(title, *parts, assumption=UNITS[pace])


def configuring(measured: Measured, schedule: Schedule) -> Span | None:
    statements_run = (statement_at(measured.facts(), place) for place in schedule.made)
    inside = (s for s in statements_run if s and function_name(s) == "configure_optimizers")
    return next(map(function_of, inside), None)


def interval(function: Span, pace: str) -> tuple[Span | None, Edits]:
    """What tells Lightning when to step the scheduler, or should, and the edit to it."""
    wanted = '"epoch"' if pace == "often" else '"step"'
    entries = [
        (key, child(function, value))
        for node in ast.walk(function.node)
        if isinstance(node, ast.Dict)
        for key, value in zip(node.keys, node.values, strict=True)
        if isinstance(key, ast.Constant)
    ]
    by_key = {key.value: (key, value) for key, value in entries}
    if sum(key.value == "scheduler" for key, _ in entries) > 1:
        return None, ()
    if "scheduler" in by_key:
        if "interval" in by_key:
            return by_key["interval"][1], edits.replace(by_key["interval"][1], wanted)
        value = by_key["scheduler"][1]
        return value, (Edit(end_of(value.location), f', "interval": {wanted}'),)
    given = by_key["lr_scheduler"][1] if "lr_scheduler" in by_key else _returned(function)
    return given, edits.replace(
        given, f"dict(scheduler={given.text}, interval={wanted})"
    ) if given else ()


def _returned(function: Span) -> Span | None:
    """The scheduler in `return [optimizer], [scheduler]`."""
    for node in ast.walk(function.node):
        match node:
            case ast.Return(ast.Tuple([_, ast.List([scheduler])])):
                return child(function, scheduler)
    return None
