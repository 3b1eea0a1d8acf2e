"""Writes a run's report, and writes it again whenever the one that is open would change."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from torchsleuth.findings import Finding
from torchsleuth.lsp.features.payloads import Json
from torchsleuth.lsp.marks import Mark
from torchsleuth.lsp.runs.run import Run
from torchsleuth.lsp.runs.store import Runs
from torchsleuth.lsp.session import Session
from torchsleuth.lsp.text import one_line
from torchsleuth.lsp.worker.jobs import WriteReport
from torchsleuth.reports.standing import FixTrial, Standing


class ReportFollower:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._job: WriteReport | None = None
        self._writing: asyncio.Task[object] | None = None

    def publish(self) -> None:
        run = self._session.runs.reported
        job = report_job(self._session, run, "html") if run else None
        if job == self._job:
            return
        self._job = job
        if self._writing:
            self._writing.cancel()
        if run and job:
            self._writing = self._session.client.in_background(self._send(run, job))

    async def _send(self, run: Run, job: WriteReport) -> None:
        html = await self._session.analyst.do(job)
        self._session.client.notify("torchsleuth/reportChanged", page_payload(run, html))


def page_payload(run: Run, html: str) -> Json:
    return {"runId": run.id, "title": one_line(run.title), "html": html, "root": run.folder.uri}


def report_job(session: Session, run: Run, style: Literal["markdown", "html"]) -> WriteReport:
    """Makes the job that writes a report, quoting the source as it was when the run failed."""
    texts = dict(run.replay_basis)
    for cause in run.causes:
        texts.update(cause.basis)
    now = {path: session.workspace.content(run.folder, path) for path in texts}
    edited = {path: text for path, text in now.items() if text is not None and text != texts[path]}
    # Edits count from the replay, if any, as it is newer than the causes that it left standing.
    judged = run.replay_basis if run.replay else texts
    since = session.workspace.revision(run.folder, judged)
    marks = [mark for mark in session.marks if mark.run is run]
    standing = Standing(
        title=one_line(run.title),
        activity=run.doing if run.is_replaying else "",
        closed_by=_closed_by(run, session.runs),
        edited=tuple(sorted(filter(since.has_changed, judged))),
        trials=dict(trial for mark in marks for trial in _trials(mark)),
    )
    findings = tuple(dict.fromkeys(each for mark in marks for each in _findings(mark)))
    replay = None if run.rehearsal else run.replay
    return WriteReport(
        run.folder.root, texts, edited, findings, replay, run.rehearsal, standing, style
    )


def _closed_by(run: Run, runs: Runs) -> Literal["pass", "dismissal"] | None:
    if run in runs and (run.causes or run.replay or run.is_replaying):
        return None
    return "pass" if run.has_passed and not run.replayed_at else "dismissal"


def _findings(mark: Mark) -> Iterator[Finding]:
    """Yields the mark's findings at their original places, with each fix's latest outcome."""
    if cause := mark.cause:
        fixes = tuple(replace(fix, outcome=mark.outcome_of(fix)) for fix in cause.finding.fixes)
        yield replace(cause.finding, fixes=fixes)
        yield from cause.fallout


def _trials(mark: Mark) -> Iterator[tuple[tuple[str | None, str], FixTrial]]:
    for title, tried in mark.tried.items():
        if tried.replay and not tried.is_stale:
            trial = FixTrial(tried.replay.result.summary, tried.worked, tried.replay.failure)
            yield (mark.finding.incident, title), trial
