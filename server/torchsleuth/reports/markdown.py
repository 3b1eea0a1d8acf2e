"""A report for an issue thread, with untrusted text escaped and private parts removed."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Sequence
from textwrap import dedent
from typing import TYPE_CHECKING

from torchsleuth import __version__
from torchsleuth.engine.report import Report
from torchsleuth.findings import Finding, Fix, Stop
from torchsleuth.findings.phrases import size_text
from torchsleuth.reports import answers, escaping, trails, wording
from torchsleuth.reports.previews import changes, quoted_lines
from torchsleuth.reports.redaction import redacted
from torchsleuth.reports.standing import FixTrial, Standing
from torchsleuth.source.project import Project

if TYPE_CHECKING:
    from torchsleuth.rehearsal.result import Rehearsal
    from torchsleuth.replay.result import ReplayResult

_MOST_MEMORY_LINES = 6


def markdown_report(report: Report, project: Project, standing: Standing | None = None) -> str:
    standing, replay = standing or Standing(), report.replay
    blocks = (
        [_prose(f"Out of date. {wording.edited_since(standing.edited)}")] if standing.edited else []
    )
    # If the edit worked, say so first, or the failure below would be taken for the old one.
    leads = bool(replay and replay.edit_worked)
    if replay and leads:
        blocks += _replay(replay)
    for finding, fallout in wording.with_fallout(report.findings):
        blocks += _finding(finding, fallout, project, standing, bool(report.rehearsal))
    if report.rehearsal:
        blocks += _rehearsal(report.rehearsal)
    elif not (report.findings or report.replay):
        blocks.append("No failure was found.")
    if replay and not leads:
        blocks += _replay(replay)
    return "\n\n".join([*blocks, f"<sub>Written by torchsleuth {__version__}.</sub>"]) + "\n"


def _command(run: ReplayResult) -> list[str]:
    return [f"command: `{shlex.join(run.command)}`"] if run.command else []


def _replay(replay: ReplayResult) -> Iterator[str]:
    yield f"### Replay: {replay.outcome}"
    yield _prose(" ".join(wording.verdict(replay, ())))
    yield from _listed("", [*_command(replay), wording.replay_particulars(replay), *replay.notes])


def _rehearsal(rehearsal: Rehearsal) -> Iterator[str]:
    yield "### Rehearsal"
    facts = [*_command(rehearsal.run), answers.particulars(rehearsal), *answers.remarks(rehearsal)]
    yield from _listed("", facts)
    for answer in rehearsal.answers:
        culprits = answers.culprits(answer, lambda place: f"`{place}`")
        status = answers.status_text(answer) + (f": {culprits}" if culprits else "")
        yield f"**{answers.QUESTIONS[answer.question]}** {_prose(status)}"
        yield from _listed("", [answer.text, *answer.details])
    if memory := answers.memory_of(rehearsal):
        kinds = (f"{kind}: {size_text(size)}" for kind, size in memory.split.items())
        yield from _listed(f"Memory: {answers.peak_text(memory, rehearsal.gpu_memory)}", kinds)
        lines = [
            (share.place, f"{size_text(share.size)} of {share.kinds_text}")
            for share in answers.shares(memory, _MOST_MEMORY_LINES)
        ]
        rows = (*lines, *answers.growths(memory))
        named = (f"`{place}`: {text}" if place else f"elsewhere: {text}" for place, text in rows)
        yield from _listed("By line", named)


def _finding(
    finding: Finding,
    fallout: Sequence[Finding],
    project: Project,
    standing: Standing,
    is_rehearsed: bool,
) -> Iterator[str]:
    yield f"### {_prose(finding.rule)}: {_prose(wording.headline(finding))}"
    if place := finding.location:
        remarks = filter(None, [finding.label, wording.doubt(finding)])
        yield _prose("; ".join([f"At `{place}`", *remarks]))
        if lines := quoted_lines(place, project):
            yield _fenced("python", dedent("\n".join(lines)))
    stops = (
        f"`{row.location}` {trails.in_prose(row)}" if isinstance(row, Stop) else f"({row})"
        for row in trails.abridged([trails.without_secrets(stop) for stop in finding.trail])
    )
    yield from _listed("Trail, from the cause to the failure", stops)
    yield from _listed("Evidence", (f"{e.witness}: {e.message}" for e in finding.evidence))
    yield from _listed("Related", (f"`{r.location}`: {r.message}" for r in finding.related))
    yield from _listed("Fallout", (f"{f.rule}: {wording.headline(f)}" for f in fallout))
    for fix in finding.fixes:
        yield from _fix(fix, standing.trial_of(finding, fix), project, is_rehearsed)
    yield from _listed("Next steps", finding.advice)


def _fix(fix: Fix, trial: FixTrial | None, project: Project, is_rehearsed: bool) -> Iterator[str]:
    assumption = f" Assumption: {_prose(fix.assumption)}" if fix.assumption else ""
    yield f"**Fix:** {_prose(wording.fix_headline(fix))}.{assumption}"
    lines = []
    for change in changes(fix, project):
        lines.append(f"@@ {change.location} @@")
        lines += [f"-{line}" for line in change.removed] + [f"+{line}" for line in change.added]
    if lines:
        yield _fenced("diff", "\n".join(lines))
    if fix.outcome:
        yield f"{wording.fix_trial(fix, is_rehearsed, bool(trial and trial.worked))}."
    if trial and trial.failure:
        yield _prose(wording.other_failure(trial.failure, trial.worked))


def _listed(title: str, items: Iterable[str]) -> Iterator[str]:
    bullets = "\n".join(f"- {_prose(item)}" for item in items)
    if bullets:
        yield f"**{title}**\n\n{bullets}" if title else bullets


def _prose(text: str) -> str:
    return escaping.prose(redacted(text))


def _fenced(language: str, code: str) -> str:
    return escaping.fenced(language, redacted(code))
