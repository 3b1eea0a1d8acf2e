"""Phrases that every format shares, and the care that foreign text needs."""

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
    "next-failure": "got past this failure, and met another",
    "reproduced": "failed as before",
    "hidden": "the failure was only hidden",
    "not-reached": "did not get as far as the failure",
    "not-reproduced": "no verdict, as the failure did not come back without it",
    "failed": "failed",
    "completed": "ran to its end",
}
_TONES = {"passed": "good", "completed": "good", "reproduced": "bad", "failed": "bad"}
_DOUBTS = {
    "likely": "this is the likeliest line, but it is not proven",
    "unknown": "the line to change is not known yet",
}


def printable(text: str) -> str:
    """Text of the same length that cannot drive a terminal."""
    return _UNPRINTABLE.sub("\ufffd", text)


def spelled(place: Location, spell: Callable[[str], str]) -> str:
    """`path:line:column`, which terminals and editors turn into a link."""
    cell = f":cell {place.cell}" if place.cell else ""
    column = f":{place.column}" if place.column else ""
    return f"{spell(place.path)}{cell}:{place.line}{column}"


def headline(finding: Finding) -> str:
    return finding.message + (f" ({finding.count:,} times)" if finding.count > 1 else "")


def doubt(finding: Finding) -> str | None:
    """How unsure the blame for an observed failure is. A source finding's severity says that."""
    return _DOUBTS.get(finding.certainty) if finding.incident else None


def fix_headline(fix: Fix) -> str:
    return f"{fix.title} ({fix.safety} fix)"


def trial(outcome: Outcome) -> str:
    """What came of a replay that tried a fix."""
    return _TRIALS[outcome]


def trial_lead(is_rehearsed: bool) -> str:
    return f"{'Rehearsed' if is_rehearsed else 'Replayed'} with this edit: "


def fix_trial(outcome: Outcome | None, is_rehearsed: bool) -> str:
    return trial_lead(is_rehearsed) + trial(outcome) if outcome else ""


def tally(findings: Sequence[Finding]) -> str:
    causes = Counter(finding.severity for finding in findings if finding.role == "cause")
    return ", ".join(counted(causes[level], level) for level in get_args(Severity) if causes[level])


def replay_particulars(replay: ReplayResult) -> str:
    has_step = replay.failing_step is not None and replay.outcome != "passed"
    step = f"step {replay.failing_step:,} " if has_step else ""
    steps = counted(replay.steps_executed, "step")
    return f"{step}on {replay.device}, {_METHODS[replay.method]}, {steps} in {replay.seconds:.1f} s"


def verdict(replay: ReplayResult) -> list[str]:
    """A headline, and any sentence that goes under it."""
    return [PASSED, replay.summary] if replay.outcome == "passed" else [replay.summary]


def tone(outcome: Outcome) -> str:
    """Whether it is `good` news, `bad` news or `unsure`."""
    return _TONES.get(outcome, "unsure")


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
