"""Decides which failures only follow from another."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from enum import IntEnum
from functools import lru_cache

from torchsleuth.logs.events import CUT_OFF, Event, Kind
from torchsleuth.logs.ledger import MOST_ENTRIES, Entry
from torchsleuth.logs.notices import COLLECTIVE_TIMEOUT


class Distance(IntEnum):
    """How far an error is from a root cause. It is fallout of any nearer one, even a later."""

    CAUSE = 0
    REPORTED = 1  # A line from native code about an error that Python may also raise.
    KILLED = 2
    TIMEOUT = 3
    CRASH = 4
    LOST_PEER = 5
    ABORT = 6
    LAUNCHER = 7


_DISTANCES = [
    (distance, re.compile(pattern, re.IGNORECASE))
    for distance, pattern in (
        (Distance.TIMEOUT, COLLECTIVE_TIMEOUT),
        (Distance.KILLED, r"oom[-_]?kill|task[\w ,-]*: Out Of Memory|memory limit|_MEMLIMIT"),
        (Distance.KILLED, r"CANCELLED AT \S+ DUE TO|_RUNLIMIT|job killed"),
        (Distance.ABORT, r"^(?:Fatal Python error: )?Aborted|SIGABRT|zsh: abort"),
        (Distance.ABORT, r"worker \(pid \d+\) is killed by signal: Terminated"),
        (Distance.CRASH, r"^(?!.*worker).*(?:Segmentation fault|Bus error|Illegal instruction)"),
        (
            Distance.CRASH,
            r"^(?:zsh: )?Killed|SIG(?:SEGV|BUS|ILL|FPE|KILL)|code(?::| =) -|^Fatal Python",
        ),
        (Distance.LOST_PEER, r"Connection (?:closed|reset) by (?:remote )?peer|Broken ?pipe"),
        (Distance.LOST_PEER, r"NCCL (?:communicator was aborted|error)|remote process exited"),
        (Distance.LOST_PEER, r"detected by watchdog|DistNetworkError|DistStoreError|Rendezvous\w+"),
        (Distance.LOST_PEER, r"Pin memory thread exited|ActorDiedError|RayActorError"),
        (Distance.LAUNCHER, r"ChildFailedError|CalledProcessError|TrainingFailedError|TuneError"),
        (Distance.LAUNCHER, r"^\w*ExceptionGroup"),
        (Distance.LAUNCHER, r"Process(?:Exited|Raised)Exception|^srun: error|terminated with exit"),
    )
]
_CUDA_ERROR = re.compile(
    r"CUDA (?:runtime |driver )?error|device-side assert|CU(?:BLAS|DNN|SOLVER)_STATUS|cuDNN error"
    r"|cublas runtime error|THCudaCheck|Triton Error|integer multiplication overflow"
    r"|unable to find (?:an engine|a valid cuDNN)|cudaError|unhandled cuda error",
    re.IGNORECASE,
)
_AFTER_NOTHING_WAS_COUNTED = re.compile(
    r"ZeroDivisionError|UnboundLocalError|non-empty (?:list|TensorList)|empty (?:sequence|iterable)"
    r"|StatisticsError|No inf checks|at least one array"
)
_AFTER_NAN = re.compile(r"between 0 and 1|between 0~1|input_val >= zero|input >= 0\.")


def distance(event: Event) -> Distance:
    if event.message == CUT_OFF:
        return Distance.ABORT
    if (found := _distance_by_wording(event.headline[:600])) is not None:
        return found
    if event.kind is Kind.NOTICE:
        return Distance.REPORTED
    if event.user_frame or not event.frames or "RuntimeError" in event.exception:
        return Distance.CAUSE
    # A library's helper thread or pipe breaks when the process that it serves goes down.
    in_thread = event.frames[0].function == "_bootstrap_inner"
    in_pipe = any("multiprocessing" in frame.path for frame in event.frames[-2:])
    return Distance.LOST_PEER if in_thread or in_pipe else Distance.CAUSE


@lru_cache(maxsize=2 * MOST_ENTRIES)  # Each entry is compared with every other.
def _distance_by_wording(headline: str) -> Distance | None:
    return next((found for found, pattern in _DISTANCES if pattern.search(headline)), None)


def is_cuda_error(event: Event) -> bool:
    """Whether the error could be explained by a CUDA context that an earlier one has killed."""
    headline = event.headline
    return bool(_CUDA_ERROR.search(headline)) and "out of memory" not in headline


def find_causes(
    entries: Sequence[Entry], swallowed: Collection[str], assertions: dict[str, list[str]]
) -> dict[str, str]:
    """For each entry that is fallout, the key of the cause at the start of its chain."""
    distances = {entry.key: distance(entry.event) for entry in entries}
    follows: dict[str, str] = {}
    for index, entry in enumerate(entries):
        earlier = entries[:index]
        cause = (
            (entry.handling if entry.handling in distances else None)
            or _after_dead_context(entry, earlier, assertions)
            or _after_survived_failure(entry, earlier, swallowed, assertions)
            or _nearer_failure(entry, entries, distances, swallowed)
        )
        if cause and _root(cause, follows) != entry.key:
            follows[entry.key] = cause
    return {key: _root(key, follows) for key in follows}


def _root(key: str, follows: dict[str, str]) -> str:
    while key in follows:
        key = follows[key]
    return key


def _after_dead_context(
    entry: Entry, earlier: Sequence[Entry], assertions: dict[str, list[str]]
) -> str | None:
    if entry.key in assertions or not is_cuda_error(entry.event):
        return None
    killers = (
        other.key
        for other in reversed(earlier)
        if other.key in assertions or (other.event.frames and is_cuda_error(other.event))
    )
    return next(killers, None)


def _after_survived_failure(
    entry: Entry,
    earlier: Sequence[Entry],
    swallowed: Collection[str],
    assertions: dict[str, list[str]],
) -> str | None:
    headline = entry.event.headline
    is_nan = entry.event.kind is Kind.NAN_METRIC
    needs_numbers = is_nan or _AFTER_NAN.search(
        " ".join([headline, *assertions.get(entry.key, ())])
    )
    needs_steps = is_nan or _AFTER_NOTHING_WAS_COUNTED.search(headline)
    for other in reversed(earlier):
        if needs_numbers and other.event.kind is Kind.NAN_METRIC:
            return other.key
        if needs_steps and other.key in swallowed:
            return other.key
    return None


def _nearer_failure(
    entry: Entry,
    entries: Sequence[Entry],
    distances: dict[str, Distance],
    swallowed: Collection[str],
) -> str | None:
    own = distances[entry.key]
    if own is Distance.CAUSE:
        return None

    def could_cause(other: Entry) -> bool:
        if other.event.kind is Kind.NAN_METRIC:
            return own is Distance.LAUNCHER
        # A rank that skips a step leaves its peers waiting, but is not killed for it.
        return other.key not in swallowed or own not in (Distance.KILLED, Distance.CRASH)

    def nearness(other: Entry) -> tuple[Distance, bool, bool, int]:
        is_survived = other.key in swallowed or other.event.kind is Kind.NAN_METRIC
        return distances[other.key], is_survived, not other.event.frames, other.event.start

    nearest = min(filter(could_cause, entries), key=nearness, default=entry)
    return nearest.key if nearness(nearest) < nearness(entry) else None
