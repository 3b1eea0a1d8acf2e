"""The stretches of a log that are worth parsing, and the dropping of repeated ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

_MOST_POSTPONED = 16


@dataclass
class Passage:
    """Consecutive lines. With `is_last`, the lines after them were skipped.

    A sign is a template that may belong to a failure. `seen` counts the signs since the previous
    passage, both in these lines and before them. `repeats` are the familiar signs for which it was
    cut out, and `is_news` says that it also has others. With `is_excerpt`, it may start or end in
    the middle of a traceback.
    """

    lines: list[str] = field(default_factory=list)
    seen: Counter[bytes] = field(default_factory=Counter)
    repeats: set[bytes] = field(default_factory=set)
    is_news: bool = False
    is_excerpt: bool = False
    is_last: bool = False


class Postponed:
    """Holds back passages that repeat a failure, to parse only the one with the last step."""

    def __init__(self) -> None:
        self._passages: list[Passage] = []

    def add(self, passage: Passage) -> Iterator[Passage]:
        """Adds a passage, and yields those that must be parsed now, in order."""
        kept, later = [passage], set(passage.repeats)
        for earlier in reversed(self._passages):
            if earlier.repeats <= later:
                kept[-1].seen.update(earlier.seen)
            else:
                kept.append(earlier)
                later |= earlier.repeats
        self._passages = kept[::-1]
        yield from self.release(keep=0 if passage.is_news else _MOST_POSTPONED)

    def release(self, keep: int = 0) -> Iterator[Passage]:
        while len(self._passages) > keep:
            yield self._passages.pop(0)
