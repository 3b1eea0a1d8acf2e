"""Decides what a replay's attempt shows about an earlier failure."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from torchsleuth.findings.phrases import counted
from torchsleuth.logs import Incident
from torchsleuth.replay.attempts import Attempt
from torchsleuth.replay.documents import Json
from torchsleuth.replay.edits import Edits
from torchsleuth.replay.records import FailureRecord, site_of
from torchsleuth.replay.result import Outcome
from torchsleuth.replay.rungs import Rung

_PARTICULARS = re.compile(r"\[[^\]]*\]|\S*[/\\]\S+|-?\d[\d.e+-]*|\b(?:nan|inf)\b")
_LATE = re.compile(
    r"device-side assert|CUDA error|CUBLAS_STATUS|CUDNN_STATUS|illegal memory access"
)
_COMPILED = re.compile(r"torch[\\/]_(?:dynamo|inductor)[\\/]|torchinductor")
_PLACEMENT = re.compile(
    r"same device|two devices|different devices|cuda:\d|torch\.cuda\.\w*Tensor|backend CUDA"
    r"|device type cuda|\bon (?:the )?(?:cpu|cuda)\b|CUDA tensor|CPU int64 tensor",
    re.IGNORECASE,
)
_NON_FINITE = re.compile(r"\b(?:nans?|inf|infinity|(?:non-?|not )finite)\b", re.IGNORECASE)
_KERNEL_ERRORS = ("RuntimeError", "IndexError", "AcceleratorError")
_LEAST_LIKENESS = 0.85
# A fix may drop a few bad samples; a run that ends well short of the failing step proves nothing.
_SHORTEST_PASS = 0.9
_FEW_STEPS = 8


@dataclass(frozen=True)
class Verdict:
    """`needs_start` says that only a run from step 0 can settle it."""

    outcome: Outcome
    summary: str
    notes: tuple[str, ...] = ()
    needs_start: bool = False


VANISHED = Verdict("not-reached", "The training process died without a word, which shows nothing.")


def _is_misplaced(incident: Incident) -> bool:
    """Whether the line and message may not be the failure's own, as on CUDA or when compiled."""
    is_compiled = any(_COMPILED.search(frame.path) for frame in incident.frames)
    return is_compiled or bool(incident.kernel_assertions or _LATE.search(incident.message))


def may_lie_behind(earlier: Incident, now: Incident) -> bool:
    """Whether `now` is a kernel's error, which `earlier` reported late or in other words."""
    return _is_misplaced(earlier) and now.exception.rpartition(".")[2] in _KERNEL_ERRORS


def reads_alike(one: Incident, other: Incident) -> bool:
    """The same error, whatever its sizes and values."""
    names = {incident.exception.rpartition(".")[2] for incident in (one, other)}
    first, second = (
        _PARTICULARS.sub("#", incident.message.strip().partition("\n")[0][:300])
        for incident in (one, other)
    )
    is_alike = SequenceMatcher(None, first, second).ratio() >= _LEAST_LIKENESS
    return len(names) == 1 and is_alike


def is_same_failure(
    earlier: Incident, now: Incident, edits: Edits | None = None, across_devices: bool = False
) -> bool:
    """Matched by error and call site, the site followed through `edits`."""
    before, after = site_of(earlier), site_of(now)
    if before is None or after is None or not earlier.exception:
        return reads_alike(earlier, now)
    line = edits.line_now(before.path, before.line) if edits else before.line
    places = {(frame.path, frame.line) for frame in now.frames}
    if (before.path, line) in places:
        is_there = (before.path, line) == (after.path, after.line)
        return reads_alike(earlier, now) or (across_devices and is_there)
    # Python versions blame different lines of one statement, and an edit may have moved the call.
    is_near = before.path == after.path and before.function == after.function
    has_moved = edits.is_rewritten(before) if edits else across_devices and is_near
    return has_moved and reads_alike(earlier, now)


def why_device_hides(incident: Incident, device: str) -> str | None:
    if device != "cuda" and re.search(r"CUDA.*out of memory", incident.message):
        return "Only a real GPU runs out of GPU memory, so this replay cannot show the failure."
    if device == "cpu" and not _is_misplaced(incident) and _PLACEMENT.search(incident.message):
        return (
            "On the CPU every tensor is on one device, so this failure cannot show; "
            "replay on simulated-cuda or cuda."
        )
    return None


def depends_on_training(failure: FailureRecord) -> bool:
    """Whether restored weights could bring the failure back although the fix is good."""
    has_origin = bool(failure.observation and failure.observation.get("non_finite"))
    return has_origin or bool(_NON_FINITE.search(failure.incident.message))


def where(failure: FailureRecord) -> str:
    step, rank = failure.shown_step, failure.incident.rank
    place = "outside any training loop" if step is None else f"at step {step:,}"
    if step is not None and not failure.position:
        place = f"after {counted(step, 'step')}"
    return place if rank is None else f"{place} on rank {rank}"


