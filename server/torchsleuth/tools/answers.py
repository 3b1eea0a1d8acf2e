"""A report as a short text for a language model.

Any sentence may hold text from a log, a data file or the source. So each is written as a JSON
string, which keeps it on one line and apart from the answer's own words.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from torchsleuth.engine.fixing import fixed_contents
from torchsleuth.engine.report import Report
from torchsleuth.findings import Finding, Fix, InputError, Location, Stop
from torchsleuth.findings.phrases import counted, size_text
from torchsleuth.logs.escape_codes import without_escape_codes
from torchsleuth.patches.writing import patch_of
from torchsleuth.rehearsal.result import Rehearsal
from torchsleuth.replay.result import ReplayResult
from torchsleuth.reports import answers, trails, wording
from torchsleuth.reports.escaping import fenced
from torchsleuth.reports.observed import telling_values
from torchsleuth.reports.previews import quoted_lines
from torchsleuth.reports.redaction import redacted
from torchsleuth.source.project import Project

_LONGEST_QUOTE = 400
_LONGEST_PATCH = 2500
_MOST_ITEMS = 4
_MOST_FIXES = 3
_MOST_VALUES = 20
_ROOM_FOR_DETAILS = 5000
_MOST_HEADLINES = 10
_PLAIN_PATH = re.compile(r"[\w./-]{1,120}")
_LINE_BREAKS = re.compile("[\u2028\u2029]")


def quoted(text: str) -> str:
    plain = redacted(without_escape_codes(text[: 10 * _LONGEST_QUOTE]))
    safe = _LINE_BREAKS.sub("\n", wording.printable(plain))
    cut = safe if len(safe) <= _LONGEST_QUOTE else safe[:_LONGEST_QUOTE] + "..."
    return json.dumps(cut, ensure_ascii=False)


def answer(opening: Iterable[str], report: Report, project: Project, closing: str = "") -> str:
    skipped = (f"skipped: {quoted(str(problem))}" for problem in report.problems)
    blocks = ["\n".join([*opening, *_few(skipped)]), *_findings(report, project), closing]
    return "\n\n".join(filter(None, blocks))


def replay_lines(replay: ReplayResult, shows_values: bool) -> Iterator[str]:
    yield f"outcome: {replay.outcome} {quoted(replay.summary)}"
    yield f"ran: {wording.replay_particulars(replay)}"
    yield from _few((f"note: {quoted(note)}" for note in replay.notes), 2 * _MOST_ITEMS)
    if replay.outcome == "passed" and replay.losses:
        (first, before), (last, after) = replay.losses[0], replay.losses[-1]
        yield f"loss: {before:.4g} at step {first}, {after:.4g} at step {last}"
    if shows_values:
        values = telling_values(replay)
        yield from _few((f"{_place(at)} {quoted(text)}" for at, text in values), _MOST_VALUES)
    # Without a traceback, only what the program printed can say why it ended.
    if replay.output.strip() and any(not each.incident.frames for each in replay.failures[:1]):
        yield f"output ends: {quoted(redacted(replay.output).strip()[-_LONGEST_QUOTE:])}"


def rehearsal_lines(rehearsal: Rehearsal) -> Iterator[str]:
    yield f"ran: {answers.particulars(rehearsal)}"
    yield from _few(f"note: {quoted(note)}" for note in answers.remarks(rehearsal))
    for item in rehearsal.answers:
        text = item.text.replace("--gpu-memory", "gpu_memory")
        yield f"{answers.QUESTIONS[item.question]} {item.status} {quoted(text)}"
        yield from _few((f"  {quoted(detail)}" for detail in item.details), 2)
    is_tight = any(a.question == "fit" and a.status == "failed" for a in rehearsal.answers)
    if is_tight and (memory := answers.memory_of(rehearsal)):
        yield f"memory: {answers.peak_text(memory, rehearsal.gpu_memory)}"
        for share in answers.shares(memory, _MOST_ITEMS):
            where = _place(share.place) if share.place else "elsewhere"
            yield f"  {where} {size_text(share.size)} of {share.kinds_text}"


def _few(lines: Iterable[str], most: int = _MOST_ITEMS) -> list[str]:
    """Keeps the first `most` lines and counts the rest, unless only one would be left out."""
    every = list(lines)
    more = len(every) - most
    return every if more <= 1 else [*every[:most], f"  and {more:,} more"]


def _findings(report: Report, project: Project) -> Iterator[str]:
    """Details while there is room, and then one line each."""
    causes = list(wording.with_fallout(report.findings))
    room = _ROOM_FOR_DETAILS
    for index, (finding, fallout) in enumerate(causes):
        block = "\n".join(_details(finding, fallout, project, _MOST_FIXES if index == 0 else 1))
        if index and len(block) > room:
            yield "\n".join(_few((_headline(f) for f, _ in causes[index:]), _MOST_HEADLINES))
            return
        room -= len(block)
        yield block


def _headline(finding: Finding) -> str:
    where = f" at {_place(finding.location)}" if finding.location else ""
    return f"{finding.severity} {finding.rule}{where} {quoted(wording.headline(finding))}"


def _details(
    finding: Finding, fallout: list[Finding], project: Project, most_fixes: int
) -> Iterator[str]:
    yield _headline(finding)
    place = finding.location
    if place and (lines := quoted_lines(place, project)):
        yield f"  code: {quoted(' '.join(line.strip() for line in lines))}"
    if doubt := wording.doubt(finding):
        yield f"  {doubt}"
    if finding.raised_at and not (place and place.touches(finding.raised_at)):
        yield f"  raises at {_place(finding.raised_at)}"
    yield from _few(f"  evidence: {quoted(item.message)}" for item in finding.evidence)
    yield from _trail(finding)
    yield from _related(finding)
    if fallout:
        yield f"  {counted(len(fallout), 'later error')} followed from it"
    yield from _few((f"  advice: {quoted(step)}" for step in finding.advice), 2)
    for fix in finding.fixes[:most_fixes]:
        yield from _fix(fix, project)


def _related(finding: Finding) -> Iterator[str]:
    """Lists related lines: suspects by place only, and not the raising line, named already."""
    others = [r for r in finding.related if r.message != "it fails here"]
    suspects = [r for r in others if r.message.startswith("another suspect")]
    told = (r for r in others if r not in suspects)
    yield from _few(f"  related: {_place(r.location)} {quoted(r.message)}" for r in told)
    if suspects:
        yield f"  other suspects: {', '.join(_place(r.location) for r in suspects)}"


def _trail(finding: Finding) -> Iterator[str]:
    """Lists the trail, on one line of places if its stops have no values."""
    rows = trails.abridged([trails.without_secrets(stop) for stop in finding.trail])
    places = [_place(row.location) if isinstance(row, Stop) else row for row in rows]
    if any(stop.value for stop in finding.trail):
        for place, row in zip(places, rows, strict=True):
            told = f" {quoted(trails.in_prose(row))}" if isinstance(row, Stop) else ""
            yield f"  trail: {place}{told}"
    elif places:
        yield f"  trail: {' > '.join(places)}"


def _fix(fix: Fix, project: Project) -> Iterator[str]:
    trial = fix.outcome and wording.trial(fix.outcome, got_further=fix.got_further)
    state = f"tested: {trial}" if trial else "not tested"
    assumption = f", assuming {quoted(fix.assumption)}" if fix.assumption else ""
    yield f"  fix ({state}): {quoted(fix.title)}{assumption}"
    for change in fix.command:
        yield f"    in the command, change {quoted(change.before)} to {quoted(change.after)}"
    with suppress(InputError, ValueError):
        patch = patch_of(fixed_contents(fix.edits, project), project).text.replace("\r\n", "\n")
        if len(patch) > _LONGEST_PATCH:
            yield f"    too long to show; it starts at {_place(fix.edits[0].location)}"
        elif patch:
            yield fenced("diff", patch.removesuffix("\n"))


def _place(place: Location) -> str:
    """Spells a place, quoted unless it plainly names a real file, as a log can give any path."""
    is_plain = _PLAIN_PATH.fullmatch(place.path) and os.path.isfile(place.path)
    return str(place) if is_plain else quoted(str(place))
