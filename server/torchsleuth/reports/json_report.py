"""The JSON report. Fields may be added, but never renamed or removed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from torchsleuth.engine.report import Report
from torchsleuth.findings import Finding, Fix, Location
from torchsleuth.findings.command_line import Rewording
from torchsleuth.reports.answers import memory_of
from torchsleuth.reports.observed import telling_values

if TYPE_CHECKING:
    from torchsleuth.rehearsal.gauges.memory import Memory
    from torchsleuth.rehearsal.result import Rehearsal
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
        document["replay"] = _replay(report.replay, report.findings, spell)
    if report.rehearsal:
        document["rehearsal"] = _rehearsal(report.rehearsal, report.findings, spell)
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
        "got_further": fix.got_further,
        "edits": [{**_place(edit.location, spell), "text": edit.text} for edit in fix.edits],
        **({"command": [_rewording(change) for change in fix.command]} if fix.command else {}),
    }


def _run(run: ReplayResult) -> Json:
    return {
        "outcome": run.outcome,
        "device": run.device,
        "failing_step": run.failing_step,
        "steps_executed": run.steps_executed,
        "summary": run.summary,
        "notes": list(run.notes),
        "held_back": [{"what": what, "count": count} for what, count in run.held_back],
        "seconds": round(run.seconds, 3),
        "losses": [[step, loss if math.isfinite(loss) else None] for step, loss in run.losses],
    }


def _replay(replay: ReplayResult, findings: Sequence[Finding], spell: Spell) -> Json:
    return {
        **_run(replay),
        "edit_worked": replay.edit_worked,
        "method": replay.method,
        "recording": replay.recording,
        "values": [
            {**_line(place, spell), "text": text}
            for place, text in telling_values(replay, findings)
        ],
    }


def _rehearsal(rehearsal: Rehearsal, findings: Sequence[Finding], spell: Spell) -> Json:
    memory = memory_of(rehearsal)
    return {
        **_run(rehearsal.run),
        "answers": [
            {
                "question": answer.question,
                "status": answer.status,
                "checked": answer.is_checked,
                "text": answer.text,
                "details": list(answer.details),
                "findings": [n for n, found in enumerate(findings) if found in answer.failed_by],
            }
            for answer in rehearsal.answers
        ],
        "gpu_memory": rehearsal.gpu_memory,
        "memory": memory and _memory(memory, spell),
    }


def _memory(memory: Memory, spell: Spell) -> Json:
    return {
        "peak": memory.peak,
        "kinds": memory.split,
        "lines": [{**_line(at, spell), "kinds": kinds} for at, kinds in memory.by_line.items()],
        "growths": [
            {"per_step": growth.per_step, "at": growth.place and _line(growth.place, spell)}
            for growth in memory.growths
        ],
    }
