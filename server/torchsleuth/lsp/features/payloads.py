"""Runs, findings and replays in the shapes that docs/lsp.md gives them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torchsleuth.findings import Finding, Fix
from torchsleuth.lsp.features.edits import main_edit
from torchsleuth.lsp.features.observed import observed_lines
from torchsleuth.lsp.features.verdicts import fix_label
from torchsleuth.lsp.marks import Mark
from torchsleuth.lsp.runs.run import Run, short_id
from torchsleuth.lsp.session import Session
from torchsleuth.lsp.text import one_line, plain
from torchsleuth.lsp.workspace.folders import Workspace
from torchsleuth.reports.answers import QUESTIONS, culprits

if TYPE_CHECKING:
    from torchsleuth.rehearsal.result import Rehearsal
    from torchsleuth.replay.result import ReplayResult

Json = dict[str, Any]


def runs_payload(session: Session) -> Json:
    return {"runs": [run_payload(session, run) for run in session.runs if run.is_listed]}


def run_payload(session: Session, run: Run) -> Json:
    marks = [mark for mark in session.marks if mark.run is run]
    # A log file is followed for as long as it is fresh, whether or not its program goes on.
    is_running = run.is_running and run.kind != "log"
    return {
        "runId": run.id,
        "kind": run.kind,
        "title": one_line(run.title),
        "folder": run.folder.uri,
        "state": "replaying" if run.is_replaying else "running" if is_running else "ended",
        "startedAt": round((run.written_at or run.started_at) * 1000),
        "commandLine": run.command_line and plain(run.shown_command),
        "exitCode": run.exit_code,
        "canReplay": run.can_replay and run.kind != "rehearsal",
        "causes": [_cause(mark, session.workspace) for mark in marks],
        "replay": None if run.rehearsal else replay_payload(run.replay),
        "rehearsal": run.rehearsal and _rehearsal(run.rehearsal, session.is_stale(run)),
    }


def status_payload(session: Session) -> Json:
    checkers = session.checkers.values()
    error = next((checker.error for checker in checkers if checker.error), None)
    replaying = next((run for run in session.runs if run.is_replaying), None)
    if replaying:
        state, message = "replaying", f"{replaying.doing} {replaying.shown_command}"
    elif error:
        state, message = "error", error
    elif not all(checker.is_indexed for checker in checkers):
        state, message = "indexing", "Reading the project"
    else:
        state, message = "ready", "Ready"
    causes = sum(
        1
        for mark in session.marks
        if mark.run and mark.is_shown and mark.finding.severity != "hint"
    )
    activity = replaying and replaying.doing.lower()
    return {"state": state, "message": one_line(message), "causes": causes, "activity": activity}


def observed_payload(session: Session) -> Json:
    lines = list(observed_lines(session))
    values = [
        {"uri": at.uri, "range": at.range, "text": line.text, "stale": line.is_stale}
        for line in lines
        if (at := session.workspace.locate(line.run.folder, line.place))
    ]
    return {"runId": lines[0].run.id if lines else None, "values": values}


def _cause(mark: Mark, workspace: Workspace) -> Json:
    fallout = [
        _finding(finding, short_id(mark.id, index), mark, workspace)
        for index, finding in enumerate(mark.fallout)
    ]
    return {**_finding(mark.finding, mark.id, mark, workspace), "fallout": fallout}


def _finding(finding: Finding, name: str, mark: Mark, workspace: Workspace) -> Json:
    folder = mark.folder
    place = finding.location or finding.raised_at
    return {
        "findingId": name,
        "rule": finding.rule,
        "message": plain(finding.message),
        "severity": finding.severity,
        "certainty": finding.certainty,
        "count": finding.count,
        "edited": mark.is_edited,
        "location": workspace.locate(folder, place),
        "place": one_line(str(place or "")),
        "raisedAt": workspace.locate(folder, finding.raised_at),
        "related": [
            {
                "location": workspace.locate(folder, each.location),
                "message": plain(each.message),
                "isSuspect": each.message.startswith("another suspect"),
            }
            for each in finding.related
        ],
        "trail": [
            {
                "location": workspace.locate(folder, stop.location),
                "expression": one_line(stop.expression),
                "value": one_line(stop.value),
            }
            for stop in finding.trail
        ],
        "evidence": [{"witness": e.witness, "message": plain(e.message)} for e in finding.evidence],
        "advice": [plain(advice) for advice in finding.advice],
        "fixes": [fix_payload(fix, mark, workspace) for fix in finding.fixes],
        "fallout": [],
    }


def fix_payload(fix: Fix, mark: Mark, workspace: Workspace) -> Json:
    place = main_edit(fix.edits, mark).location if fix.edits else None
    tried = mark.tried.get(fix.title)
    replay = tried.replay if tried and not tried.is_stale else None
    return {
        "title": plain(fix.title),
        "label": plain(fix_label(mark, fix)),
        "location": workspace.locate(mark.folder, place),
        "place": one_line(str(place or "")),
        "safety": fix.safety,
        "assumption": fix.assumption and plain(fix.assumption),
        "outcome": mark.outcome_of(fix),
        "tried": replay_payload(replay.result if replay else None),
        "nextFailure": failure_payload(replay.failure if replay else None, mark, workspace),
    }


def failure_payload(failure: Finding | None, mark: Mark, workspace: Workspace) -> Json | None:
    """Describes a failure that a replay with the mark's fix met."""
    if failure is None:
        return None
    place = failure.location or failure.raised_at
    return {
        "message": plain(failure.message),
        "location": workspace.locate(mark.folder, place),
        "place": one_line(str(place or "")),
    }


def _rehearsal(rehearsal: Rehearsal, is_stale: bool) -> Json:
    return {
        "outcome": rehearsal.run.outcome,
        "summary": plain(rehearsal.run.summary),
        "device": rehearsal.run.device,
        "stale": is_stale,
        "answers": [
            {
                "question": answer.question,
                "title": QUESTIONS[answer.question],
                "status": answer.status,
                "text": plain(answer.text),
                "details": [plain(detail) for detail in answer.details],
                "failedBy": one_line(culprits(answer)),
            }
            for answer in rehearsal.answers
        ],
    }


def replay_payload(result: ReplayResult | None) -> Json | None:
    if result is None:
        return None
    return {
        "outcome": result.outcome,
        "summary": plain(result.summary),
        "notes": [plain(note) for note in result.notes],
        "method": result.method,
        "device": result.device,
        "failingStep": result.failing_step,
        "stepsExecuted": result.steps_executed,
        "editWorked": result.edit_worked,
    }
