"""The JSON report. Fields may be added, but never renamed or removed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torchsleuth.engine.report import Report
from torchsleuth.findings import Finding, Fix, Location
from torchsleuth.findings.command_line import Rewording
from torchsleuth.reports.wording import observed_values

if TYPE_CHECKING:
    from torchsleuth.replay.result import ReplayResult

FORMAT_VERSION = 1
Json = dict[str, Any]
Spell = Callable[[str], str]


def report_to_json(report: Report, spell: Spell = str) -> Json:
    """`spell` turns a path from the project's root into the one to show."""
    document: Json = {
        "version": FORMAT_VERSION,
        "findings": [finding_to_json(finding, spell) for finding in report.findings],
        "problems": [
            {
                "message": problem.message,
                "path": problem.path and spell(problem.path),
                "line": problem.line,
            }
            for problem in report.problems
        ],
    }
    if report.replay:
        document["replay"] = _replay(report.replay, spell)
    if report.rehearsal:
        answers = report.rehearsal.answers
        document["rehearsal"] = {
            "outcome": report.rehearsal.run.outcome,
            "steps_executed": report.rehearsal.run.steps_executed,
            "answers": [
                {
                    "question": a.question,
                    "checked": a.is_checked,
                    "text": a.text,
                    "details": list(a.details),
                }
                for a in answers
            ],
        }
    return document


def finding_to_json(finding: Finding, spell: Spell = str) -> Json:
    raised = finding.raised_at
    return {
        "rule": finding.rule,
        "role": finding.role,
        "severity": finding.severity,
        "certainty": finding.certainty,
        "message": finding.message,
        **_place(finding.location, spell),
        "label": finding.label,
        "raised_at": raised and _line(raised, spell),
        "related": [{**_place(r.location, spell), "message": r.message} for r in finding.related],
        "trail": [
            {**_place(stop.location, spell), "expression": stop.expression, "value": stop.value}
            for stop in finding.trail
        ],
        "evidence": [{"witness": e.witness, "message": e.message} for e in finding.evidence],
        "fixes": [_fix(fix, spell) for fix in finding.fixes],
        "advice": list(finding.advice),
        "incident": finding.incident,
        "caused_by": finding.caused_by,
        "count": finding.count,
    }


def _line(place: Location, spell: Spell) -> Json:
    cell = {"cell": place.cell} if place.cell else {}
    return {"path": spell(place.path), "line": place.line, **cell}


def _place(place: Location | None, spell: Spell) -> Json:
    if place is None:
        return dict.fromkeys(("path", "line", "column", "end_line", "end_column"))
    return {
        **_line(place, spell),
        "column": place.column or None,
        "end_line": place.end_line or None,
        "end_column": place.end_column or None,
    }


def _rewording(change: Rewording) -> Json:
    return {"old": change.before, "new": change.after}


def _fix(fix: Fix, spell: Spell) -> Json:
    return {
        "title": fix.title,
        "safety": fix.safety,
        "assumption": fix.assumption,
        "outcome": fix.outcome,
        "edits": [{**_place(edit.location, spell), "text": edit.text} for edit in fix.edits],
        **({"command": [_rewording(change) for change in fix.command]} if fix.command else {}),
    }


def _replay(replay: ReplayResult, spell: Spell) -> Json:
    return {
        "outcome": replay.outcome,
        "method": replay.method,
        "device": replay.device,
        "failing_step": replay.failing_step,
        "steps_executed": replay.steps_executed,
        "summary": replay.summary,
        "notes": list(replay.notes),
        "held_back": [{"what": what, "count": count} for what, count in replay.held_back],
        "recording": replay.recording,
        "seconds": round(replay.seconds, 3),
        "losses": [[step, loss if math.isfinite(loss) else None] for step, loss in replay.losses],
        "values": [
            {**_line(place, spell), "text": text} for place, text in observed_values(replay)
        ],
    }
