"""Replays a run that ran out of GPU memory without a GPU: by counting what it would hold."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from torchsleuth.findings.phrases import size_text
from torchsleuth.logs import Incident
from torchsleuth.rehearsal.gauges.memory import Memory
from torchsleuth.rehearsal.rehearsing import Means, run_rehearsal
from torchsleuth.rehearsal.result import Rehearsal
from torchsleuth.replay.attempts import Runner
from torchsleuth.replay.edits import Edits, encoded
from torchsleuth.replay.notebooks.replaying import NotebookReplay, with_python_command
from torchsleuth.replay.recordings import Recording, Store
from torchsleuth.replay.replaying import choose_recording, run_replay
from torchsleuth.replay.request import ReplayRequest
from torchsleuth.replay.result import ReplayedFailure, ReplayResult
from torchsleuth.replay.trials import Trials

_SIZE = r"(\d{1,9}(?:\.\d{1,9})?) ([MGT])iB"
_CAPACITY = re.compile(rf"{_SIZE} total capacity|total capaci?ty of {_SIZE}")
_NOTE = "With no GPU, a rehearsal counted the tensors, against the card that the error names."


def replay_or_count(
    request: ReplayRequest,
    progress: Callable[[str], None] = lambda message: None,
    cancelled: Callable[[], bool] = lambda: False,
    investigate: Callable[[ReplayResult, Trials], None] | None = None,
    examine: Callable[[ReplayResult, Means], None] = lambda result, means: None,
) -> ReplayResult:
    """Like `run_replay`, but counts memory for an out-of-memory failure if there is no GPU.

    After a count, `examine` is called to try edits, instead of `investigate`.
    """
    store = Store(request.root)
    recording = choose_recording(with_python_command(request), store)
    cause = recording.run.cause if recording else None
    incident = cause.incident if cause else request.earlier
    card = card_in(incident) if incident else None
    if not (incident and card and _may_count(request, recording)):
        return run_replay(request, progress, cancelled, investigate)
    if recording:
        replacements = encoded(request.replacements, request.root)
        incident = Edits(recording, store.root, replacements).moved(incident)
        runner = Runner(request, progress, cancelled)
        runner.recording, variables = recording, {**request.environment, **recording.environment}
        request = replace(request, command=runner.command, cwd=runner.cwd, environment=variables)
    logged = ReplayedFailure(incident)

    def judge(rehearsal: Rehearsal, means: Means) -> ReplayResult:
        result = replace(
            _judged(rehearsal, logged, card), recording=recording.id if recording else None
        )
        examine(result, means)
        return result

    simulated = replace(request, device="simulated-cuda", recording=None, earlier=None)
    return run_rehearsal(simulated, judge, card, progress, cancelled)


def card_in(incident: Incident) -> int | None:
    message = " ".join(incident.message.split())
    found = _CAPACITY.search(message) if "out of memory" in message else None
    if found is None:
        return None
    return int(float(found[1] or found[3]) * 1024 ** ("MGT".index(found[2] or found[4]) + 2))


def _may_count(request: ReplayRequest, recording: Recording | None) -> bool:
    device = request.device or (recording.device if recording else "cuda")
    is_plain = not (request.cursor or request.debug or NotebookReplay.of(request, recording))
    return device != "cuda" and is_plain


def _judged(rehearsal: Rehearsal, logged: ReplayedFailure, card: int) -> ReplayResult:
    """Turns a count into a verdict. It never gives `passed`, as a count leaves too much out."""
    run, memory = rehearsal.run, Memory.fullest(rehearsal.readings)
    run = replace(run, notes=(*run.notes, _NOTE))
    if memory and memory.overflows(card):
        summary = f"The run does not fit in {size_text(card)}."
        run = replace(run, readings=rehearsal.readings.processes, card=card)
        return replace(run, outcome="reproduced", summary=summary, failures=(logged,))
    if run.failures:
        return run
    if memory is None or run.outcome != "completed":
        return replace(run, outcome="not-reached", uncleared=(logged,))
    summary = (
        f"Tensors take {size_text(memory.peak)} of {size_text(card)}, but only a GPU can show "
        "that its context, workspaces and other users leave room for them."
    )
    return replace(run, outcome="hidden", summary=summary, uncleared=(logged,))
