"""Finds a sample's row by its contents, however the data was shuffled, split or filtered.

Clues are the values seen while a sample is fetched. One sample could match a row by chance, so a
pairing of clues with columns counts only if it also finds rows for several other samples, far more
often than chance would.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Dict, NamedTuple

from .tables import WHOLE_LINE, Row
from .values import MISSING, Plain, parts

Clues = Dict[str, Plain]

_FIRST_COLUMNS, _LAST_COLUMNS, _MOST_PARTS = 48, 16, 16
_MOST_PAIRS, _MOST_SEEDS, _MOST_LEVELS = 400, 12, 2000
_GREATEST_CHANCE = math.log(1e-5)
_SHORTEST_PHRASE = 12
# The most that a column's distribution of values may differ from that of the samples' labels.
_GREATEST_DISTANCE = 0.15


class Match(NamedTuple):
    """The sample is one of `rows`. `column` is the one that holds the offending value, if any."""

    rows: frozenset[int]
    column: str | None = None


class _Fit(NamedTuple):
    chance: float
    rows: frozenset[int]
    columns: frozenset[str]


class Index:
    """Maps the `wanted` values to rows, numbered across files. `starts` has each file's first."""

    def __init__(self, wanted: Iterable[Plain]) -> None:
        self.size = 0
        self.starts: dict[str, int] = {}
        self.columns: dict[str, list[str]] = {}
        self._places: dict[Plain, dict[str, set[int]]] = {value: {} for value in wanted}
        self._levels: dict[tuple[str, str], collections.Counter[Plain]] = {}

    def add(self, row: Row) -> None:
        if row.path not in self.starts:
            self.starts[row.path], self.columns[row.path] = self.size, list(row.cells)
        for column, value in _values_of(row):
            if value in self._places:
                self._places[value].setdefault(column, set()).add(self.size)
            levels = self._levels.get((row.path, column))
            if levels is None:
                levels = self._levels[row.path, column] = collections.Counter()
            if len(levels) <= _MOST_LEVELS:
                levels[value] += 1
        self.size += 1

    def rows_with(self, value: Plain, column: str) -> set[int]:
        return self._places.get(value, {}).get(column, set())

    def path_of(self, row: int) -> str:
        return max((start, path) for path, start in self.starts.items() if start <= row)[1]

    def locate(
        self, clues: Clues, others: Sequence[Clues], offending: Plain | None
    ) -> Match | None:
        pairs = self._pairs(clues, others)
        fits = [self._grown([seed, *pairs], [clues, *others]) for seed in pairs[:_MOST_SEEDS]]
        fits = sorted(
            (fit for fit in fits if fit.chance < _GREATEST_CHANCE), key=lambda f: f.chance
        )
        places = {} if offending is None else self._places.get(offending, {})
        for fit, (column, holders) in itertools.product(fits, places.items()):
            is_used = column in fit.columns or offending == MISSING
            if is_used and fit.rows <= holders:
                return Match(fit.rows, column)
        # A sample made of several rows, such as a window, cannot be pinned to one of them.
        path = self.path_of(min(fits[0].rows)) if fits else ""
        rivals = [fit for fit in fits if self.path_of(min(fit.rows)) == path]
        is_agreed = bool(fits) and all(fit.rows & fits[0].rows for fit in rivals)
        return Match(fits[0].rows) if is_agreed else None

    def locate_label(self, offending: Plain, levels: Mapping[Plain, int]) -> Match | None:
        """Matches by the label alone, if only one column has the same labels as the samples."""
        columns = self._places.get(offending, {})
        alike = [
            (path, column)
            for (path, column), own in self._levels.items()
            if column in columns and _is_drawn_from(levels, own)
        ]
        if len(alike) != 1:
            return None
        path, column = alike[0]
        return Match(frozenset(r for r in columns[column] if self.path_of(r) == path), column)

    def locate_gap(self, count: int) -> Match | None:
        """Matches by a missing number alone, if as many rows lack one as samples do."""
        numeric = {
            column
            for (_, column), levels in self._levels.items()
            if all(type(value) is not str or value == MISSING for value in levels)
        }
        gaps = {c: rows for c, rows in self._places.get(MISSING, {}).items() if c in numeric}
        rows = frozenset(row for own in gaps.values() for row in own)
        return Match(rows, next(iter(gaps))) if len(rows) == count else None

    def _pairs(self, clues: Clues, others: Sequence[Clues]) -> list[tuple[str, str]]:
        """Pairs each clue with each column that may be its source, the most selective first."""
        found = []
        for name, value in clues.items():
            values = [value, *(other[name] for other in others if name in other)]
            for column in self._places[value]:
                counts = [len(self.rows_with(own, column)) for own in values]
                if counts.count(0) <= _misses_allowed(values) and 2 * len(values) > len(others):
                    spread = len(set(values)) - counts.count(0)
                    found.append((sum(counts) / len(counts) / spread**2, name, column))
        return [(name, column) for _, name, column in sorted(found)[:_MOST_PAIRS]]

    def _grown(self, pairs: Sequence[tuple[str, str]], samples: Sequence[Clues]) -> _Fit:
        """Greedily adds pairs while the samples still match a row. `samples[0]` is the bad one."""
        rows: dict[int, set[int]] = {}
        chances = [math.log(self.size)] * len(samples)
        names, columns = set(), set()
        for name, column in pairs:
            if name in names or column in columns:
                continue
            holders = {
                at: self.rows_with(s[name], column) for at, s in enumerate(samples) if name in s
            }
            narrowed = {at: rows[at] & own if at in rows else own for at, own in holders.items()}
            kept = {at: own for at, own in narrowed.items() if own}
            if 0 in kept and len(narrowed) - len(kept) <= _misses_allowed(samples):
                names.add(name)
                columns.add(column)
                rows.update(kept)
                for at in kept:
                    count = len(holders[at])
                    chances[at] += math.log(count / self.size * _rarity(samples[at][name], count))
        # Samples that match the same row, as through a constant, count as evidence only once.
        distinct = {min(own): min(0, chances[at]) for at, own in rows.items()}
        chance = sum(distinct.values()) if len(distinct) > 1 else 0
        return _Fit(chance, frozenset(rows[0]), frozenset(columns))


def _values_of(row: Row) -> Iterator[tuple[str, Plain]]:
    cells = list(row.cells.items())
    for name, cell in cells[:_FIRST_COLUMNS] + cells[_FIRST_COLUMNS:][-_LAST_COLUMNS:]:
        yield from parts(cell, name, 0 if name == WHOLE_LINE else _MOST_PARTS)


def _misses_allowed(samples: Sequence[object]) -> int:
    """A few misses are allowed, as a library may parse an unusual cell differently."""
    return len(samples) // 8


def _rarity(value: Plain, count: int) -> float:
    """Estimates the chance that an unrelated column holds this value."""
    if isinstance(value, str):
        return 1e-3 if len(value) >= _SHORTEST_PHRASE else 1
    if isinstance(value, float):
        return 1e-2 if f"{value:.4g}" != f"{value:.6g}" else 0.2 if count == 1 else 1
    return 1


def _is_drawn_from(levels: Mapping[Plain, int], column: Mapping[Plain, int]) -> bool:
    drawn, total = sum(levels.values()), sum(column.values())
    if len(levels) < 2 or any(count > column.get(value, 0) for value, count in levels.items()):
        return False
    distance = sum(abs(levels.get(value, 0) / drawn - n / total) for value, n in column.items())
    # Excludes a column of row numbers, which holds every value exactly once.
    return distance / 2 <= _GREATEST_DISTANCE and max(levels.values()) > 1
