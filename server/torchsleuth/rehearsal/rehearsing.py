"""Answers a request to rehearse a command."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import TypeVar

from torchsleuth.findings import InputError
from torchsleuth.rehearsal.answers import answers_of
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.rehearsal.result import Rehearsal
from torchsleuth.replay.attempts import Attempt, Plan, Runner, target_of
from torchsleuth.replay.edits import encoded
from torchsleuth.replay.judging import outcomes, sameness
from torchsleuth.replay.judging.outcomes import Verdict
from torchsleuth.replay.request import ReplayRequest
from torchsleuth.replay.summarizing import build_result
from torchsleuth.replay.trial_runner import TrialRunner
from torchsleuth.replay.trials import Trials, trial_seconds

BUDGET = 600.0

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Means:
    """How edits can be tested: `trials` against a crash, and `again` by rehearsing them.

    `again` takes whole new texts by path, and gives None once the time is up.
    """

    trials: Trials | None = None
    again: Callable[[Mapping[str, str]], Rehearsal | None] = lambda texts: None


def run_rehearsal(
    request: ReplayRequest,
    explain: Callable[[Rehearsal, Means], _Result],
    gpu_memory: int | None = None,
    progress: Callable[[str], None] = lambda message: None,
    cancelled: Callable[[], bool] = lambda: False,
) -> _Result:
    """Gives what `explain` makes of it, and leaves no process behind."""
    request = replace(request, rehearsal={"gpu_memory": gpu_memory})
    with ExitStack() as stack:
        runner = stack.enter_context(closing(Runner(request, progress, cancelled)))
        files = encoded(request.replacements, request.root)
        attempt = runner.attempt(Plan("Rehearsing", "end", files=files, shown=False))
        trier = stack.enter_context(closing(TrialRunner(request, runner)))
        if attempt.run.cause and trial_seconds():
            trier.warm_up()
        shown = _inspected(runner, attempt)

        def again(texts: Mapping[str, str]) -> Rehearsal | None:
            if runner.should_stop() or not trial_seconds():
                return None
            try:
                edited = {**files, **encoded(texts, request.root)}
                tried = runner.attempt(Plan("Rehearsing a fix", "end", files=edited, shown=False))
            except InputError:
                return None
            return _summed_up(request, runner, tried, tried, gpu_memory)

        has_trials = shown.run.cause and trial_seconds()
        trials = Trials(request, trier, shown, progress) if has_trials else None
        rehearsal = _summed_up(request, runner, attempt, shown, gpu_memory)
        return explain(rehearsal, Means(trials, again))


def _inspected(runner: Runner, attempt: Attempt) -> Attempt:
    cause = attempt.run.cause
    if cause is None or runner.should_stop():
        return attempt
    plan = replace(attempt.plan, purpose="Inspecting the failing step", until="step", shown=True)
    closer = runner.attempt(replace(plan, target=target_of(cause, attempt.run)))
    seen = closer.run.cause
    return closer if seen and sameness.is_same_failure(cause.incident, seen.incident) else attempt


def _summed_up(
    request: ReplayRequest, runner: Runner, measured: Attempt, shown: Attempt, card: int | None
) -> Rehearsal:
    run = build_result(request, runner, _verdict(shown), shown, None)
    faults = {k: v for p in measured.run.processes for k, v in p.replay.get("faults", {}).items()}
    rehearsal = Rehearsal(run, Readings.of(measured.run), (), card, faults)
    return replace(rehearsal, answers=answers_of(rehearsal))


def _verdict(attempt: Attempt) -> Verdict:
    cause, code = attempt.run.cause, attempt.ending.exit_code
    if cause:
        return Verdict("failed", f"The run failed {outcomes.where(cause)}.")
    if code:
        return Verdict("failed", f"The command {outcomes.describe_exit(code)}.")
    if attempt.has_vanished:
        return outcomes.VANISHED
    if attempt.ending.was_cut_short:
        return Verdict("not-reached", "The rehearsal ended before the program did.")
    if not attempt.run.steps:
        return Verdict("not-reached", "The program ended without a backward pass.")
    return Verdict("completed", "The shortened run ended with no failure.")
