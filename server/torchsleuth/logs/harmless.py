"""Recognises the errors that a program survived, and those that are no failure at all."""

from __future__ import annotations

import re
from collections.abc import Sequence

from torchsleuth.logs.events import Event, Kind
from torchsleuth.logs.fallout import Distance, distance, is_cuda_error
from torchsleuth.logs.ledger import Entry

_STOPPED_ON_PURPOSE = re.compile(r"KeyboardInterrupt|SystemExit|BdbQuit|SignalException")
_IGNORED_BY_PYTHON = re.compile(r"Exception ignored|Error in atexit|--- Logging error ---")
_OVERFLOWS_IN_A_ROW = 3  # A gradient scaler overflows now and then by design.
_CLEANING_UP = frozenset({"__del__", "_run_finalizers"})
_OPTIONAL = re.compile(r"ImportError|ModuleNotFoundError|PackageNotFound|DistributionNotFound")
_TRANSIENT = re.compile(r"Connect|Timeout|HTTP|URLError|SSL|Retry|socket\.|CommError")
_SHRUGGED_OFF = re.compile(
    r"optional|fall(?:ing|s)? ?back|continuing|warn.*(?:not (?:installed|available)|import)",
    re.IGNORECASE,
)
_CARRIES_ON = re.compile(
    r"(?:^|[]:] )using |fall(?:ing|s)? ?back|continuing|will be (?:used|disabled)", re.IGNORECASE
)
_TOP_OF_A_PROCESS = frozenset({"<module>", "_run_module_as_main", "_bootstrap"})
_ENDS_THE_RUN = re.compile(r"Error executing job|traceback :|An error has been caught|^___")


def is_harmless(entry: Entry, entries: Sequence[Entry], last_progress: int) -> bool:
    event = entry.event
    went_on = last_progress > entry.last
    if event.kind is Kind.UNSUPPORTED_GPU:
        return went_on
    if event.kind is Kind.NOTICE and is_cuda_error(event):
        # A real one would have ended the run. Other frameworks print these as they start.
        return went_on and "assert" not in event.message
    if event.kind is Kind.NAN_METRIC and event.message.lower().startswith("grad"):
        return entry.count < _OVERFLOWS_IN_A_ROW or "nan" not in event.headline.lower()
    if event.kind is not Kind.EXCEPTION:
        return False
    if _STOPPED_ON_PURPOSE.search(event.exception) or _IGNORED_BY_PYTHON.search(event.preface):
        return True
    if event.frames and event.frames[0].function in _CLEANING_UP:
        return True
    if entry.was_skipped:
        return False
    if _OPTIONAL.search(event.exception):
        was_announced = _SHRUGGED_OFF.search(event.preface) and "Warning:" not in event.preface
        was_replaced = _CARRIES_ON.search(event.afterword)
        is_fatal_too = any(distance(later.event) is Distance.LAUNCHER for later in entries)
        return _failed_later(entry, entries) or (
            not is_fatal_too and bool(went_on or was_announced or was_replaced)
        )
    is_background = bool(event.frames) and not event.user_frame and not _reached_the_top(event)
    is_retried = bool(_TRANSIENT.search(event.exception)) and not _reached_the_top(event)
    return went_on and (is_retried or (is_background and "RuntimeError" not in event.exception))


def was_swallowed(entry: Entry, entries: Sequence[Entry], last_progress: int) -> bool:
    """Whether the program went on. A caught error's traceback starts at its handler."""
    event = entry.event
    if event.kind is Kind.SKIPPED_STEP:
        return True
    if event.kind is not Kind.EXCEPTION or _ENDS_THE_RUN.search(event.preface):
        return False
    if entry.handling or any(other.handling == entry.key for other in entries):
        return False
    if _reached_the_top(event):
        return entry.was_skipped and entry.count > 1
    if entry.was_skipped:
        return True
    if not event.has_header or not event.frames or not event.frames[0].is_user:
        return False
    has_skips = any(other.event.kind is Kind.SKIPPED_STEP for other in entries)
    return has_skips or last_progress > event.end or _failed_later(entry, entries)


def _reached_the_top(event: Event) -> bool:
    return event.has_header and bool(event.frames) and event.frames[0].function in _TOP_OF_A_PROCESS


def _failed_later(entry: Entry, entries: Sequence[Entry]) -> bool:
    """Whether the same process went on to a failure of its own."""
    return any(
        later.event.start > entry.last
        and later.event.stream == entry.event.stream
        and later.event.has_header
        and later.handling is None
        and distance(later.event) is Distance.CAUSE
        for later in entries
    )
