"""Finds the harm done to training by an edit that silences the failure."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from torchsleuth.findings.phrases import counted
from torchsleuth.replay.attempts import Attempt
from torchsleuth.replay.edits import Edits
from torchsleuth.replay.measurements import LoopPasses, ReplayFacts
from torchsleuth.replay.rungs import Rung
from torchsleuth.replay.targets import Target

_FEW_STEPS = 8
# Too many backward passes for a warm-up, a scaler or accumulation to explain unchanged weights.
_MANY_PASSES = 256
_MOST_SKIPPED = 0.25
# Unlabelled rows may rightly be a large part of a data set.
_MOST_FILTERED = 0.5
_WORTH_SAYING = 0.05
# Bypassing DDP is ruinous only if the failure was about DDP. Otherwise the program may have
# averaged its gradients by hand all along.
_ABOUT_WRAPPER = re.compile(r"DataParallel|DDP|finished reduction|variable ready only once")


@dataclass(frozen=True)
class Harm:
    sentence: str
    is_ruinous: bool = True


def harm_to_learning(rung: Rung, edits: Edits, attempt: Attempt) -> Iterator[Harm]:
    now, before = attempt.facts.learning, rung.target.learning
    passes, has_moved = now.backward_passes, now.has_moved
    # An attempt that starts over is not comparable with the failing steps: the first steps may warm
    # up, or hold a single class.
    is_comparable = not attempt.plan.is_cleared
    if now.spoiled:
        yield Harm(f"{now.spoiled} becomes NaN or infinite, although the loss does not show it.")
    if attempt.facts.bad_losses_skipped >= _FEW_STEPS:
        yield Harm("The loss never becomes finite again; a guard only skips those steps.")
    is_meant_to_learn = now.has_optimizer or before.has_moved or edits.updates_by_hand
    if passes == 0 and _ran_backward(rung, edits):
        yield Harm("No backward pass runs now.")
    elif passes and is_meant_to_learn:
        is_long = not attempt.facts.stopped or passes >= _MANY_PASSES
        is_stuck = has_moved is False and (is_long or (before.has_moved and is_comparable))
        has_gradients = now.has_gradients
        was_cut = "does not require grad" in rung.incident.message
        if has_gradients is False or (has_gradients is None and (is_stuck or was_cut)):
            yield Harm("The backward pass runs, but no weight gets a gradient.")
        elif is_stuck:
            yield Harm(f"No weight changes in {counted(passes, 'step')}.")
    if now.bypasses_wrapper and not before.bypasses_wrapper:
        yield Harm(
            "The model now learns without a call of its `DistributedDataParallel`, so the ranks' "
            "gradients are not averaged.",
            is_ruinous=bool(_ABOUT_WRAPPER.search(rung.incident.message)),
        )
    if now.distinct_targets == 1 and rung.target.had_varied_targets and is_comparable:
        yield Harm("Every target now has the same value, so there is nothing left to learn.")


def _ran_backward(rung: Rung, edits: Edits) -> bool:
    is_at_backward = any(".backward(" in frame.source for frame in rung.incident.frames)
    had_run = rung.target.learning.backward_passes
    return bool(is_at_backward or had_run or edits.removes_call("backward"))


def harm_to_data(rung: Rung, attempt: Attempt) -> Iterator[Harm]:
    failed_in = [site for site, _, _ in rung.target.position]
    for site, now in attempt.facts.passes.items():
        if now.left and (now.trains or site in failed_in):
            yield _left_early(now)
        if not now.trains:
            continue
        if (share := now.skipped / max(1, now.taken)) > _WORTH_SAYING:
            yield Harm(f"A guard skips {share:.0%} of the batches.", share > _MOST_SKIPPED)
        before = rung.target.passes_of(site)
        is_data = site == rung.target.data_loop or site == _innermost(rung)
        if is_data and (share := _share_filtered(now, before, batch_growth(rung, attempt, site))):
            yield Harm(f"The edit drops {share:.0%} of the data.", share > _MOST_FILTERED)


def _innermost(rung: Rung) -> str | None:
    """Returns the failure's innermost loop, if it is nested.

    A nested loop may slice batches by hand, while an outermost one may only count steps or epochs.
    """
    position = rung.target.position
    return position[-1][0] if len(position) > 1 else None


def _left_early(now: LoopPasses) -> Harm:
    if not now.length:
        return Harm("The edit leaves the loop early, and skips whatever data is left.")
    share = now.abandoned / max(1, now.abandoned + now.taken)
    sentence = f"The edit leaves the loop early, and skips {share:.0%} of its batches."
    return Harm(sentence, share > _MOST_SKIPPED)


def batch_growth(rung: Rung, attempt: Attempt, site: str) -> float | None:
    """Returns how many times larger the batches are after the edit, at least 1.

    Rows are counted in the loop's items, or else in the tensors of the statement that failed.
    """

    def rows(facts: Target | ReplayFacts) -> tuple[int, int]:
        return facts.passes_of(site).rows, facts.watched_rows

    pairs = zip(rows(rung.target), rows(attempt.facts), strict=True)
    return next((max(1, now / before) for before, now in pairs if before and now), None)


def _share_filtered(now: LoopPasses, before: LoopPasses, growth: float | None) -> float:
    """Returns the share of data lost. Fewer batches lose none if they have grown to match."""
    if not (now.length and before.length and growth):
        return 0.0
    kept = now.length / before.length * growth
    return 1 - kept if kept < 1 - _WORTH_SAYING else 0.0
