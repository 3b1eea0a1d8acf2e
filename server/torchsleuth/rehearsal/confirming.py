"""Rehearses until the program ends, or fails in a way that the shortening did not cause."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from torchsleuth.rehearsal.course import Block, Course, Doubt
from torchsleuth.rehearsal.running import RehearsalRunner, without_failures
from torchsleuth.rehearsal.suspicion import Suspicion
from torchsleuth.replay.attempts import Attempt, Plan
from torchsleuth.replay.judging import sameness
from torchsleuth.replay.records import FailureRecord

# A confirming run may take this much longer than the first run, within this share of the budget
# that is left.
_AFFORDABLE_SECONDS, _AFFORDABLE_SHARE = 30.0, 1 / 3
_MOST_DOUBTS = 3
_MOST_VISITS = 4
_INCIDENTAL = re.compile(r"0x[0-9a-f]+|\d+\.\d+|/tmp\w*/\S+")

Options = Mapping[str, object]


@dataclass(frozen=True)
class Settled:
    """Where confirming stands: `attempt` ran with `options`.

    `measured` is the furthest attempt that had gauges. `is_unfinished` means that the run could not
    get past the last of the `doubts`.
    """

    attempt: Attempt
    options: Options
    measured: Attempt
    doubts: tuple[Doubt, ...] = ()
    is_unfinished: bool = False
    is_confirmed: bool = False


def suspicion_of(attempt: Attempt, root: Path, passed_over: Sequence[Doubt] = ()) -> Suspicion:
    cause, main = attempt.run.cause, attempt.run.main
    assert cause and main

    def read(path: str) -> str:
        with suppress(OSError):
            content = attempt.plan.files.get(path) or (root / path).read_bytes()
            return content.decode("utf-8-sig", errors="replace")
        return ""

    sites = [doubt.failure.site for doubt in passed_over if not doubt.is_disproved]
    blocks = [Block(site.path, site.line, site.line) for site in sites if site]
    return Suspicion(cause, Course.of(attempt.run), main.losses, read, blocks)


def is_among(failure: FailureRecord, doubts: Sequence[Doubt]) -> bool:
    """Whether a doubt is about this failure. Source text is compared, as edits move lines."""

    def mark(one: FailureRecord) -> object:
        return one.incident.exception, one.site and (one.site.path, one.site.source)

    return any(mark(doubt.failure) == mark(failure) for doubt in doubts)


class Confirming:
    """Checks whether failures come from the shortening, except already `known` doubts."""

    def __init__(
        self, runner: RehearsalRunner, root: Path, plan: Plan, known: Sequence[Doubt] = ()
    ) -> None:
        self._runner, self._root, self._plan, self._known = runner, root, plan, known
        self._first_seconds = 0.0

    def settle(self, options: Options) -> Settled:
        started = self._runner.seconds
        attempt = self._runner.rehearse(self._plan, options)
        self._first_seconds = self._runner.seconds - started
        state = Settled(attempt, options, attempt)
        while (cause := state.attempt.run.cause) and not state.is_confirmed:
            if is_among(cause, self._known):
                return replace(state, attempt=without_failures(state.attempt), is_unfinished=True)
            if not state.doubts and _parted_though_cut_alike(state.attempt, cause):
                break
            suspicion = suspicion_of(state.attempt, self._root, state.doubts)
            following = self._look_into(state, cause, suspicion) if suspicion.is_possible else None
            if following is None:
                break
            state = following
        return state

    def _look_into(
        self, state: Settled, cause: FailureRecord, suspicion: Suspicion
    ) -> Settled | None:
        """Reruns with fewer cuts to test a failure. Returns None if it is the program's own."""
        course = Course.of(state.attempt.run)
        cuts = course.cut_before(cause)
        inferring = [loop for loop in cuts if not loop.trains]
        inference = sum(loop.seconds / max(1, loop.ran) * loop.skipped for loop in inferring)
        training = course.step_seconds * course.real_step(cause.step)
        repeats = course.real_step(cause.step) / max(1, cause.step) if len(cuts) > 2 else 1
        is_bounded = not any(loop.was_left and loop.trains for loop in cuts)
        ways: list[tuple[Options, bool]] = []
        if cuts and is_bounded and self._can_afford(training + inference * min(repeats, 10)):
            ways.append(({"whole": ["*"], "measures": False, "excused": []}, True))
        if inferring and self._can_afford(inference):
            before = state.options.get("whole", [])
            assert isinstance(before, list)
            whole = [*before, *(loop.site for loop in inferring)]
            ways.append(({"whole": whole}, len(inferring) == len(cuts)))
        for change, is_decisive in ways:
            other = self._rerun(state, change)
            if other and not _recurs(cause, other.attempt):
                return self._with_doubt(other, Doubt(cause, "", is_disproved=True))
            if other and is_decisive and not any(not d.is_disproved for d in state.doubts):
                return None
            if other and "measures" not in change:
                state, cause = other, other.attempt.run.cause or cause
                suspicion = suspicion_of(state.attempt, self._root, state.doubts)
        if suspicion.reason:
            return self._pass_over(state, Doubt(cause, suspicion.reason))
        return self._vary(state, cause, suspicion) if suspicion.is_about_amounts else None

    def _vary(self, state: Settled, cause: FailureRecord, suspicion: Suspicion) -> Settled | None:
        """Reruns with other turns left out, visiting any turn that the error's numbers name."""
        numbers = re.findall(r"\d+", cause.incident.message.replace(str(self._root), ""))
        visits = list(map(int, numbers[-_MOST_VISITS:]))
        latest = state
        for more_turns in (2, 3):
            other = self._rerun(state, {"visits": visits, "more_turns": more_turns})
            if other is None:
                reason = "there was no time to try it with other turns left out"
                return self._pass_over(state, Doubt(cause, reason))
            if not _recurs(cause, other.attempt):
                return self._with_doubt(other, Doubt(cause, "", is_disproved=True))
            (error, step), (error_before, step_before) = map(_real_failure, (other, latest))
            if error == error_before:
                return None if latest is state else replace(other, is_confirmed=True)
            if step >= step_before:
                break
            # It now fails earlier, so the first run had skipped the turn at which the failure
            # begins.
            latest = other
        if not suspicion.sees_other_turns:
            # The error changed only because the batch did, so the failure is the program's own.
            return None
        return self._pass_over(state, Doubt(cause, "it changes with the turns that are left out"))

    def _pass_over(self, state: Settled, doubt: Doubt) -> Settled:
        """Records the doubt, and reruns ignoring the failing statement's error, to get past it."""
        site, excused = doubt.failure.site, state.options.get("excused", [])
        assert isinstance(excused, list)
        if site and doubt.failure.incident.exception and len(state.doubts) < _MOST_DOUBTS - 1:
            other = self._rerun(state, {"excused": [*excused, [site.path, site.line]]})
            if other and not _recurs(doubt.failure, other.attempt):
                return replace(other, doubts=(*state.doubts, doubt))
        attempt = without_failures(state.attempt)
        return replace(state, attempt=attempt, doubts=(*state.doubts, doubt), is_unfinished=True)

    def _with_doubt(self, state: Settled, doubt: Doubt) -> Settled:
        state = replace(state, doubts=(*state.doubts, doubt))
        cause = state.attempt.run.cause
        if cause is None or len(state.doubts) <= _MOST_DOUBTS:
            return state
        last = Doubt(cause, "several failures before it came from the shortening")
        attempt = without_failures(state.attempt)
        return replace(state, attempt=attempt, doubts=(*state.doubts, last), is_unfinished=True)

    def _can_afford(self, seconds: float) -> bool:
        spare = self._runner.seconds_left * _AFFORDABLE_SHARE - self._first_seconds
        return seconds <= min(_AFFORDABLE_SECONDS, spare)

    def _rerun(self, state: Settled, change: Options) -> Settled | None:
        """Runs again with changed options. Returns None if the run could not finish."""
        if self._runner.should_stop():
            return None
        options = {**state.options, **change}
        plan = replace(self._plan, purpose="Checking that the shortening did not cause a failure")
        limit = 2 * (self._first_seconds + _AFFORDABLE_SECONDS)
        attempt = self._runner.rehearse(plan, options, limit)
        if attempt.ending.was_cut_short or attempt.has_vanished:
            return None
        measured = attempt if options.get("measures", True) else state.measured
        return Settled(attempt, options, measured, state.doubts)


def _parted_though_cut_alike(attempt: Attempt, cause: FailureRecord) -> bool:
    """Whether the ranks parted although shortened alike, so the program is at fault."""
    parting = cause.observation.parting if cause.observation else None
    ranks = [
        Course.of_process(p)
        for p in attempt.run.processes
        if p.rank is not None and p.replay.course
    ]
    if parting is None or len(ranks) < len(parting.arrivals):
        return False
    skips = {(loop.site, loop.skipped, loop.was_left) for r in ranks for loop in r.loops}
    ends = {
        ((e.header, e.execution), e.turn) for a in parting.arrivals for e in a.ended if e.header
    }
    return all(len({entry[0] for entry in found}) == len(found) for found in (skips, ends))


def _real_failure(state: Settled) -> tuple[str, int]:
    run = state.attempt.run
    assert run.cause
    error = _INCIDENTAL.sub("", run.cause.incident.headline)
    return error, Course.of(run).real_step(run.cause.step)


def _recurs(failure: FailureRecord, attempt: Attempt) -> bool:
    return any(sameness.is_same_failure(failure.incident, f.incident) for f in attempt.run.failures)
