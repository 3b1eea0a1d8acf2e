"""Tries edits against the failure that a replay has just shown, within a budget."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from torchsleuth.findings import InputError, Outcome, Setback
from torchsleuth.replay import rungs
from torchsleuth.replay.attempts import Attempt, Plan
from torchsleuth.replay.edits import Edits, Files, encoded, stamp
from torchsleuth.replay.judging import outcomes
from torchsleuth.replay.judging.ladder import Ladder
from torchsleuth.replay.notebooks.scripts import edited_script
from torchsleuth.replay.recordings import Recording, read_recording
from torchsleuth.replay.request import ReplayRequest, device_named
from torchsleuth.replay.rungs import Rung
from torchsleuth.replay.trial_runner import TrialRunner

BUDGET_VARIABLE = "TORCHSLEUTH_TRIAL_SECONDS"
_SECONDS = 12.0
# For a slow program, the budget grows in proportion to its reproduction time beyond this.
_SECONDS_PER_REPRODUCTION = 4.0
_PATIENCE_SHARE = 1 / 6
# An edit may take this many times as long as the unedited source, and then a little more.
_SLOWDOWN, _LEEWAY_SECONDS = 3, 2.0

_Try = Callable[[Edits, Files, Rung], Outcome]
_BEHIND = Setback("later", is_behind=True)


def trial_seconds() -> float:
    with suppress(KeyError, ValueError):
        return max(0.0, float(os.environ[BUDGET_VARIABLE]))
    return _SECONDS


class Trials:
    """Tries edits against the failure that a replay has just shown.

    `texts` map paths from the root to whole new texts, which are laid over the source that ran.
    An edit that could not be tried is `not-reached`. Screens and verdicts have a budget each.
    """

    def __init__(
        self,
        request: ReplayRequest,
        runner: TrialRunner,
        shown: Attempt,
        report: Callable[[str], None],
    ) -> None:
        assert shown.run.cause and shown.run.main
        self._root, self._runner, self._shown = request.root.resolve(), runner, shown
        self._cause, self._report = shown.run.cause, report
        self._device = device_named(shown.run.main.device) or "cpu"
        self._is_possible = runner.follow(shown)
        self._scripts = request.scripts
        # Notebooks are not watched for changes: editors save them often, and a trial runs the
        # script.
        read = shown.run.files.keys() - request.scripts.keys()
        self._stamps = {path: stamp(self._root / path) for path in read}
        self._reproduction = request.budget - runner.seconds_left
        self._budget = trial_seconds() * max(1, self._reproduction / _SECONDS_PER_REPRODUCTION)
        self._spent = {"screen": 0.0, "judge": 0.0}
        # The seconds that the unedited source takes in a trial.
        self._control = 0.0
        self._control_runs = 0
        self._setback: Setback | None = None

    def screen(self, texts: Mapping[str, str]) -> Outcome:
        """Runs the edit to a couple of steps past the failing one."""
        self._setback = None
        return self._try("screen", self._screen, texts) if self.may_screen() else "not-reached"

    def setback(self) -> Setback | None:
        """How the latest screen or verdict failed, if it did."""
        return self._setback

    def judge(self, texts: Mapping[str, str]) -> Outcome:
        """The verdict that a replay gives on the edit, with less patience."""
        self._setback = None
        return self._try("judge", self._judge, texts) if self.may_judge() else "not-reached"

    def may_screen(self) -> bool:
        return self._has_time("screen")

    def may_judge(self) -> bool:
        return self._has_time("judge")

    def report(self, message: str) -> None:
        self._report(message)

    def _has_time(self, kind: str) -> bool:
        is_in_time = self._runner.seconds_left > self._control and self._spent[kind] < self._budget
        return self._is_possible and is_in_time

    def _try(self, kind: str, how: _Try, texts: Mapping[str, str]) -> Outcome:
        outcome: Outcome = "not-reached"
        for path in texts.keys() & self._scripts.keys():
            text, script = self._scripts[path]
            texts = {**texts, path: edited_script(script, text, texts[path])}
        try:
            files = {**self._shown.plan.files, **encoded(texts, self._root)}
        except InputError:
            return outcome
        try:
            if rung := self._rung:
                started = time.monotonic()
                outcome = how(Edits(self._baseline, self._root, files), files, rung)
                self._spent[kind] += time.monotonic() - started
            # Once the user has saved a change, every trial would run with it.
            is_unchanged = all(stamp(self._root / p) == old for p, old in self._stamps.items())
            self._is_possible = rung is not None and is_unchanged
        except InputError:
            # An error such as a full disk ends the trials, but must not lose the failure already
            # shown.
            self._is_possible = False
        return outcome if self._is_possible and outcome != "not-reproduced" else "not-reached"

    @cached_property
    def _baseline(self) -> Recording:
        """A recording of the source that ran."""
        recording, files = self._runner.recording, self._shown.plan.files
        if recording and recording.run.cause and not Edits(recording, self._root, files):
            return replace(recording, started=self._cause.time - _seconds_to_fail(recording))
        shown = read_recording(self._shown.folder, self._root)
        if recording and self._shown.method != "start":
            return replace(shown, started=self._cause.time - _seconds_to_fail(recording))
        return shown

    @cached_property
    def _ladder(self) -> Ladder:
        plan = self._shown.plan
        # A run that recorded has its own snapshots. Otherwise resume as the shown run did, which
        # means from step 0 if it had to start there.
        snapshots = None if plan.records else plan.resume
        return Ladder(self._runner, self._baseline, self._cause, self._device, snapshots)

    @cached_property
    def _rung(self) -> Rung | None:
        """The rung on which the unedited source fails in a trial. Without one, no trial counts."""
        self._runner.allow(self._reproduction * _SLOWDOWN + _SECONDS)
        self._runner.load_libraries()
        rung = self._run_control()
        if rung is None and self._runner.is_warm and self._runner.seconds_left > 0:
            self._runner.cool_down()
            rung = self._run_control()
        if rung:
            self._remember(rung)
        return rung

    def _remember(self, rung: Rung) -> None:
        """Stores the rung, so that a new recording need not be reproduced before a verdict."""
        recording = self._runner.recording
        if not (recording and recording.run.cause and recording.folder == self._baseline.folder):
            return
        is_quickest = self._shown.plan.records or rung.method == "snapshot"
        is_recorded = self._ladder.is_recorded_failure(recording.run.cause)
        if is_quickest and is_recorded and not rungs.recall(recording, self._device):
            rungs.remember(recording, self._device, rung)

    def _run_control(self) -> Rung | None:
        self._runner.allow(self._reproduction * _SLOWDOWN + _LEEWAY_SECONDS)
        shown, started = self._shown, time.monotonic()
        edits = Edits(self._baseline, self._root, shown.plan.files)
        if edits.before:
            # The user saved an edit while the replay ran.
            return None
        first = Rung(shown.method, {}, self._cause.incident, self._ladder.target)
        control, rung = self._ladder.reproduce(edits, None if shown.plan.records else first)
        self._control_runs = _runs_of_failing_statement(control)
        self._control = time.monotonic() - started
        self._spent["screen"] += self._control
        return rung

    @property
    def _limit(self) -> float:
        """A screen's time limit. It has a floor, as a run that fails at once times no steps."""
        return max(self._control * _SLOWDOWN, self._reproduction / 2) + _LEEWAY_SECONDS

    def _screen(self, edits: Edits, files: Files, rung: Rung) -> Outcome:
        watched = edits.watched_now(rung.incident)
        plan = Plan("Trying an edit", "step", target=rung.target, watched=watched, files=files)
        limit, resume = self._limit, rung.resuming(self._ladder.snapshots)
        if resume:
            resumed = replace(plan, method=rung.method, resume=resume)
            attempt, outcome = self._glance(resumed, edits, rung, limit)
            failure = attempt.run.cause
            # The old code's state can bring a failure back although the edit is good.
            if not (attempt.resume_problem or (failure and outcomes.depends_on_training(failure))):
                return outcome
            if _seconds_to_fail(self._baseline) > self._budget - self._spent["screen"]:
                return "not-reached"
            limit += _seconds_to_fail(self._baseline) * _SLOWDOWN
        return self._glance(plan, edits, rung, limit)[1]

    def _glance(
        self, plan: Plan, edits: Edits, rung: Rung, limit: float
    ) -> tuple[Attempt, Outcome]:
        self._runner.allow(limit)
        attempt = self._runner.attempt(plan)
        tolerated = [f.incident for f in self._shown.run.failures if f.time < self._cause.time]
        verdict = outcomes.judge_edit(rung, edits, attempt, tolerated)
        self._setback = self._compare(attempt, verdict)
        return attempt, verdict.outcome

    def _compare(self, attempt: Attempt, verdict: outcomes.Verdict) -> Setback | None:
        """Says whether the edit fails earlier or later, by counting the failing statement's runs.

        The count tells apart layers that share their code.
        """
        failure, runs = attempt.run.cause, _runs_of_failing_statement(attempt)
        if verdict.edit_worked:
            return _BEHIND
        if failure is None or not self._control_runs:
            return None
        if runs < self._control_runs:
            return Setback("earlier")
        is_there = attempt.signalled("raised")
        if runs > self._control_runs or (verdict.outcome != "reproduced" and not is_there):
            return Setback("later")
        return Setback("then", self._cause.incident.headline, failure.incident.headline)

    def _judge(self, edits: Edits, files: Files, rung: Rung) -> Outcome:
        patience = trial_seconds() * _PATIENCE_SHARE
        left = max(self._budget - self._spent["judge"], 2 * self._limit + patience)
        seconds = min(left, self._runner.seconds_left)
        self._runner.allow(seconds)
        _, verdict = self._ladder.verify(edits, rung, files, seconds, patience)
        self._setback = _BEHIND if verdict.edit_worked else None
        return verdict.outcome


def _runs_of_failing_statement(attempt: Attempt) -> int:
    return attempt.facts.watched_share[0]


def _seconds_to_fail(recording: Recording) -> float:
    cause = recording.run.cause
    return cause.time - recording.started if cause else math.inf
