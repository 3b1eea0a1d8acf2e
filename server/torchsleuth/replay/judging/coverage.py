"""Says how much of the real run was covered by a replay that found no failure."""

from __future__ import annotations

from collections.abc import Sequence

from torchsleuth.findings.phrases import counted
from torchsleuth.replay.attempts import Attempt

_WENT_BY = "went by with no error and a finite loss"


def extent_of(attempts: Sequence[Attempt]) -> str:
    """Describes the coverage. The last attempt began at step 0; others may have resumed."""
    last = attempts[-1]
    if not last.facts.stopped:
        return f"The whole run {_WENT_BY}"
    sweeps = [sweep for attempt in attempts if (sweep := attempt.facts.sweep)]
    how = f"{counted(last.steps_executed, 'step')} from the start {_WENT_BY}"
    if sweeps and sweeps[-1].skipped:
        how += f", and {sweeps[-1].skipped:,} more held no new value, shape or type"
    if last.facts.whole_pass or any(sweep.is_finished for sweep in sweeps[-1:]):
        return f"One pass over the training data was covered, {_share_of_run(last)}: {how}"
    length = max((sweep.length for sweep in sweeps), default=0)
    if not length:
        return f"An unknown share of the data was covered, as it has no length: {how}"
    covered = end = 0
    for first, turns in sorted((sweep.first_turn, sweep.turns) for sweep in sweeps):
        covered, end = covered + max(0, turns - max(first, end)), max(end, turns)
    percent = min(100, 100 * covered // length)
    return f"{f'{percent}%' if percent else 'Under 1%'} of the data was covered: {how}"


def _share_of_run(attempt: Attempt) -> str:
    """Says how far the outermost loop got, as each turn may bring other data, such as a shard."""
    for loop in attempt.facts.passes.values():
        if loop.is_outermost and loop.trains and loop.turns < loop.length:
            return f"up to turn {loop.turns:,} of the outer loop's {loop.length:,}"
    return "but not the whole run"
