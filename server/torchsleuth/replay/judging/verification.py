"""Judges an edit: first quickly from a snapshot, then from step 0 as the real run would go."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from dataclasses import replace

from torchsleuth.replay.attempts import FIRST_ANSWER, Attempt, Plan, Runner
from torchsleuth.replay.documents import Json
from torchsleuth.replay.edits import Edits, Files
from torchsleuth.replay.judging import outcomes, sameness
from torchsleuth.replay.judging.coverage import extent_of
from torchsleuth.replay.judging.outcomes import Verdict
from torchsleuth.replay.recordings import Recording
from torchsleuth.replay.records import FailureRecord, RunRecord
from torchsleuth.replay.rungs import Rung
from torchsleuth.replay.targets import Target

_PATIENCE_SECONDS = 60.0
# The share of the patience spent on the steps after the failing one, when a run from step 0 cannot
# reach it in time.
_ONWARD_SHARE = 0.25
# The share of the budget after which the replay wraps up with what it has.
_BUDGET_SHARE = 0.8
_FAILURES = ("reproduced", "next-failure")

Judged = tuple[Attempt, Verdict]


def _patience() -> float:
    with suppress(KeyError, ValueError):
        return max(0.0, float(os.environ["TORCHSLEUTH_VERDICT_SECONDS"]))
    return _PATIENCE_SECONDS


class Verification:
    """Judges `edits` on a `rung` that has reproduced `cause`.

    `budget` is the seconds that remain. `patience` can shorten the usual time that a run goes on
    for without failing.
    """

    def __init__(
        self,
        runner: Runner,
        recording: Recording,
        cause: FailureRecord,
        rung: Rung,
        edits: Edits,
        budget: float,
        patience: float,
    ) -> None:
        self._runner, self._recording, self._rung, self._edits = runner, recording, rung, edits
        self._tolerated = [f.incident for f in recording.run.failures if f.time < cause.time]
        self._seconds_to_fail = cause.time - recording.started
        self._deadline = time.time() + _BUDGET_SHARE * budget
        self._patience = min(patience, _patience())

    def judge(self, snapshots: dict[str, Json], files: Files) -> Judged:
        rung = self._rung
        watched = self._edits.watched_now(rung.incident)
        plan = Plan("Testing the edit", "verdict", watched=watched, files=files)
        resume = rung.resuming(snapshots)
        if not resume:
            return self._from_start(plan)
        is_far = self._seconds_to_fail > self._patience * (1 - _ONWARD_SHARE)
        resumed = replace(
            plan,
            method=rung.method,
            resume=resume,
            target=self._target(self._patience * _ONWARD_SHARE * is_far),
            rewinds=not self._edits.touches_own_files,
        )
        attempt, verdict = self._try(resumed)
        if attempt.ending.was_cut_short:
            return attempt, verdict
        if attempt.resume_problem:
            return self._from_start(plan, f"because {attempt.resume_problem}")
        if verdict.outcome in _FAILURES:
            return self._confirm(plan, attempt, verdict)
        if verdict.outcome != "passed":
            return self._from_start(
                plan, "because the steps after the snapshot could not settle it"
            )
        onward = replace(plan, purpose=FIRST_ANSWER)
        return self._from_start(onward, cleared_by=attempt if is_far else None)

    def _target(self, patience: float, is_cleared: bool = False) -> Target:
        return replace(
            self._rung.target,
            patience=patience,
            deadline=self._deadline,
            guards=self._edits.guards,
            is_cleared=is_cleared,
        )

    def _try(self, plan: Plan) -> Judged:
        attempt = self._without_effects_of_skimming(self._runner.attempt(plan))
        return attempt, outcomes.judge_edit(self._rung, self._edits, attempt, self._tolerated)

    def _without_effects_of_skimming(self, attempt: Attempt) -> Attempt:
        """Drops new errors after a skimmed pass, as later code may rely on every batch."""
        if not (attempt.facts.sweep and attempt.facts.sweep.has_ended_short):
            return attempt
        if any(sameness.reads_alike(self._rung.incident, f.incident) for f in attempt.run.failures):
            return attempt
        processes = tuple(process.as_if_stopped() for process in attempt.run.processes)
        ending = replace(attempt.ending, exit_code=None)
        return replace(attempt, run=RunRecord(processes), ending=ending)

    def _confirm(self, plan: Plan, attempt: Attempt, verdict: Verdict) -> Judged:
        """Checks that a failure does not come only from the old code's state in the snapshot."""
        failure = attempt.run.cause
        if self._edits.is_cosmetic:
            return attempt, verdict
        if failure and not outcomes.depends_on_training(failure):
            bare = {name: {**entry, "changes": {}} for name, entry in attempt.plan.resume.items()}
            purpose = "It fails; trying without the old code's state"
            again, _ = self._try(replace(attempt.plan, purpose=purpose, resume=bare, shown=False))
            seen = again.run.cause
            if seen and sameness.is_same_failure(failure.incident, seen.incident):
                return attempt, verdict
        if self._seconds_to_fail > (self._deadline - time.time()) / _BUDGET_SHARE:
            summary = (
                "It fails from the state that the old code left, which does not test the edit. "
                f"From step 0 that needs a budget of about {self._seconds_to_fail:,.0f} s."
            )
            return attempt, Verdict("not-reached", summary)
        return self._from_start(plan, "because the snapshot holds what the old code did")

    def _from_start(self, plan: Plan, why: str = "", cleared_by: Attempt | None = None) -> Judged:
        """Judges the edit from step 0, with the files that a real rerun would find."""
        patience = self._patience * (1 - _ONWARD_SHARE * bool(cleared_by))
        plan = replace(plan, target=self._target(patience, is_cleared=bool(cleared_by)))
        attempt, verdict = self._try(replace(plan, rewinds=False))
        notes = [f"Started again from step 0, {why}."] if why else []
        is_short = attempt.ending.exit_code == 0 and attempt.run.steps <= self._rung.target.step
        spoiled = attempt.facts.learning.spoiled
        left = self._left_behind(attempt)
        if spoiled and is_short and not attempt.run.steps:
            verdict = Verdict("hidden", f"{spoiled} is NaN before the edit has a chance to run.")
            left = left or self._edits.own_files
        if verdict.outcome in _FAILURES or spoiled:
            if left:
                notes.append(
                    f"The failed run left {', '.join(left[:3])}, which a real rerun finds too. "
                    "If that is stale, delete it."
                )
        elif self._edits.own_files and is_short and verdict.outcome != "passed":
            # It may have picked up from its own checkpoint, and so have had little left to do.
            attempt, verdict = self._try(plan)
            notes.append(
                "With the files that the failed run left, a real rerun has little to do. "
                "The edit was tested without them."
            )
        if verdict.outcome == "passed":
            seen = [cleared_by, attempt] if cleared_by else [attempt]
            verdict = replace(verdict, summary=_passed(seen))
            if cleared_by and attempt.facts.stopped and not attempt.facts.same_input:
                notes.append("The failing step ran from the old code's snapshot.")
        return attempt, replace(verdict, notes=(*notes, *verdict.notes))

    def _left_behind(self, attempt: Attempt) -> list[str]:
        """Returns the files that the recorded run created and this attempt read or failed on."""
        made = self._edits.own_files
        said = " ".join(failure.incident.message for failure in attempt.run.failures)
        read = [p for p in attempt.run.files if any(f"{p}/".startswith(f"{m}/") for m in made)]
        return read or [
            path for path in made if re.search(rf"""['"/]{re.escape(path)}['"/]""", said)
        ]


def _passed(attempts: list[Attempt]) -> str:
    watched, extent = attempts[0].plan.watched, extent_of(attempts)
    if watched and any(attempt.facts.same_input for attempt in attempts):
        return f"{extent}. {watched.path}:{watched.line} ran on the same input that had failed."
    return f"{extent}. The input that had failed did not come up again."
