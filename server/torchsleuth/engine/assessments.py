"""What the rules find in one unit of a project, with all that the result depends on."""

from __future__ import annotations

import traceback
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, NamedTuple

from torchsleuth.engine.rule import Rule
from torchsleuth.findings import Finding, Problem
from torchsleuth.source.analysis import Analyzer, deep_and_uncollected
from torchsleuth.source.facts import Facts
from torchsleuth.source.project import Project
from torchsleuth.source.units import Unit, reached_in
from torchsleuth.source.workspace import Digests, Workspace

if TYPE_CHECKING:
    from torchsleuth.blame.rereading import Memory

Placed = dict[Finding, Finding | None]


class Entry(NamedTuple):
    """What a run from one function entered in the same file, and whether it met a finding."""

    reached: frozenset[str]
    has_findings: bool


@dataclass(frozen=True)
class Assessment:
    """`inputs` has a digest of the answer to each question that was asked of the project.

    `placed` has each finding that blame has moved, or None for one that only follows from another.
    It is None itself until blame has run. An assessment that is not final is temporary.
    `steps` is the work that the interpreter did for it, and `entries` the functions where it began.
    """

    unit: Unit
    findings: dict[str, tuple[Finding, ...]] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()
    crashes: dict[str, Problem] = field(default_factory=dict)
    reached: dict[str, frozenset[str]] = field(default_factory=dict)
    inputs: Digests = field(default_factory=dict)
    is_final: bool = False
    placed: Placed | None = None
    steps: int = 0
    entries: dict[str, Entry] = field(default_factory=dict)

    def holds_in(self, workspace: Workspace) -> bool:
        return self.is_final and workspace.agrees_with(self.inputs)

    def changed_files(self, workspace: Workspace) -> set[str]:
        return workspace.files_changed_since(self.inputs)

    def findings_in(self, paths: Collection[str]) -> Iterator[Finding]:
        """Those that point into any of these files."""
        for found in self.findings.values():
            for finding in found:
                moved = (self.placed or {}).get(finding) or finding
                if any(place.path in paths for place in (*finding.places, *moved.places)):
                    yield finding


class contained:
    """Catches and records a rule's crash, so that only that rule's findings are lost."""

    def __init__(self, rule: Rule, crashes: dict[str, Problem]) -> None:
        self._rule = rule
        self._crashes = crashes

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            return False
        frame, name = traceback.extract_tb(trace)[-1], self._rule.name
        where = f"{Path(frame.filename).name}:{frame.lineno}"
        self._crashes.setdefault(name, Problem(f"rule `{name}` crashed at {where}: {error!r}"))
        return True


def judge(
    unit: Unit,
    project: Project,
    analyzer: Analyzer,
    rules: Sequence[Rule],
    memory: Memory | None = None,
    *,
    blames: bool = True,
) -> Assessment:
    """Runs the rules on a unit.

    Blame can cost twenty times as much as the rest, so set `blames` only for findings that will be
    shown.
    """
    findings: dict[str, tuple[Finding, ...]] = {}
    crashes: dict[str, Problem] = {}
    with deep_and_uncollected():
        facts, reader = analyzer.analyze_unit(project, unit)
        for rule in rules if facts.traces or facts.subjects else ():
            with contained(rule, crashes):
                if found := tuple(dict.fromkeys(rule.check(facts))):
                    findings[rule.name] = found
        raising = [
            (r, f) for r in rules if r.concerns for f in findings.get(r.name, ()) if f.raised_at
        ]
        placed: Placed | None = None if raising else {}
        if raising and blames:
            from torchsleuth.engine.blaming import Blamer

            placed = Blamer(project, analyzer, memory).in_source(raising, facts, unit, crashes)
    problems, reached = tuple(facts.problems), reached_in(facts.traces, facts.files)
    inputs, steps = reader.digests(), sum(trace.steps for trace in facts.traces)
    entries = dict(_entries(facts, [finding for own in findings.values() for finding in own]))
    return Assessment(
        unit, findings, problems, crashes, reached, inputs, True, placed, steps, entries
    )


def _entries(facts: Facts, findings: Sequence[Finding]) -> Iterator[tuple[str, Entry]]:
    places = {place for finding in findings for place in (finding.location, finding.raised_at)}
    lines = {(place.path, place.line) for place in places if place}
    for trace in facts.traces:
        keys = facts.files[trace.path].function_keys if trace.entry else {}
        if trace.entry and trace.entry.node in keys:
            entered = (*trace.reached, *(trace.setup.reached if trace.setup else ()))
            spans = (operation.span for operation in trace.operations if lines)
            is_met = any((s.file.path, getattr(s.node, "lineno", 0)) in lines for s in spans)
            reached = frozenset(keys[node] for node in entered if node in keys)
            yield keys[trace.entry.node], Entry(reached, is_met)
