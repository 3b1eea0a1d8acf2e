"""Puts a verdict together with what its attempt saw, for the user."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.findings import Location
from torchsleuth.logs import Incident
from torchsleuth.logs.escape_codes import without_escape_codes
from torchsleuth.probe.secrecy.commands import without_secrets
from torchsleuth.probe.storage import secrets_at_hand
from torchsleuth.replay.attempts import Attempt, Runner
from torchsleuth.replay.edits import Edits
from torchsleuth.replay.judging.next_failure import edited_spans
from torchsleuth.replay.judging.outcomes import Verdict, describe_exit
from torchsleuth.replay.observations import LineValues, parse_line_values
from torchsleuth.replay.recordings import Recording
from torchsleuth.replay.request import Device, ReplayRequest, device_named
from torchsleuth.replay.result import ReplayedFailure, ReplayResult

_UNSETTLED = ("hidden", "not-reached", "not-reproduced")
_MOST_SHOWN = 8


def build_result(
    request: ReplayRequest, runner: Runner, verdict: Verdict, attempt: Attempt, edits: Edits | None
) -> ReplayResult:
    recording, main, cause = runner.recording, attempt.run.main, attempt.run.cause
    fallback = request.device or (recording.device if recording else "cpu")
    device = device_named(main and main.device) or fallback
    if attempt.interference and not attempt.run.failures:
        verdict = replace(verdict, outcome="not-reached", summary=attempt.interference)
    failures = () if verdict.outcome == "passed" else _failures(attempt)
    is_unsettled = verdict.outcome in _UNSETTLED and not failures and not request.cursor
    summary = verdict.summary
    if (
        verdict.outcome == "not-reached"
        and attempt.ending.was_cut_short
        and not attempt.interference
    ):
        is_late = runner.seconds > request.budget
        why = f"Its budget of {request.budget:g} s ran out" if is_late else "It was cancelled"
        summary = f"{summary} {why}."
    tested = recording.run.cause if recording and not request.cursor else None
    failing = cause if failures and cause else tested
    command, output = _without_secrets(request, runner, without_escape_codes(attempt.ending.output))
    return ReplayResult(
        outcome=verdict.outcome,
        method=attempt.method,
        device=device,
        summary=summary,
        failing_step=failing.shown_step if failing else None,
        steps_executed=attempt.steps_executed + bool(cause and cause.position and failures),
        notes=(*verdict.notes, *_notes(recording, attempt, device, verdict)),
        failures=failures,
        uncleared=_uncleared(request, recording, edits) if is_unsettled else (),
        losses=_losses(recording, attempt),
        values=tuple(_values(request, attempt)),
        recording=recording.id if recording else None,
        command=command,
        seconds=runner.seconds,
        output=output,
        held_back=attempt.held_back,
        files_read=tuple(attempt.run.files),
        edit_worked=verdict.edit_worked,
        edited=edited_spans(edits) if edits and verdict.edit_worked else (),
    )


def _without_secrets(
    request: ReplayRequest, runner: Runner, output: str
) -> tuple[tuple[str, ...], str]:
    """Returns the command and its output as they may be shown."""
    known, recording = secrets_at_hand(str(request.root)), runner.recording
    known.learn_environment(request.environment)
    words = without_secrets(runner.command, known)
    if recording:
        # The recorded run may have come across more secrets, in the files that it read.
        shown = dict(zip(recording.command, recording.shown_command, strict=True))
        words = [shown.get(word, word) for word in words]
    return tuple(words), known.without(output)


def _values(request: ReplayRequest, attempt: Attempt) -> Iterator[LineValues]:
    watched = attempt.plan.watched
    for line in parse_line_values(attempt.facts.values):
        places = (line.location, *(value.location for value in line.values if value.location))
        has_failed = watched and any(map(Location(watched.path, watched.line).touches, places))
        yield replace(line, role="cursor" if request.cursor else "failed" if has_failed else "")


def _failures(attempt: Attempt) -> tuple[ReplayedFailure, ...]:
    code = attempt.ending.exit_code
    if code and not attempt.run.failures:
        return (ReplayedFailure(Incident("exit", "", f"the command {describe_exit(code)}")),)
    return tuple(ReplayedFailure(f.incident, f.observation) for f in attempt.run.failures)


def _uncleared(
    request: ReplayRequest, recording: Recording | None, edits: Edits | None
) -> tuple[ReplayedFailure, ...]:
    if recording and edits is not None:
        return tuple(ReplayedFailure(edits.moved(f.incident)) for f in recording.run.failures)
    return (ReplayedFailure(request.earlier),) if request.earlier else ()


def _losses(recording: Recording | None, attempt: Attempt) -> tuple[tuple[int, float], ...]:
    recorded = recording.run.main.losses if recording and recording.run.main else ()
    before = [point for point in recorded if point[0] < (attempt.facts.resumed_at or 0)]
    return (*before, *(attempt.run.main.losses if attempt.run.main else ()))


def _notes(
    recording: Recording | None, attempt: Attempt, device: Device, verdict: Verdict
) -> Iterator[str]:
    facts = attempt.facts
    if attempt.method != "start":
        how = "" if attempt.method == "snapshot" else ", loading and discarding the earlier batches"
        yield f"Resumed from the snapshot at step {facts.resumed_at:,}{how}."
        if attempt.plan.until == "verdict":
            yield "The steps before it were not run with the edit."
    if recording and recording.device != device and "cuda" in (recording.device, device):
        yield f"It was recorded on {recording.device}: random streams and rounding differ here."
    if facts.cuda_requested and device == "cpu" and verdict.outcome in ("completed", "passed"):
        yield "The program asks for CUDA. The CPU hides device mismatches; try simulated-cuda."
    cause = attempt.run.cause if device == "cpu" and not attempt.steps_executed else None
    if cause and verdict.outcome == "failed" and "gpu" in cause.incident.message.lower():
        yield "Libraries find no GPU on the CPU device; try simulated-cuda."
    for run in (recording.run, attempt.run) if recording else (attempt.run,):
        yield from run.main.notes if run.main else ()
    if remark := facts.still_weights:
        yield remark
    if held := attempt.held_back:
        shown = [what if n == 1 else f"{what} ({n:,} times)" for what, n in held[:_MOST_SHOWN]]
        more = f"; and {len(held) - len(shown):,} more" if len(held) > len(shown) else ""
        yield f"Held back: {'; '.join(shown)}{more}."
    if gaps := facts.unprotected:
        yield f"Not protected: {' '.join(gaps)}"
