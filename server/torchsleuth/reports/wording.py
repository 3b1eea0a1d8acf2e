"""Phrases that every format shares, and the cleaning of untrusted text."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, get_args

from torchsleuth.findings import Finding, Fix, Location, Outcome, Severity
from torchsleuth.findings.phrases import counted

if TYPE_CHECKING:
    from torchsleuth.replay.result import ReplayResult

PASSED = "The failure is gone."
NAMES = re.compile(r"`([^`\n]+)`")

# Control characters but tab and line feed, marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_METHODS = {
    "snapshot": "resumed from a snapshot",
    "drain": "resumed by drawing and discarding batches",
    "start": "run from the start",
}
_TRIALS: dict[Outcome, str] = {
    "passed": "passed",
    "next-failure": "another failure came up",
    "reproduced": "failed as before",
    "hidden": "the failure was only hidden",
    "not-reached": "did not get as far as the failure",
    "not-reproduced": "no verdict, as the failure did not come back without it",
    "failed": "failed",
    "completed": "ran to its end",
}
_TONES = {"passed": "good", "completed": "good", "reproduced": "bad", "failed": "bad"}
_MOST_NAMED_FILES = 2
_DOUBTS = {
    "likely": "this is the likeliest line, but it is not proven",
    "unknown": "the line to change is not known yet",
}


def printable(text: str) -> str:
    """Replaces each character that could control a terminal, keeping the text's length."""
    return _UNPRINTABLE.sub("\ufffd", text)


def spelled(place: Location, spell: Callable[[str], str]) -> str:
    """`path:line:column`, which terminals and editors turn into a link."""
    cell = f":cell {place.cell}" if place.cell else ""
    column = f":{place.column}" if place.column else ""
    return f"{spell(place.path)}{cell}:{place.line}{column}"


def headline(finding: Finding) -> str:
    return finding.message + (f" ({finding.count:,} times)" if finding.count > 1 else "")


def doubt(finding: Finding) -> str | None:
    """Says how unsure the blame for an observed failure is. Source findings use severity."""
    return _DOUBTS.get(finding.certainty) if finding.incident else None


def fix_headline(fix: Fix) -> str:
    return f"{fix.title} ({fix.safety} fix)"


def trial(outcome: Outcome, worked: bool = False, got_further: bool = False) -> str:
    """What came of a replay that tried a fix. It `worked` if it is known to clear its failure."""
    if outcome == "next-failure" and worked:
        return "it worked, and the run gets further"
    if outcome == "next-failure" and got_further:
        return "got past this failure, and met another"
    return _TRIALS[outcome]


def failure_lead(worked: bool) -> str:
    return "The next failure: " if worked else "The edit may have caused it: "


def other_failure(failure: Finding, worked: bool) -> str:
    """Names the failure that a run with an edit met."""
    where = f"{failure.location}: " if failure.location else ""
    return failure_lead(worked) + where + failure.message


def edited_since(files: Sequence[str]) -> str:
    others = " and more" if len(files) > _MOST_NAMED_FILES else ""
    return f"Edited since: {', '.join(files[:_MOST_NAMED_FILES])}{others}."


def trial_lead(is_rehearsed: bool) -> str:
    return f"{'Rehearsed' if is_rehearsed else 'Replayed'} with this edit: "


def fix_trial(fix: Fix, is_rehearsed: bool, worked: bool = False) -> str:
    if fix.outcome is None:
        return ""
    return trial_lead(is_rehearsed) + trial(fix.outcome, worked, fix.got_further)


def tally(findings: Sequence[Finding]) -> str:
    causes = Counter(finding.severity for finding in findings if finding.role == "cause")
    return ", ".join(counted(causes[level], level) for level in get_args(Severity) if causes[level])


def replay_particulars(replay: ReplayResult) -> str:
    has_step = replay.failing_step is not None and replay.outcome != "passed"
    step = f"step {replay.failing_step:,} " if has_step else ""
    steps = counted(replay.steps_executed, "step")
    return f"{step}on {replay.device}, {_METHODS[replay.method]}, {steps} in {replay.seconds:.1f} s"


def verdict(replay: ReplayResult, findings: Sequence[Finding]) -> list[str]:
    """A headline, and any sentence that goes under it."""
    if replay.edit_worked and findings:
        return [replay.summary, other_failure(findings[0], worked=True)]
    return [PASSED, replay.summary] if replay.outcome == "passed" else [replay.summary]


def tone(outcome: Outcome, worked: bool = False) -> str:
    """Whether it is `good` news, `bad` news or `unsure`."""
    return "good" if worked else _TONES.get(outcome, "unsure")


def with_fallout(findings: Sequence[Finding]) -> Iterator[tuple[Finding, list[Finding]]]:
    """Each cause with what followed from it. Fallout whose cause is absent stands alone."""
    incidents = {finding.incident for finding in findings if finding.role == "cause"}
    fallout = defaultdict(list)
    for finding in findings:
        if finding.caused_by:
            fallout[finding.caused_by].append(finding)
    for finding in findings:
        if finding.role == "cause" or finding.caused_by not in incidents:
            yield finding, fallout.get(finding.incident or "", [])
