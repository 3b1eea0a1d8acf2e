"""Decides which parts of an assessment survive an edit, until the unit is judged in full."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import takewhile
from operator import eq

from torchsleuth.engine.assessments import Assessment, Placed
from torchsleuth.findings import Finding, Location, split_lines
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.units import Unit


class Shift:
    """How an edit moves lines. All lines between its first and last change count as changed."""

    def __init__(self, before: str, after: str) -> None:
        old, new = split_lines(before), split_lines(after)
        self._last_before = head = _alike(old, new)
        self._removed = old[head : len(old) - _alike(reversed(old[head:]), reversed(new[head:]))]
        self._first_after = head + len(self._removed) + 1
        self._added_lines = len(new) - len(old)

    def touches(self, place: Location) -> bool:
        return place.last_line > self._last_before and place.line < self._first_after

    def moved(self, place: Location) -> Location:
        if place.line < self._first_after:
            return place
        end_line = place.end_line and place.end_line + self._added_lines
        return replace(place, line=place.line + self._added_lines, end_line=end_line)

    def is_within(self, function: ast.AST) -> bool:
        """Whether the edit lies within the body of `function`, a node of the edited text."""
        own = vars(function)
        last_changed = self._first_after - 1 + self._added_lines
        return (
            own["body"][0].lineno <= self._last_before + 1
            and last_changed <= own["end_lineno"]
            and not any(line[: own["col_offset"] + 1].strip() for line in self._removed)
        )


def near_the_edit(unit: Unit, old: Assessment, shift: Shift, syntax: Syntax) -> Unit:
    """The unit without the functions that had no findings, and never led to the edited one."""
    edited = {key for node, key in syntax.function_keys.items() if shift.is_within(node)}
    if not edited:
        return unit
    kept = (key for key, run in old.entries.items() if run.has_findings or run.reached & edited)
    others = set(syntax.function_keys.values()).difference(edited, kept)
    return unit._replace(covered=unit.covered | others)


def has_same_findings(old: Assessment, new: Assessment, shifts: Mapping[str, Shift]) -> bool:
    """Whether the findings are the same as before, apart from moved line numbers."""
    before = [finding for own in old.findings.values() for finding in own]
    after = {finding for own in new.findings.values() for finding in own}
    return _are_untouched(before, shifts) and {_moved(f, shifts) for f in before} == after


def carried_blame(old: Assessment, shifts: Mapping[str, Shift]) -> Placed | None:
    """The old blame with its lines moved, or None if the edit touched one of them."""
    if old.placed is None or not _are_untouched(filter(None, old.placed.values()), shifts):
        return None
    return {
        _moved(f, shifts): placed and _moved(placed, shifts) for f, placed in old.placed.items()
    }


def _are_untouched(findings: Iterable[Finding], shifts: Mapping[str, Shift]) -> bool:
    places = (place for finding in findings for place in finding.places)
    return not any(place.path in shifts and shifts[place.path].touches(place) for place in places)


def _moved(finding: Finding, shifts: Mapping[str, Shift]) -> Finding:
    return finding.relocated(lambda p: shifts[p.path].moved(p) if p.path in shifts else p)


def _alike(old: Iterable[str], new: Iterable[str]) -> int:
    return sum(takewhile(bool, map(eq, old, new)))
