"""The ladder of replay methods: resume and seek, resume and drain, start from the seeds."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from torchsleuth.replay.attempts import Attempt, Plan, Runner
from torchsleuth.replay.documents import Json
from torchsleuth.replay.edits import Edits, Files
from torchsleuth.replay.judging import outcomes, sameness
from torchsleuth.replay.judging.outcomes import Verdict
from torchsleuth.replay.judging.verification import Verification
from torchsleuth.replay.measurements import ReplayFacts
from torchsleuth.replay.observations import Observation
from torchsleuth.replay.recordings import Recording
from torchsleuth.replay.records import FailureRecord
from torchsleuth.replay.request import Device
from torchsleuth.replay.result import Method
from torchsleuth.replay.rungs import Rung, snapshots_before
from torchsleuth.replay.targets import Target, target_of

# Where a value came from is followed over this many steps before the failing one.
_RUN_UP = 2
_METHODS: tuple[Method, ...] = ("snapshot", "drain", "start")


class Ladder:
    """Replays one recorded failure on one device. `notes` say why a faster method failed."""

    def __init__(
        self,
        runner: Runner,
        recording: Recording,
        cause: FailureRecord,
        device: Device,
        snapshots: Mapping[str, Json] | None = None,
    ) -> None:
        self._runner, self._recording, self._cause = runner, recording, cause
        self._device = device
        latest = snapshots_before(recording, cause.step - _RUN_UP)
        self.snapshots = dict(latest if snapshots is None else snapshots)
        self.notes: list[str] = []

    def reproduce(self, edits: Edits, known: Rung | None) -> tuple[Attempt, Rung | None]:
        """Tries ever slower methods on the recorded source, starting from the `known` rung."""
        incident = known.incident if known else self._cause.incident
        is_hidden = outcomes.why_device_hides(incident, self._device)
        plan = Plan(
            "Checking the recorded source" if edits else "Replaying",
            "step" if is_hidden else "verdict",
            target=replace(known.target, input=None) if known else self.target,
            watched=edits.watched_before(incident),
            files=edits.recorded,
            shown=not edits,
        )
        methods = _METHODS[_METHODS.index(known.method) if known else 0 : -1]
        reason = None
        for method in methods if self.snapshots else ():
            resumed = replace(plan, until="step", method=method, resume=self.snapshots)
            attempt = self._runner.attempt(resumed)
            rung, reason = self._rung_of(attempt), attempt.resume_problem
            is_quiet = not attempt.run.failures and not reason
            if rung or attempt.ending.was_cut_short or (is_hidden and is_quiet):
                return attempt, rung
            reason = reason or "resuming did not bring the failure back"
            if not attempt.facts.has_loaders:
                # Without a DataLoader, draining would only repeat this attempt.
                break
        attempt = self._start_again(plan, reason)
        return attempt, self._rung_of(attempt)

    def verify(
        self,
        edits: Edits,
        rung: Rung,
        files: Files,
        budget: float,
        patience: float = math.inf,
    ) -> tuple[Attempt, Verdict]:
        """Runs the edited source, beginning on a rung that has reproduced the failure."""
        verification = Verification(
            self._runner, self._recording, self._cause, rung, edits, budget, patience
        )
        return verification.judge(self.snapshots, files)

    @property
    def target(self) -> Target:
        return target_of(self._cause, self._recording.run)

    @property
    def unproven_rung(self) -> Rung:
        """The rung to use when the run's inputs are gone, so the failure cannot be reproduced."""
        return Rung("start", {}, self._cause.incident, self.target)

    def _start_again(self, plan: Plan, reason: str | None) -> Attempt:
        if reason:
            self.notes.append(f"Started again from step 0, because {reason}.")
        return self._runner.attempt(replace(plan, method="start", resume={}))

    def is_recorded_failure(self, failure: FailureRecord, edits: Edits | None = None) -> bool:
        recorded, across = self._cause.incident, self._device != self._recording.device
        is_reworded = across and failure.step == self._cause.step
        is_same = sameness.is_same_failure(recorded, failure.incident, edits, is_reworded)
        return is_same or sameness.may_lie_behind(recorded, failure.incident)

    def _rung_of(self, attempt: Attempt) -> Rung | None:
        failure = next(filter(self.is_recorded_failure, attempt.run.failures), None)
        if failure is None or attempt.resume_problem:
            return None
        cause, facts = self._cause, attempt.facts
        # A trial inspects nothing, so fall back on the recorded observation.
        failure = replace(failure, raw_observation=failure.raw_observation or cause.raw_observation)
        is_watched = failure.site == cause.site or failure.step == cause.step
        target = target_of(failure, attempt.run)
        ran, chances = facts.watched_share
        is_comparable = self._device == self._recording.device == "cpu"
        target = replace(
            target,
            input=facts.input if is_watched else None,
            data_loop=self.target.data_loop or target.data_loop,
            always_ran=ran >= chances,
            watched_runs=ran,
            resumed_at=facts.resumed_at,
            learning=facts.learning,
            passes=facts.passes,
            watched_rows=facts.watched_rows,
            is_about_data=_is_about_data(failure),
            had_varied_targets=_had_varied_targets(failure, facts),
            is_erratic=is_comparable and failure.step != cause.step,
        )
        changes = {
            p.name: p.replay.changes for p in attempt.run.processes if p.replay.changes is not None
        }
        return Rung(attempt.method, changes, failure.incident, target)


def _is_about_data(failure: FailureRecord) -> bool:
    """Whether a batch could have caused the failure, unlike a schedule that runs out."""
    seen = failure.observation or Observation()
    return bool(seen.tensors or seen.batch or seen.non_finite)


def _had_varied_targets(failure: FailureRecord, facts: ReplayFacts) -> bool:
    """Whether the targets varied before the failure, or else in the call that failed."""
    if distinct := facts.learning.distinct_targets:
        return distinct > 1
    target = (failure.observation or Observation()).operand("target", "index")
    return target is not None and target.minimum != target.maximum


def inspected(runner: Runner, attempt: Attempt) -> Attempt:
    """Runs again to inspect the failing step, if the first attempt did not inspect it."""
    cause = attempt.run.cause
    if cause is None or cause.was_inspected or not cause.step:
        return attempt
    again = replace(
        attempt.plan,
        purpose="Inspecting the failing step",
        until="step",
        target=target_of(cause, attempt.run),
        watched=None,
        records=False,
        shown=True,
    )
    recording = runner.recording if attempt.plan.records else None
    resume = snapshots_before(recording, cause.step - _RUN_UP) if recording else None
    for plan in [replace(again, method="snapshot", resume=resume), again] if resume else [again]:
        if runner.should_stop():
            break
        closer = runner.attempt(plan)
        seen = closer.run.cause
        if seen and sameness.is_same_failure(cause.incident, seen.incident):
            return closer
    return attempt
