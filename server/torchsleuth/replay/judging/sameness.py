"""Decides whether two incidents are one failure, across edits, devices and late reports."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from pathlib import PureWindowsPath

from torchsleuth.logs import Frame, Incident
from torchsleuth.replay.edits import Edits
from torchsleuth.replay.recordings import Recording
from torchsleuth.replay.records import site_of

_PARTICULARS = re.compile(r"\[[^\]]*\]|\S*[/\\]\S+|-?\d[\d.e+-]*|\b(?:nan|inf)\b")
# Errors after a kernel has failed. cuBLAS and cuDNN report the dead CUDA context in their own
# words.
_AFTER_AN_ASSERT = re.compile(
    r"device-side assert|illegal memory access|unspecified launch failure"
    r"|CU(?:BLAS|DNN)_STATUS_(?:EXECUTION_FAILED|NOT_INITIALIZED|INTERNAL_ERROR|MAPPING_ERROR)"
    r"|CUBLAS_STATUS_ALLOC_FAILED"
)
# The CPU's messages for the bad values that a CUDA kernel asserts on. Bad shapes and types are
# refused before a kernel starts.
_BAD_VALUE = re.compile(
    r"(?:Target|index) -?\d+ is out of bounds(?! for axis)|index out of range in self"
    r"|all elements of \w+ should be between 0 and 1"
    r"|Class values must be|out of range: tried to access|out of DATA bounds"
    r"|probability tensor contains|invalid multinomial distribution|p_in >= 0"
    r"|Expected .*idx.* to be|Index is supposed to be|selected index k out of range"
    r"|Assertion is failed|Tensor with single nonzero value|repeats can not be negative"
    r"|Number of elements of source < number of ones in mask"
)
# The errors that end a run whose ranks have called different collectives.
_WAITED_IN_VAIN = re.compile(
    r"Timed out waiting|collective operation timeout|Connection (?:closed|reset) by peer"
)
_COMPILED = re.compile(r"torch[\\/]_(?:dynamo|inductor)[\\/]|torchinductor")
_TORCH_ERRORS = ("RuntimeError", "IndexError", "ValueError", "AcceleratorError")
_LEAST_LIKENESS = 0.85


def is_late(incident: Incident) -> bool:
    """Whether a kernel failed, and the line is only the next one to use the GPU."""
    return bool(incident.kernel_assertions or _AFTER_AN_ASSERT.search(incident.message))


def is_compiled(incident: Incident) -> bool:
    return any(_COMPILED.search(frame.path) for frame in incident.frames)


def _is_bad_value(incident: Incident) -> bool:
    return is_late(incident) or bool(_BAD_VALUE.search(incident.message))


def may_lie_behind(earlier: Incident, now: Incident) -> bool:
    """Whether `now` is the error that `earlier` reported late, or in a compiler's words."""
    if is_late(earlier):
        return _is_bad_value(now)
    if now.exception == "CollectiveMismatch":
        return bool(_WAITED_IN_VAIN.search(earlier.message))
    call = site_of(earlier)
    if call is None or not is_compiled(earlier):
        return False
    is_under_call = _place(call) in map(_place, now.frames)
    return is_under_call and now.exception.rpartition(".")[2] in _TORCH_ERRORS


def shows(earlier: Incident, now: Incident) -> bool:
    """Whether `now` can be the error that a log showed, wherever it was raised."""
    return reads_alike(earlier, now) or may_lie_behind(earlier, now)


def is_outdated(recording: Recording, earlier: Incident | None) -> bool:
    """Whether the recording holds a different failure from `earlier`, the user's latest."""
    if earlier is None or not recording.run.failures:
        return False
    return not any(
        shows(earlier, each.incident) and not _is_raised_elsewhere(earlier, each.incident)
        for each in recording.run.failures
    )


def _is_raised_elsewhere(earlier: Incident, recorded: Incident) -> bool:
    """Whether a traceback that quotes its source lacks the statement where `recorded` failed."""
    site = site_of(recorded)
    if site is None or any(is_late(each) or is_compiled(each) for each in (earlier, recorded)):
        return False
    quoted = {frame.source.strip().partition("\n")[0] for frame in earlier.frames} - {""}
    is_quoted = site.source.strip().partition("\n")[0] in quoted
    return bool(quoted) and not is_quoted and _place(site) not in map(_place, earlier.frames)


def _place(frame: Frame) -> tuple[str, int]:
    """Returns a frame's file name and line. Folders are ignored, as a log's may differ."""
    return PureWindowsPath(frame.path).name, frame.line


def reads_alike(one: Incident, other: Incident) -> bool:
    """Whether two errors match, ignoring sizes, values and whether CUDA reported them late."""
    if is_late(one) or is_late(other):
        return _is_bad_value(one) and _is_bad_value(other)
    names = {incident.exception.rpartition(".")[2] for incident in (one, other)}
    first, second = (
        _PARTICULARS.sub("#", incident.message.strip().partition("\n")[0][:300])
        for incident in (one, other)
    )
    is_alike = SequenceMatcher(None, first, second).ratio() >= _LEAST_LIKENESS
    return len(names) == 1 and is_alike


def is_same_failure(
    earlier: Incident, now: Incident, edits: Edits | None = None, is_reworded: bool = False
) -> bool:
    """Matches two incidents by error and call site, following the site through `edits`.

    `is_reworded` says that they came at the same step on two devices, whose messages differ.
    """
    before, after = site_of(earlier), site_of(now)
    if before is None or after is None or not earlier.exception:
        return reads_alike(earlier, now)
    line = edits.line_now(before.path, before.line) if edits else before.line
    places = {(frame.path, frame.line) for frame in now.frames}
    if (before.path, line) in places:
        is_there = (before.path, line) == (after.path, after.line)
        return reads_alike(earlier, now) or (is_reworded and is_there and not is_late(earlier))
    # Python versions blame different lines of one statement, and an edit may have moved the call.
    is_near = before.path == after.path and before.function == after.function
    has_moved = edits.is_rewritten(before) if edits else is_reworded and is_near
    return has_moved and reads_alike(earlier, now)
