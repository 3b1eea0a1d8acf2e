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
from torchsleuth_rules.support.literals import entries_of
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
    """Returns the code that sets, or should set, Lightning's `interval`, and an edit to it."""
    wanted = '"epoch"' if pace == "often" else '"step"'
    tables = [entries_of(child(function, node)) for node in ast.walk(function.node)]
    if sum("scheduler" in table for table in tables) > 1:
        return None, ()
    entries = {key: value for table in tables for key, value in table.items()}
    if scheduler := entries.get("scheduler"):
        if "interval" in entries:
            return entries["interval"], edits.replace(entries["interval"], wanted)
        return scheduler, (Edit(end_of(scheduler.location), f', "interval": {wanted}'),)
    given = entries.get("lr_scheduler") or _returned(function)
    if given is None:
        return None, ()
    return given, edits.replace(given, f"dict(scheduler={given.text}, interval={wanted})")


def _returned(function: Span) -> Span | None:
    """The scheduler in `return [optimizer], [scheduler]`."""
    for node in ast.walk(function.node):
        match node:
            case ast.Return(ast.Tuple([_, ast.List([scheduler])])):
                return child(function, scheduler)
    return None
