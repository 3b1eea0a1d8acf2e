"""From the ledger's entries to incidents: drops, merges and orders them, and folds the fallout."""

from __future__ import annotations

import re
from dataclasses import replace

from torchsleuth.logs.events import CUT_OFF, Event, Kind
from torchsleuth.logs.fallout import find_causes, is_cuda_error
from torchsleuth.logs.harmless import is_harmless, was_swallowed
from torchsleuth.logs.incident import Incident
from torchsleuth.logs.ledger import Entry, Ledger, words

_NAMES_NAN = re.compile(r"\bnan\b|non-?finite|invalid values|infinite", re.IGNORECASE)
_WORDS_COMPARED = 7


def group(ledger: Ledger) -> tuple[Incident, ...]:
    everything = sorted(ledger.entries.values(), key=lambda entry: entry.event.start)
    harmless = {e.key for e in everything if is_harmless(e, everything, ledger.last_progress)}
    entries = [entry for entry in everything if entry.key not in harmless]
    swallowed = {e.key for e in entries if was_swallowed(e, entries, ledger.last_progress)}
    entries = _without_echoes(entries, swallowed)
    entries, assertions, keys = _with_kernel_assertions(_with_diagnostic_lines(entries))
    follows = find_causes(entries, swallowed, assertions)
    return tuple(
        Incident(
            key=keys.get(entry.key, entry.key),
            exception=entry.event.exception,
            message=entry.event.message,
            frames=entry.event.frames,
            forward_frames=entry.event.forward_frames,
            kernel_assertions=tuple(assertions.get(entry.key, ())),
            count=entry.count,
            steps=entry.steps,
            rank=int(entry.event.stream) if entry.event.stream.isdecimal() else None,
            swallowed=entry.key in swallowed,
            follows=keys.get(cause, cause) if (cause := follows.get(entry.key)) else None,
            command=entry.event.command,
        )
        for entry in entries
    )


def _without_echoes(entries: list[Entry], swallowed: set[str]) -> list[Entry]:
    """Drops the entries that only say again, with less detail, what another one says."""
    kept = {entry.key: entry for entry in entries}
    for entry in entries:
        if entry.event.has_header and entry.event.message != CUT_OFF:
            continue
        others = (other for other in kept.values() if other.key != entry.key)
        original = next((other for other in others if _echoes(entry, other, swallowed)), None)
        if original is not None:
            del kept[entry.key]
            if entry.steps and not original.was_skipped:
                kept[original.key] = original.at_step(*entry.steps)
    return list(kept.values())


def _echoes(entry: Entry, other: Entry, swallowed: set[str]) -> bool:
    event, original = entry.event, other.event
    if event.kind is Kind.SKIPPED_STEP:
        return other.key in swallowed
    if event.kind is Kind.NAN_METRIC:
        if original.kind is Kind.NAN_METRIC:
            return original.start <= event.start and other.count >= entry.count
        return bool(original.frames and _NAMES_NAN.search(original.message))
    if event.kind is Kind.KERNEL_ASSERTION or original.kind is Kind.KERNEL_ASSERTION:
        return False
    is_within = event.places <= original.places
    if event.message == CUT_OFF:
        return is_within
    if not is_within or (event.frames and not original.frames):
        return False
    return _says_the_same(event, original) and (
        bool(original.frames) or original.kind is Kind.SKIPPED_STEP or original.start < event.start
    )


def _says_the_same(event: Event, original: Event) -> bool:
    # A summary cuts the message short, and a quotation runs on into the sentence around it.
    start = words(event.message, _WORDS_COMPARED)
    if not start:
        return event.exception == original.exception
    if event.message.endswith("..."):
        start = start.rpartition(" ")[0]
    said = words(original.message, 60)
    return start in said or (said.count(" ") > 1 and start.startswith(said))


def _with_diagnostic_lines(entries: list[Entry]) -> list[Entry]:
    """Adds to a vague CUDA error the line elsewhere in the log that says what it really was."""
    raised = [entry for entry in entries if entry.event.kind is Kind.EXCEPTION]
    vague = next((entry for entry in raised if is_cuda_error(entry.event)), None)
    clues = [
        entry.event.headline
        for entry in entries
        if entry.event.kind is Kind.UNSUPPORTED_GPU or "device-side assert" in entry.event.headline
    ]
    if raised:
        entries = [entry for entry in entries if entry.event.kind is not Kind.UNSUPPORTED_GPU]
    if vague is None or not clues or "device-side assert" in vague.event.message:
        return entries
    event = replace(vague.event, message=f"{vague.event.message}\n{clues[0]}")
    return [replace(entry, event=event) if entry is vague else entry for entry in entries]


def _with_kernel_assertions(
    entries: list[Entry],
) -> tuple[list[Entry], dict[str, list[str]], dict[str, str]]:
    """Gives each kernel assertion to the error that reported it.

    Also returns the assertions by entry, and the keys that incidents keep from the time when only
    their assertion had been printed.
    """
    errors = [
        e for e in entries if e.event.kind is not Kind.KERNEL_ASSERTION and is_cuda_error(e.event)
    ]
    errors = [entry for entry in errors if entry.event.frames] or errors
    assertions: dict[str, list[str]] = {}
    keys: dict[str, str] = {}
    owner: Entry | None = None
    kept = []
    for entry in entries:
        if entry.event.kind is not Kind.KERNEL_ASSERTION:
            kept.append(entry)
            continue
        if owner is None:
            owner = errors[0] if errors else entry
        elif owner.event.end < entry.event.start:  # This is another run, if it has its own error.
            later = (e for e in errors if e.event.start > entry.event.start and e.event.has_header)
            owner = next(later, owner) if owner.key in keys else owner
        if owner.key not in assertions and entry.event.start < owner.event.start:
            keys[owner.key] = entry.key
        assertions.setdefault(owner.key, []).append(entry.event.message)
        if owner is entry:
            kept.append(replace(entry, count=1))
    return kept, assertions, keys
