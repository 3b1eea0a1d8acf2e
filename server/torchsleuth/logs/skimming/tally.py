"""Learns which failures a sign stands for, so that skipped lines still count as repeats."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from torchsleuth.logs.skimming.passages import Passage
from torchsleuth.logs.skimming.signs import MOST_TEMPLATES
from torchsleuth.logs.skimming.templates import Block

SAMPLES = 24  # Divides evenly where two, three, four or eight ranks print one failure.
# How many signs may come between an exception's name and its entry in the ledger.
_LONGEST_HELD = 1000


class _Mark(NamedTuple):
    template: int
    is_sample: bool


class Tally:
    """Templates are known by their hashes, and failures by their keys in the ledger."""

    def __init__(self) -> None:
        self._samples: dict[int, int] = {}
        self._failures: dict[int, tuple[str, ...]] = {}
        self._by_index: dict[int, _Mark] = {}
        self._by_position: dict[int, _Mark] = {}

    def __deepcopy__(self, memo: object) -> Tally:
        copy = Tally()
        vars(copy).update((name, dict(table)) for name, table in vars(self).items())
        return copy

    def start(self, passage: Passage) -> Counter[str]:
        """How often each failure came again in the lines that were passed over before this."""
        templates = Block("\n".join([*passage.lines, ""])).templates if passage.seen else []
        repeats: Counter[str] = Counter()
        for template, times in (passage.seen - Counter(templates)).items():
            repeats += self._shares(hash(template), times)
        if len(self._samples) > MOST_TEMPLATES:
            self._samples, self._failures = {}, {}
        self._by_position = dict(list(self._by_position.items())[-_LONGEST_HELD:])
        self._by_index = {
            index: self._mark(hash(template))
            for index, template in enumerate(templates)
            if template in passage.seen
        }
        return repeats

    def place(self, index: int, position: int) -> None:
        """The passage's line at `index` is, or holds, the cleaned line at `position`."""
        if mark := self._by_index.get(index):
            self._by_position[position] = mark

    def learn(self, position: int, key: str) -> None:
        mark = self._by_position.get(position)
        if mark and mark.is_sample and mark.template in self._samples:
            self._failures[mark.template] = (*self._failures.get(mark.template, ()), key)

    def usual_at(self, position: int) -> Counter[str]:
        """Returns the failures that the line would have counted as, had it been skipped."""
        mark = self._by_position.get(position)
        return self._shares(mark.template, 1) if mark else Counter()

    def _mark(self, template: int) -> _Mark:
        taken = self._samples.get(template, 0)
        self._samples[template] = min(taken + 1, SAMPLES)
        return _Mark(template, is_sample=taken < SAMPLES)

    def _shares(self, template: int, times: int) -> Counter[str]:
        found = Counter(self._failures.get(template, ()))
        return Counter(
            {key: round(times * n / self._samples[template]) for key, n in found.items()}
        )
