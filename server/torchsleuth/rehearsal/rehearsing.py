"""Answers a request to rehearse a command."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import TypeVar

from torchsleuth.findings import InputError
from torchsleuth.probe.rehearsing.terms import OPENING
from torchsleuth.rehearsal.answers import answers_of
from torchsleuth.rehearsal.confirming import Confirming, Options, Settled
from torchsleuth.rehearsal.course import Course
from torchsleuth.rehearsal.endings import verdict_of, without_waiting
from torchsleuth.rehearsal.gpu_code import past_gpu_code
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.rehearsal.result import Rehearsal
from torchsleuth.rehearsal.running import RehearsalRunner
from torchsleuth.rehearsal.trying import RehearsalTrialRunner
from torchsleuth.replay.attempts import Attempt, Plan
from torchsleuth.replay.edits import encoded
from torchsleuth.replay.judging import sameness
from torchsleuth.replay.request import ReplayRequest
from torchsleuth.replay.summarizing import build_result
from torchsleuth.replay.targets import target_of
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
    """Rehearses the command, and returns the result of `explain`. Leaves no process behind."""
    request = replace(request, rehearsal={"gpu_memory": gpu_memory, "budget": request.budget})
    with ExitStack() as stack:
        runner = stack.enter_context(closing(RehearsalRunner(request, progress, cancelled)))
        files = encoded(request.replacements, request.root)
        try:
            plan = Plan("Rehearsing", "end", files=files, shown=False)
            confirming = Confirming(runner, request.root, plan)
            settled = past_gpu_code(
                confirming.settle({}),
                confirming,
                runner,
                lambda failed: _inspected(runner, failed.attempt, _repeating(failed)),
                # The CPU's code path uses different memory, so it says nothing about a card.
                may_move=gpu_memory is None,
            )
        except InputError as error:
            error.args = (_reworded(str(error)),)
            raise
        request = replace(request, device="cpu") if runner.is_on_cpu else request
        settled = replace(settled, attempt=without_waiting(settled.attempt))
        shown, trials = settled.attempt, None
        if shown.run.cause:
            options = _repeating(settled)
            varied = replace(request, rehearsal={**(request.rehearsal or {}), **options})
            trier = stack.enter_context(closing(RehearsalTrialRunner(varied, runner, settled)))
            if trial_seconds():
                trier.warm_up()
            shown = _inspected(runner, shown, options)
            trials = Trials(varied, trier, shown, progress) if trial_seconds() else None

        def again(texts: Mapping[str, str]) -> Rehearsal | None:
            if runner.should_stop() or not trial_seconds():
                return None
            try:
                edited = {**files, **encoded(texts, request.root)}
                plan = Plan("Rehearsing a fix", "end", files=edited, shown=False)
                tried = Confirming(runner, request.root, plan, settled.doubts).settle({})
            except InputError:
                return None
            tried = replace(tried, attempt=without_waiting(tried.attempt))
            return _summed_up(request, runner, tried, tried.attempt, gpu_memory)

        rehearsal = _summed_up(request, runner, settled, shown, gpu_memory)
        return explain(rehearsal, Means(trials, again))


def _repeating(settled: Settled) -> Options:
    """Returns options that make later runs take the same turns as this one.

    Gauges may have lengthened the opening, and later runs have no gauges.
    """
    run = settled.attempt.run
    course = Course.of(run)
    opening = course.opening or max(run.steps + 1, OPENING)
    return {**settled.options, "opening": opening, "drains": course.has_drained}


def _inspected(runner: RehearsalRunner, attempt: Attempt, options: Options) -> Attempt:
    cause = attempt.run.cause
    if cause is None or cause.was_inspected or runner.should_stop():
        return attempt
    plan = replace(attempt.plan, purpose="Inspecting the failing step", until="step", shown=True)
    closer = runner.rehearse(replace(plan, target=target_of(cause, attempt.run)), options)
    seen = closer.run.cause
    return closer if seen and sameness.is_same_failure(cause.incident, seen.incident) else attempt


def _summed_up(
    request: ReplayRequest,
    runner: RehearsalRunner,
    settled: Settled,
    shown: Attempt,
    card: int | None,
) -> Rehearsal:
    course, measured = Course.of(shown.run), settled.measured.run
    verdict = verdict_of(shown, settled.doubts[-1:] if settled.is_unfinished else ())
    run = course.in_real_steps(build_result(request, runner, verdict, shown, None))
    faults = {k: v for p in measured.processes for k, v in p.replay.faults.items()}
    rehearsal = Rehearsal(
        replace(run, summary=_reworded(run.summary)),
        Readings.of(measured),
        (),
        card,
        faults,
        course=course,
        doubts=settled.doubts,
        is_unfinished=settled.is_unfinished,
    )
    return replace(rehearsal, answers=answers_of(rehearsal))


def _reworded(message: str) -> str:
    """Changes "replay" to "rehearsal" in messages from the code that the two share."""
    message = message.replace("cannot be replayed", "cannot be rehearsed")
    return re.sub(r"\b([Tt]he|[Aa]) replay\b(?! buffer)", r"\1 rehearsal", message)
