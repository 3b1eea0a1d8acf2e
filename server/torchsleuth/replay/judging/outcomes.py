"""Decides what a replay's attempt shows about an earlier failure."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from torchsleuth.findings import Outcome
from torchsleuth.findings.phrases import counted
from torchsleuth.logs import Incident
from torchsleuth.replay.attempts import Attempt
from torchsleuth.replay.edits import Edits
from torchsleuth.replay.judging import next_failure
from torchsleuth.replay.judging.harm import Harm, batch_growth, harm_to_data, harm_to_learning
from torchsleuth.replay.judging.sameness import is_compiled, is_late, is_same_failure
from torchsleuth.replay.measurements import ReplayFacts
from torchsleuth.replay.records import FailureRecord
from torchsleuth.replay.rungs import Rung

_PLACEMENT = re.compile(
    r"same device|two devices|different devices|cuda:\d|torch\.cuda\.\w*Tensor|backend CUDA"
    r"|device type cuda|\bon (?:the )?(?:cpu|cuda)\b|CUDA tensor|CPU int64 tensor"
    r"|device type for generator|can be pinned",
    re.IGNORECASE,
)
_NON_FINITE = re.compile(r"\b(?:nans?|inf|infinity|(?:non-?|not )finite)\b", re.IGNORECASE)
# A fix may drop a few bad samples; a run that ends well short of the failing step proves nothing.
_SHORTEST_PASS = 0.9
_FEW_STEPS = 8
_RARELY, _MOSTLY = 0.1, 0.5


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    summary: str
    notes: tuple[str, ...] = ()
    edit_worked: bool = False


VANISHED = Verdict("not-reached", "The training process died without a word, which shows nothing.")


def why_device_hides(incident: Incident, device: str) -> str | None:
    if device != "cuda" and re.search(r"CUDA.*out of memory", incident.message):
        return "Only a real GPU runs out of GPU memory, so this replay cannot show the failure."
    is_own_message = not (is_late(incident) or is_compiled(incident))
    if device == "cpu" and is_own_message and _PLACEMENT.search(incident.message):
        return (
            "On the CPU every tensor is on one device, so this failure cannot show; "
            "replay on simulated-cuda or cuda."
        )
    return None


def depends_on_training(failure: FailureRecord) -> bool:
    """Whether restored weights could bring the failure back although the fix is good."""
    has_origin = bool(failure.observation and failure.observation.non_finite)
    return has_origin or bool(_NON_FINITE.search(failure.incident.message))


def where(failure: FailureRecord) -> str:
    step, rank = failure.shown_step, failure.incident.rank
    place = "outside any training loop" if step is None else f"at step {step:,}"
    if step is not None and not failure.position:
        place = f"after {counted(step, 'step')}"
    return place if rank is None else f"{place} on rank {rank}"


def judge_edit(rung: Rung, edits: Edits, attempt: Attempt, tolerated: list[Incident]) -> Verdict:
    """Judges an attempt with the edit. `tolerated` are errors that the recorded run survived."""
    if attempt.resume_problem:
        return Verdict("not-reached", "The run could not be resumed.")
    failures = attempt.run.failures
    same = next((f for f in failures if is_same_failure(rung.incident, f.incident, edits)), None)
    others = [
        failure
        for failure in failures
        if not any(is_same_failure(old, failure.incident, edits) for old in tolerated)
    ]
    if same:
        return _judge_same(rung, same)
    if others:
        return _judge_other(rung, edits, attempt, others[0])
    if attempt.signalled("raised"):
        return Verdict("hidden", "The operation still fails, but a worker now swallows the error.")
    if attempt.ending.exit_code:
        return Verdict("next-failure", f"The command {describe_exit(attempt.ending.exit_code)}.")
    verdict = VANISHED if attempt.has_vanished else _judge_quiet(rung, edits, attempt)
    if verdict.outcome == "passed" and edits.is_cosmetic:
        return Verdict("not-reproduced", "Nothing failed, but the edit changes no code.")
    if verdict.outcome == "passed" and rung.target.is_erratic:
        caveat = "The failure moves from run to run, so a quiet run is weaker evidence than usual."
        return replace(verdict, notes=(*verdict.notes, caveat))
    return verdict


def reproduced(failure: FailureRecord) -> Verdict:
    return Verdict("reproduced", f"The same failure came up, {where(failure)}.")


def another_failure(failure: FailureRecord) -> str:
    return f"The recorded failure did not come up, but another did, {where(failure)}."


def describe_exit(code: int) -> str:
    return f"was ended by signal {-code}" if code < 0 else f"ended with exit code {code}"


def _judge_same(rung: Rung, failure: FailureRecord) -> Verdict:
    if failure.incident.swallowed and not rung.incident.swallowed:
        return Verdict(
            "hidden", f"It still fails {where(failure)}, but the error is now swallowed."
        )
    step = rung.target.step
    moved = f", where it was at step {step:,}" if failure.position and failure.step != step else ""
    summary = f"After the edit, it still fails in the same way, {where(failure)}{moved}."
    return Verdict("reproduced", summary)


def _judge_other(rung: Rung, edits: Edits, attempt: Attempt, failure: FailureRecord) -> Verdict:
    if not next_failure.has_got_past(rung, attempt, failure):
        doubt = "It was not seen to get past the recorded failure."
    elif edits.is_cosmetic:
        doubt = "The edit changes no code."
    elif next_failure.is_dodged(rung, edits, attempt):
        doubt = "The edit only avoids the recorded failure."
    elif depends_on_training(failure) or next_failure.involves_edit(edits, failure):
        doubt = "The edit may be the cause."
    else:
        summary = f"The edit cleared the failure. The run then met another, {where(failure)}."
        return Verdict("next-failure", summary, edit_worked=True)
    return Verdict("next-failure", f"The run now fails in another way, {where(failure)}. {doubt}")


def _judge_quiet(rung: Rung, edits: Edits, attempt: Attempt) -> Verdict:
    facts, watched = attempt.facts, attempt.plan.watched
    if attempt.ending.was_cut_short:
        steps = counted(attempt.steps_executed, "step")
        return Verdict(
            "not-reached", f"Nothing failed in {steps}, but that does not yet test the edit."
        )
    if edits.removes_check(rung.incident):
        return Verdict(
            "hidden", "The check that failed has been removed, so nothing can show the fault."
        )
    # The failing step has been tested from a snapshot, so this attempt need not reach it.
    is_cleared = attempt.plan.is_cleared and facts.stopped
    line = f"{watched.path}:{watched.line}" if watched else ""
    if not (is_cleared or facts.same_input):
        if watched and not attempt.signalled("reached"):
            summary = f"{line} no longer runs on any step, so the failure is skipped, not fixed."
            return Verdict("hidden", summary)
        if not _has_got_there(rung, attempt):
            summary = "The run, or its data, now ends short of where it failed."
            return Verdict("not-reached", summary)
    harms = [*harm_to_learning(rung, edits, attempt), *harm_to_data(rung, attempt)]
    ran, chances = facts.watched_share
    if 0 < ran < chances and rung.target.always_ran:
        skipped = f"A guard skipped {line} {counted(chances - ran, 'time')} out of {chances:,}."
        # If the new guard's cost to training was measured, be more lenient: it may skip only a
        # minor term of the loss.
        is_measured = facts.diversions >= chances - ran and _was_training(rung, facts)
        harms.insert(0, Harm(skipped, ran < chances * (_RARELY if is_measured else _MOSTLY)))
    if ruin := next((harm for harm in harms if harm.is_ruinous), None):
        return Verdict("hidden", ruin.sentence)
    notes = [harm.sentence for harm in harms]
    if not watched:
        notes.append("The statement that failed is gone.")
    if rung.target.position and 0 < rung.target.step == attempt.run.steps:
        notes.append("The run now ends at the step where it failed.")
    return Verdict("passed", "Nothing failed.", tuple(notes))


def _was_training(rung: Rung, facts: ReplayFacts) -> bool:
    sites = [site for site, _, _ in rung.target.position[-1:]]
    return any(facts.passes_of(site).trains for site in sites)


def _has_got_there(rung: Rung, attempt: Attempt) -> bool:
    """Whether the run reached the point of failure, allowing for larger batches."""
    target, facts, main = rung.target, attempt.facts, attempt.run.main
    if main is None or (target.step and not main.steps):
        return False
    for level, (site, _, turn) in enumerate(target.position):
        growth = batch_growth(rung, attempt, site) or 1
        slices_by_hand = level and not target.data_loop and turn >= _FEW_STEPS
        if site == target.data_loop or slices_by_hand:
            turns = facts.passes_of(site).turns
            if 0 < turns * growth < _SHORTEST_PASS * turn:
                return False
        elif level == 0 and facts.last_turn is not None and facts.last_turn < turn:
            return growth > 1 and not target.data_loop
    return True
