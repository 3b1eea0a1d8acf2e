"""Finds the line that a frame quotes, in a file that may have changed since the log was written."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from enum import IntEnum

from torchsleuth.logs import Frame

_EATEN = str.maketrans("'", '"', " \t_*`\\")
_DEFINITION = re.compile(r"(\s*)(?:async\s+)?def\s+(\w+)")
_SHORTEST_PART = 12
_LEAST_SIMILARITY = 0.55
_NEARBY_LINES = 40
_LONGEST_COMPARED = 200
_MOST_COMPARISONS = 10_000


class Fit(IntEnum):
    """How well a file matches a frame, from worst to best."""

    CONTRADICTED = 0  # Neither the quoted source nor the function is there.
    FUNCTION_ONLY = 1
    EDITED = 2
    UNCHECKED = 3  # The frame quotes nothing, and nothing speaks against its line number.
    MOVED_SOMEWHERE = 4  # The quoted source is there more than once.
    MOVED = 5
    IN_PLACE = 6


@dataclass(frozen=True)
class Sighting:
    fit: Fit
    line: int


def squeezed(text: str) -> str:
    """Text without the characters that markdown eats or that retyping changes."""
    return text.translate(_EATEN).lower()


def _is_quoted(line: str, quote: str) -> bool:
    """Whether a quote matches a line. Both must be `squeezed`.

    A common prefix is enough: a boxed traceback cuts quotes short, and a flattened one leaves other
    text after them.
    """
    if line == quote:
        return bool(line)
    shorter = min(len(line), len(quote))
    return shorter >= _SHORTEST_PART and line[:shorter] == quote[:shorter]


class Comparer:
    """Looks for similar lines. That is slow, so the comparisons per log are limited."""

    def __init__(self) -> None:
        self._left = _MOST_COMPARISONS

    def most_like(self, quote: str, near: int, texts: Iterable[tuple[int, str]]) -> int | None:
        if self._left <= 0:
            return None
        matcher = SequenceMatcher(None, b=quote[:_LONGEST_COMPARED])
        best, highest = None, _LEAST_SIMILARITY
        for number, text in sorted(texts, key=lambda each: abs(each[0] - near))[: self._left]:
            self._left -= 1
            matcher.set_seq1(text[:_LONGEST_COMPARED])
            penalty = min(abs(number - near), 100) / 1000
            if matcher.quick_ratio() - penalty > highest < (score := matcher.ratio() - penalty):
                best, highest = number, score
        return best


class QuotedFile:
    """One file, indexed for the many frames that may quote it."""

    def __init__(self, lines: Sequence[str], comparer: Comparer) -> None:
        self._lines = lines
        self._comparer = comparer
        self._texts = dict(enumerate(map(squeezed, lines), 1))
        self._bodies: dict[str, set[int]] = {}
        self._by_start: dict[str, list[int]] = defaultdict(list)
        for number, text in self._texts.items():
            self._by_start[text[:_SHORTEST_PART]].append(number)

    def lines_quoted_by(self, quote: str) -> list[int]:
        alike = self._by_start.get(quote[:_SHORTEST_PART], ()) if quote else ()
        return [number for number in alike if _is_quoted(self._texts[number], quote)]

    def find(self, frame: Frame) -> Sighting:
        if frame.function not in self._bodies:
            self._bodies[frame.function] = _lines_of_function(frame.function, self._lines)
        body = self._bodies[frame.function]
        quote = squeezed(frame.source.rstrip("\u2026"))
        if quote:
            sighting = self._verbatim(frame, quote, body) or self._edited(frame, quote, body)
            return sighting or _in_function(frame, body)
        if frame.line in (body if frame.function.isidentifier() else self._texts):
            return Sighting(Fit.UNCHECKED, frame.line)
        return _in_function(frame, body)

    def _verbatim(self, frame: Frame, quote: str, body: set[int]) -> Sighting | None:
        is_here = _is_quoted(self._texts.get(frame.line, ""), quote)
        if is_here and (frame.line in body or not body):
            return Sighting(Fit.IN_PLACE, frame.line)
        same = self.lines_quoted_by(quote)
        same = [number for number in same if self._texts[number] == quote] or same
        same = [number for number in same if number in body] or same
        if not same:
            return None
        nearest = min(same, key=lambda number: abs(number - frame.line))
        if nearest == frame.line:
            return Sighting(Fit.IN_PLACE, nearest)
        return Sighting(Fit.MOVED if len(same) == 1 else Fit.MOVED_SOMEWHERE, nearest)

    def _edited(self, frame: Frame, quote: str, body: set[int]) -> Sighting | None:
        nearby = range(frame.line - _NEARBY_LINES, frame.line + _NEARBY_LINES)
        code = (
            (number, text)
            for number in (body if frame.function.isidentifier() else nearby)
            if (text := self._texts.get(number, ""))[:1] not in ("", "#")
        )
        best = self._comparer.most_like(quote, frame.line, code)
        return None if best is None else Sighting(Fit.EDITED, best)


def _in_function(frame: Frame, body: set[int]) -> Sighting:
    if not body:
        return Sighting(Fit.CONTRADICTED, frame.line)
    if frame.line in body:
        return Sighting(Fit.FUNCTION_ONLY, frame.line)
    starts = (number for number in body if number - 1 not in body)
    return Sighting(Fit.FUNCTION_ONLY, min(starts, key=lambda number: abs(number - frame.line)))


def _lines_of_function(name: str, lines: Sequence[str]) -> set[int]:
    """The lines of every function with this name, found by indentation without parsing."""
    wanted, body = squeezed(name), set()
    depth: int | None = None
    for number, line in enumerate(lines, 1):
        code = line.lstrip()
        if depth is not None and code[:1] not in ")#" and len(line) - len(code) <= depth:
            depth = None
        if depth is None and (found := _DEFINITION.match(line)) and squeezed(found[2]) == wanted:
            depth = len(found[1])
        if depth is not None:
            body.add(number)
    return body
