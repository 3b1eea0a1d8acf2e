"""Measures how usual a piece of code is in its project. A slip tends to occur only once."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

_Phrase = tuple[str, ...]

_PROSE = re.compile(r'''""".*?"""|\'\'\'.*?\'\'\'|#[^\n]*''', re.DOTALL)
_TOKEN = re.compile(r"\w+|//|\*\*|\S")
_LENGTHS = (3, 5)


class Idiom:
    def __init__(self, texts: Iterable[str]) -> None:
        self._files = [_phrases_of_file(text) for text in texts]
        self._totals: dict[_Phrase, int] = {}

    def usualness(self, before: str, after: str) -> tuple[float, float]:
        """Returns the shares of the removed and of the added phrases that other lines also have."""
        old, new = _phrases_of_line(before), set(_phrases(_PROSE.sub("", after)))
        return self._share(old.keys() - new, old), self._share(new - old.keys(), old)

    def _share(self, phrases: set[_Phrase], own: Counter[_Phrase]) -> float:
        for phrase in phrases.difference(self._totals):
            self._totals[phrase] = sum(counts.get(phrase, 0) for counts in self._files)
        elsewhere = sum(self._totals[phrase] > own.get(phrase, 0) for phrase in phrases)
        return elsewhere / (len(phrases) or 1)


@lru_cache(maxsize=16)
def _phrases_of_file(text: str) -> Counter[_Phrase]:
    lines = _PROSE.sub("", text).splitlines()
    return Counter(phrase for line in lines for phrase in _phrases(line))


@lru_cache(maxsize=64)
def _phrases_of_line(line: str) -> Counter[_Phrase]:
    return Counter(_phrases(_PROSE.sub("", line)))


def _phrases(line: str) -> Iterator[_Phrase]:
    tokens = ["", *_TOKEN.findall(line), ""]
    for length in _LENGTHS:
        yield from zip(*(tokens[start:] for start in range(length)), strict=False)