def judge_edit(rung: Rung, edits: Edits, attempt: Attempt, tolerated: list[Incident]) -> Verdict:
    """`tolerated` are unrelated errors that the recorded run survived."""
    if attempt.resume_problem:
        return Verdict("not-reached", "The run could not be resumed.", needs_start=True)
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
        needs_start = depends_on_training(others[0])
        return Verdict("next-failure", another_failure(others[0]), needs_start=needs_start)
    if attempt.signalled("raised"):
        return Verdict("hidden", "The operation still fails, but a worker now swallows the error.")
    if attempt.ending.exit_code:
        return Verdict("next-failure", f"The command {describe_exit(attempt.ending.exit_code)}.")
    verdict = VANISHED if attempt.has_vanished else _judge_quiet(rung, edits, attempt)
    if verdict.outcome == "passed" and edits.is_cosmetic:
        return Verdict("not-reproduced", "Nothing failed, but the edit changes no code.")
    if verdict.outcome == "passed" and rung.target.get("is_erratic"):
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
    step = rung.target["step"]
    moved = f", where it was at step {step:,}" if failure.position and failure.step != step else ""
    summary = f"After the edit, it still fails in the same way, {where(failure)}{moved}."
    return Verdict("reproduced", summary, needs_start=depends_on_training(failure))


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
    if verdict := _judge_learning(rung.incident, facts):
        return verdict
    line = f"{watched.path}:{watched.line}" if watched else ""
    went_on = "with a finite loss and nothing swallowed"
    if facts.get("same_input"):
        return Verdict("passed", f"{line} ran on the same input, and the run went on {went_on}.")
    if watched and not attempt.signalled("reached"):
        summary = f"{line} no longer runs on any step, so the failure is skipped, not fixed."
        return Verdict("hidden", summary, needs_start=True)
    if not _has_got_there(rung, attempt):
        summary = "The run, or its data, now ends short of where it failed."
        return Verdict("not-reached", summary, needs_start=True)
    ran, chances = facts.get("watched_share", (0, 0))
    notes: tuple[str, ...] = () if watched else ("The statement that failed is gone.",)
    if 0 < ran < chances and rung.target.get("always_ran"):
        skipped = f"A guard skipped {line} {counted(chances - ran, 'time')} out of {chances:,}."
        if 2 * ran < chances:
            return Verdict("hidden", skipped)
        notes = (skipped,)
    if rung.target["position"] and 0 < rung.target["step"] == attempt.run.steps:
        notes += ("The run now ends at the step where it failed.",)
    extent = "a whole pass over the data" if facts.get("stopped") else "the rest of the run"
    if attempt.method == "start" and not facts.get("stopped"):
        extent = "the whole run"
    summary = f"The input that failed did not come up again, and {extent} went by {went_on}."
    is_partial = not facts.get("whole_pass") and bool(rung.target["position"])
    return Verdict("passed", summary, notes, needs_start=is_partial)


def _judge_learning(earlier: Incident, facts: Json) -> Verdict | None:
    """Some edits silence an error by giving up on training."""
    site = site_of(earlier)
    if facts.get("has_nan_weights"):
        summary = "The weights become NaN, although the loss no longer shows it."
        return Verdict("hidden", summary, needs_start=True)
    if facts.get("bad_losses_skipped", 0) >= _FEW_STEPS:
        summary = "The loss never becomes finite again; a guard only skips those steps."
        return Verdict("hidden", summary, needs_start=True)
    if facts.get("has_gradients") is False and "does not require grad" in earlier.message:
        return Verdict("hidden", "The backward pass now runs, but no weight gets a gradient.")
    if site and ".backward(" in site.source and facts.get("backward_passes") == 0:
        return Verdict("hidden", "No backward pass runs now.", needs_start=True)
    return None


def _has_got_there(rung: Rung, attempt: Attempt) -> bool:
    """False if the edit only shortened the run or its data. Larger batches shorten both."""
    target, facts, main = rung.target, attempt.facts, attempt.run.main
    if main is None or (target["step"] and not main.steps):
        return False
    has_larger_batches = 0 < (target["input"] or {}).get("rows", 0) < facts.get("watched_rows", 0)
    for level, (site, _, turn) in enumerate(target["position"]):
        slices_by_hand = level and not target["data_loop"] and turn >= _FEW_STEPS
        if site == target["data_loop"] or slices_by_hand:
            turns = facts.get("longest_passes", {}).get(site, 0)
            if 0 < turns < _SHORTEST_PASS * turn and not has_larger_batches:
                return False
        elif level == 0 and facts.get("last_turn") is not None and facts["last_turn"] < turn:
            return has_larger_batches and not target["data_loop"]
    return True
