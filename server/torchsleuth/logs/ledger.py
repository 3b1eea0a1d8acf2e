"""Counts the repeats of each failure, in bounded memory."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import blake2s

from torchsleuth.logs.chains import wraps_another
from torchsleuth.logs.events import CUT_OFF, Event, Kind
from torchsleuth.logs.notices import step_in

MOST_ENTRIES = 200
_NEARBY_LINES = 3
_WORDS_COMPARED = 4
_WORD = re.compile(r"[^\W\d_]{2,}")


@dataclass(frozen=True)
class Entry:
    """A failure as it first appeared, and what its repeats add.

    `last` is the last repeat's last line, and `was_skipped` says that a notice of a skipped step
    stands beside one of them. `handling` is the key of the failure whose handler raised it.
    """

    key: str
    event: Event
    last: int
    count: int = 1
    steps: tuple[int, int] | None = None
    was_skipped: bool = False
    handling: str | None = None

    def at_step(self, *steps: int | None) -> Entry:
        known = [step for step in (*steps, *(self.steps or ())) if step is not None]
        return replace(self, steps=(min(known), max(known))) if known else self


class Ledger:
    """Past `MOST_ENTRIES` distinct failures, it keeps the earliest ones and the latest."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.last_progress = -1
        self.is_full = False
        self._recent_skips: list[Event] = []

    def __deepcopy__(self, memo: object) -> Ledger:
        copy = Ledger()
        copy.entries, copy.last_progress = dict(self.entries), self.last_progress
        copy.is_full, copy._recent_skips = self.is_full, list(self._recent_skips)
        return copy

    def enter(self, event: Event) -> str:
        handling = self.enter(event.handling) if event.handling else None
        key = key_of(event)
        if known := self.entries.get(key):
            first = known.event
            if event.has_header and not first.has_header:
                first = replace(event, start=first.start)
            entry = replace(known, event=first, count=known.count + 1, last=event.end)
        else:
            entry = Entry(key, event, event.end, handling=handling)
            if len(self.entries) >= MOST_ENTRIES:
                del self.entries[list(self.entries)[MOST_ENTRIES // 2]]
                self.is_full = True
        entry = entry.at_step(event.step)
        if event.kind is Kind.SKIPPED_STEP:
            self._recent_skips = [*self._recent_skips[-3:], event]
        elif event.frames:
            for skip in list(self._recent_skips):
                if event.start - _NEARBY_LINES <= skip.start <= event.end + _NEARBY_LINES:
                    entry = replace(entry, was_skipped=True).at_step(skip.step)
                    self._recent_skips.remove(skip)
            if re.search("error|exception|fail", event.preface, re.IGNORECASE):
                entry = entry.at_step(step_in(event.preface))
        self.entries[key] = entry
        return key

    def repeat(self, counts: Mapping[str, int]) -> None:
        for key in counts.keys() & self.entries.keys():
            entry = self.entries[key]
            self.entries[key] = replace(entry, count=entry.count + counts[key])

    def holds_whole_of(self, event: Event) -> bool:
        """Whether the event is only a piece of a known failure, as where skimming cut a flood."""
        if key_of(event) in self.entries:
            return False
        is_unfinished = event.message == CUT_OFF or wraps_another(event, is_glued=False)
        start, places = words(event.message, _WORDS_COMPARED), event.places
        reworded = "\n" + event.headline
        return any(
            whole.message.endswith(reworded)
            or (places <= whole.places and (is_unfinished or start in words(whole.message, 60)))
            for whole in (entry.event for entry in self.entries.values())
            if whole.frames
        )

    def loss_recovered(self, name: str, line: int) -> None:
        """Forgets a NaN loss that is finite again, since mixed precision skips such steps."""
        key = _digest(Kind.NAN_METRIC.name, name)
        if key in self.entries and self.entries[key].last < line:
            del self.entries[key]


@lru_cache(maxsize=4 * MOST_ENTRIES)  # Each entry is compared with every other.
def words(text: str, limit: int) -> str:
    """The start of a message without its numbers and punctuation, which vary between repeats."""
    return " ".join(_WORD.findall(text[:400].lower())[:limit])


def key_of(event: Event) -> str:
    if event.kind is Kind.NAN_METRIC:
        return _digest(event.kind.name, event.message.partition(" is ")[0])
    if event.kind is Kind.SKIPPED_STEP:
        return _digest(event.kind.name)
    if event.kind is Kind.KERNEL_ASSERTION:
        return _digest(event.kind.name, words(event.message.rpartition("Assertion")[2], 20))
    frame = event.user_frame or (event.frames[-1] if event.frames else None)
    place = f"{frame.path}:{frame.line}" if frame else ""
    first_line = re.sub(r"'[^']*'", "", event.message.partition("\n")[0])
    return _digest(event.exception.rpartition(".")[2], words(first_line, 4 if frame else 6), place)


def _digest(*parts: str) -> str:
    return blake2s("\0".join(parts).encode(errors="replace"), digest_size=6).hexdigest()
