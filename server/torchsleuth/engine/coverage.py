"""Says how much of the real run a quiet verdict has seen."""

from __future__ import annotations

from collections.abc import Sequence

from torchsleuth.findings.phrases import counted
from torchsleuth.replay.attempts import Attempt

_WENT_BY = "went by with a finite loss and nothing swallowed"


def extent_of(attempts: Sequence[Attempt]) -> str:
    """The last attempt began at step 0; one before it may have resumed from a snapshot."""
    last = attempts[-1]
    if not last.facts.get("stopped"):
        return f"the whole run {_WENT_BY}"
    sweeps = [sweep for attempt in attempts if (sweep := attempt.facts.get("sweep"))]
    steps = counted(sum(attempt.steps_executed for attempt in attempts), "step")
    skipped = sum(sweep["skipped"] for sweep in sweeps)
    how = f"{steps} {_WENT_BY}"
    if skipped:
        how += f", and {skipped:,} more held no new value, shape or type"
    if last.facts.get("whole_pass") or any(sweep["is_finished"] for sweep in sweeps[-1:]):
        return f"all of the data was covered, but not the whole run: {how}"
    length = max((sweep["length"] for sweep in sweeps), default=0)
    if not length:
        return f"an unknown share of the data was covered, as it has no length: {how}"
    covered = end = 0
    for first, turns in sorted((sweep["first_turn"], sweep["turns"]) for sweep in sweeps):
        covered, end = covered + max(0, turns - max(first, end)), max(end, turns)
    percent = min(100, 100 * covered // length)
    return f"{f'{percent}%' if percent else 'under 1%'} of the data was covered: {how}"
