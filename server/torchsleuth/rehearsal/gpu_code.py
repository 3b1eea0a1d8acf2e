"""Tells the program's own failure from that of code which simulated CUDA cannot run.

Simulated CUDA says that there is a GPU, so a program may choose Triton, a CUDA extension or the
like. Those find no driver, or tensors whose memory is the CPU's.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from torchsleuth.rehearsal.confirming import Confirming, Settled
from torchsleuth.rehearsal.course import Doubt
from torchsleuth.rehearsal.running import RehearsalRunner, without_failures
from torchsleuth.replay.attempts import Attempt
from torchsleuth.replay.judging import sameness
from torchsleuth.replay.records import FailureRecord

# Errors that a real GPU gives too, and that the simulator imitates.
_MISUSE = re.compile(
    r"same device|and weight type|CPU int64 tensor|can't convert|device type for generator"
    r"|can be pinned|forked subprocess|initialization error|unsafe to autocast|Invalid device"
    r"|out of memory|expected device|device ordinal"
)
_NO_DRIVER = re.compile(
    r"not compiled with (?:CUDA|GPU)|no NVIDIA driver|No CUDA GPUs|0 active drivers|CUDA_HOME"
    r"|\blib(?:cu|nv)\w+\.so|driver version is insufficient|no CUDA-capable device"
    r"|no attribute '_(?:cuda|cudnn|nccl)_|GPUs, none are available",
    re.IGNORECASE,
)
_WANTS_CUDA = re.compile(
    r"\bis_cuda\b|(?:be|expected|only supports?) (?:an? |on |the ){0,2}(?:CUDA|GPU)\b"
    r"|cpu tensor\?|from the 'CPU' backend",
    re.IGNORECASE,
)
_GPU_WORD = re.compile(r"cuda|gpu|nvidia|nvcc|triton|flash|kernel|\bsm_?\d\d", re.IGNORECASE)
_TORCH = re.compile(r"[/\\]torch[/\\](?!cuda[/\\]|utils[/\\]cpp_extension)")
_LOADING = ("ImportError", "ModuleNotFoundError")


def past_gpu_code(
    settled: Settled,
    confirming: Confirming,
    runner: RehearsalRunner,
    inspect: Callable[[Settled], Attempt],
    *,
    may_move: bool,
) -> Settled:
    """Sets aside a failure that needs a real GPU. With `may_move`, carries on on the CPU.

    If it is unsure whether a failure needs a GPU, that must also vanish on the CPU.
    """
    cause, main = settled.attempt.run.cause, settled.attempt.run.main
    if not (cause and main and main.device == "simulated-cuda") or _is_misuse(cause):
        return settled
    is_sure = _needs_a_gpu(cause)
    if not (is_sure or _may_need_a_gpu(cause)):
        return settled
    if _WANTS_CUDA.search(cause.incident.message) and _has_only_cpu_tensors(inspect(settled)):
        return settled
    if not runner.should_stop() and (may_move or not is_sure):
        runner.is_on_cpu = True
        on_cpu = confirming.settle({})
        is_past = _gets_past(cause, on_cpu)
        if is_past and may_move:
            on_cpu = replace(on_cpu, doubts=(Doubt(cause, "", needs_gpu=True), *on_cpu.doubts))
            later = on_cpu.attempt.run.cause
            return _ended_at(later, on_cpu) if later and _needs_a_gpu(later) else on_cpu
        runner.is_on_cpu, is_sure = False, is_sure or is_past
    return _ended_at(cause, settled) if is_sure else settled


def _ended_at(failure: FailureRecord, settled: Settled) -> Settled:
    doubts = (*settled.doubts, Doubt(failure, "", needs_gpu=True))
    attempt = without_failures(settled.attempt)
    return replace(settled, attempt=attempt, doubts=doubts, is_unfinished=True)


def _needs_a_gpu(failure: FailureRecord) -> bool:
    return any(sign.search(failure.incident.message) for sign in (_NO_DRIVER, _WANTS_CUDA))


def _is_misuse(failure: FailureRecord) -> bool:
    """Whether torch, or a check in Python, found a tensor on the wrong device.

    Both see the simulated device. Compiled code and Triton see the CPU in any case.
    """
    message, frames = failure.incident.message, failure.incident.frames
    line = frames[-1].source.strip() if frames else ""
    is_check = line.startswith(("raise", "assert")) and "cpu tensor?" not in message
    is_about_devices = is_check and _WANTS_CUDA.search(f"{message} {line}")
    return bool(_MISUSE.search(message) or (is_about_devices and not _NO_DRIVER.search(message)))


def _has_only_cpu_tensors(inspected: Attempt) -> bool:
    """Whether the program itself left the failing call's tensors on the CPU."""
    seen = inspected.run.cause.observation if inspected.run.cause else None
    return {value.device for value in (seen.tensors if seen else ()) if value.shape} == {"cpu"}


def _may_need_a_gpu(failure: FailureRecord) -> bool:
    """An import fails, CUDA's version is read, or another library's GPU code fails."""
    incident = failure.incident
    last = incident.frames[-1] if incident.frames else None
    if incident.exception in _LOADING or (last and "version.cuda" in last.source):
        return True
    if last is None or _TORCH.search(last.path):
        return False
    in_libraries = takewhile(lambda frame: not frame.is_user, reversed(incident.frames))
    texts = [f"{frame.path.rpartition('-packages')[2]} {frame.source}" for frame in in_libraries]
    return bool(texts) and any(map(_GPU_WORD.search, (incident.message, *texts)))


def _gets_past(failure: FailureRecord, on_cpu: Settled) -> bool:
    """Whether the CPU run got past the failure. Failing as early there proves nothing."""
    run = on_cpu.attempt.run
    if any(sameness.is_same_failure(failure.incident, f.incident) for f in run.failures):
        return False
    return run.steps > failure.step or (run.steps > 0 and run.cause is None)
