"""Says how a rehearsal ended."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torchsleuth.findings.phrases import counted
from torchsleuth.rehearsal.course import Course, Doubt
from torchsleuth.rehearsal.readings import at_line
from torchsleuth.rehearsal.running import without_failures
from torchsleuth.replay.attempts import Attempt
from torchsleuth.replay.judging import outcomes
from torchsleuth.replay.judging.outcomes import Verdict

_UNANSWERED = ("EOFError", "BdbQuit", "Abort")


def without_waiting(attempt: Attempt) -> Attempt:
    """Drops a failure that came only from asking for input, which a rehearsal never gives."""
    is_failed = attempt.run.cause or attempt.ending.exit_code
    return without_failures(attempt) if is_failed and _is_unanswered(attempt) else attempt


def _is_unanswered(attempt: Attempt) -> bool:
    course, cause = Course.of(attempt.run), attempt.run.cause
    if course.asked is None or course.asked.step < attempt.run.steps:
        return False
    if cause is None:
        return bool(attempt.ending.exit_code or attempt.facts.stopped or not attempt.run.steps)
    if cause.incident.exception.rpartition(".")[2] in _UNANSWERED:
        return True
    # Code that reads stdin directly gets an empty string, and fails within a few lines.
    asked = course.asked.stack[-1:]
    site = cause.site
    return any(site and site.path == at.path and 0 <= site.line - at.line <= 8 for at in asked)


def verdict_of(attempt: Attempt, ended_at: Sequence[Doubt] = ()) -> Verdict:
    """Says how the attempt ended. `ended_at` is a set-aside failure that it did not get past."""
    course, cause, code = Course.of(attempt.run), attempt.run.cause, attempt.ending.exit_code
    steps = attempt.run.steps
    so_far = f"after {counted(steps, 'step')}" if steps else "before any training"
    if any(doubt.needs_gpu for doubt in ended_at):
        return _not_reached(f"The rehearsal ended in code that needs a real GPU, {so_far}.")
    if cause:
        where = outcomes.where(replace(cause, step=course.real_step(cause.step)))
        return Verdict("failed", f"The run fails {where}.")
    if code:
        return Verdict("failed", f"The command {outcomes.describe_exit(code)}.")
    if attempt.has_vanished:
        return outcomes.VANISHED
    if attempt.ending.was_cut_short:
        return _not_reached(f"The rehearsal ended{at_line(course.stack)}, {so_far}.")
    if course.asked and _is_unanswered(attempt):
        at = at_line(course.asked.stack)
        return _not_reached(
            f"The program waits for input{at}, {so_far}; a rehearsal gives it none."
        )
    if course.gave_up == "sleep":
        at = at_line(course.stack)
        return _not_reached(f"The program sleeps for longer than the budget{at}, {so_far}.")
    if not steps:
        return _not_reached(
            "The program never trained, as far as could be seen: "
            "no loop on its main thread ran a backward pass."
        )
    return Verdict("completed", "The shortened run ended with no failure.")


def _not_reached(summary: str) -> Verdict:
    return Verdict("not-reached", summary)
