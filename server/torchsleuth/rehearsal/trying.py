"""Tries edits against a rehearsal's crash, without crediting or blaming them for the shortening."""

from __future__ import annotations

from dataclasses import replace

from torchsleuth.rehearsal.confirming import Settled, is_among, suspicion_of
from torchsleuth.rehearsal.course import Course
from torchsleuth.rehearsal.endings import without_waiting
from torchsleuth.rehearsal.running import RehearsalRunner, without_failures
from torchsleuth.replay.attempts import Attempt, Plan
from torchsleuth.replay.judging import sameness
from torchsleuth.replay.records import FailureRecord
from torchsleuth.replay.request import ReplayRequest
from torchsleuth.replay.trial_runner import TrialRunner


class RehearsalTrialRunner(TrialRunner):
    def __init__(self, request: ReplayRequest, parent: RehearsalRunner, settled: Settled) -> None:
        super().__init__(request, parent)
        self._settled = settled

    def attempt(self, plan: Plan) -> Attempt:
        attempt, old = super().attempt(plan), self._settled.attempt.run.cause
        if old is None:
            return attempt
        attempt = self._without_shortening(attempt, old)
        if plan.until == "verdict" and not attempt.run.cause and _avoids(attempt, old):
            return replace(attempt, ending=replace(attempt.ending, was_cut_short=True))
        return attempt

    def _without_shortening(self, attempt: Attempt, old: FailureRecord) -> Attempt:
        """Drops a later failure that the shortening explains, as it is not the edit's fault."""
        cause = attempt.run.cause
        if cause is None or cause.step < old.step or attempt.signalled("raised"):
            return attempt
        if any(sameness.reads_alike(old.incident, f.incident) for f in attempt.run.failures):
            return attempt
        is_doubtful = suspicion_of(attempt, self._request.root).reason
        if is_doubtful or is_among(cause, self._settled.doubts):
            return without_failures(attempt)
        return without_waiting(attempt)


def _avoids(attempt: Attempt, old: FailureRecord) -> bool:
    """Whether a call that led to the failure is now in a branch that does not run."""
    calls = [frame for frame in old.incident.frames if frame.is_user]
    unreached = Course.of(attempt.run).unreached
    for frame in calls:
        text = (attempt.plan.files.get(frame.path) or b"").decode(errors="replace")
        lines = [n for n, line in enumerate(text.split("\n"), 1) if line.strip() == frame.source]
        blocks = [block for block in unreached if block.path == frame.path]
        if lines and all(any(b.first <= line <= b.last for b in blocks) for line in lines):
            return True
    return False
