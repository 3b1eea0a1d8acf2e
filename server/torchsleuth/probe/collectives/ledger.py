"""Records each rank's collectives in a file of its own, and matches them by group and number.

A rank writes its entry before it reads the others', so if two disagree, at least one notices before
it enters the collective. There is no timeout: a slow rank has simply not written yet.
"""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any, Dict, NamedTuple

from .whereabouts import Entry

LEFT = "left"
# No rank can finish one of these until every rank has started it.
_NEED_ALL = ("all_reduce", "all_gather", "all_to_all", "barrier", "reduce_scatter")

Row = Dict[int, Entry]


class Mismatch(NamedTuple):
    """`first` is where the ranks began to make matching calls from different lines, if earlier."""

    row: Row
    first: Row


class CollectiveLedger:
    """Not thread-safe. Each line of a file holds only the fields that changed since the last."""

    def __init__(self, stem: str, rank: int, size: int) -> None:
        self._stem, self._rank, self._size = stem, rank, size
        self._own = os.open(f"{stem}-{rank}", os.O_WRONLY | os.O_APPEND)
        self._files: dict[int, int] = {}
        self._unread: dict[int, bytes] = {}
        self._rows: dict[tuple[str, int], Row] = {}
        self._apart: dict[str, Row] = {}
        self.latest: Row = {}

    def write(self, entry: Entry) -> None:
        before = self.latest.get(self._rank, {})
        changes = {k: v for k, v in entry.items() if k not in before or before[k] != v}
        os.write(self._own, json.dumps(changes).encode("ascii") + b"\n")
        self._take(self._rank, changes)

    def close(self) -> None:
        for file in (self._own, *self._files.values()):
            os.close(file)

    def mismatch(self, among: set[tuple[str, int]] | None = None) -> Mismatch | None:
        for rank in range(self._size):
            if rank != self._rank:
                self._read(rank)
        left = {rank: entry for rank, entry in self.latest.items() if entry["operation"] == LEFT}
        for (group, number), row in self._rows.items():
            if among is not None and (group, number) not in among:
                continue
            members = next(iter(row.values()))["members"]
            whole = {**{rank: left[rank] for rank in members if rank in left}, **row}
            if _differ(whole, "operation", "size", "root"):
                return Mismatch(whole, self._apart.get(group, {}))
        return self._crossing()

    def is_behind(self, rank: int) -> bool:
        self._read(rank)
        has_left = self.latest.get(rank, {}).get("operation") == LEFT
        return has_left or any(rank in row and self._rank not in row for row in self._rows.values())

    def _crossing(self) -> Mismatch | None:
        """Finds a deadlock across groups: two ranks each wait for the other in another group."""
        own = self.latest.get(self._rank)
        for rank, other in self.latest.items():
            if own and self._awaits(own, rank) and self._awaits(other, self._rank):
                return Mismatch({self._rank: own, rank: other}, {})
        return None

    def _awaits(self, entry: Entry, rank: int) -> bool:
        row = self._rows.get((entry["group"], entry["number"]))
        is_blocked = entry["blocks"] and entry["operation"] in _NEED_ALL
        return bool(is_blocked and row and rank in entry["members"] and rank not in row)

    def _read(self, rank: int) -> None:
        if rank not in self._files:
            with contextlib.suppress(FileNotFoundError):
                self._files[rank] = os.open(f"{self._stem}-{rank}", os.O_RDONLY)
        chunk = os.read(self._files[rank], 2**16) if rank in self._files else b""
        while chunk:
            *lines, self._unread[rank] = (self._unread.get(rank, b"") + chunk).split(b"\n")
            for line in lines:
                self._take(rank, json.loads(line))
            chunk = os.read(self._files[rank], 2**16)

    def _take(self, rank: int, changes: dict[str, Any]) -> None:
        entry = self.latest[rank] = {**self.latest.get(rank, {}), **changes}
        if self._rank not in entry["members"]:
            return
        group, key = entry["group"], (entry["group"], entry["number"])
        row = self._rows.setdefault(key, {})
        row[rank] = entry
        if len(row) == len(entry["members"]) and not _differ(row, "operation", "size", "root"):
            del self._rows[key]
            if _differ(row, "stack", "position"):
                self._apart.setdefault(group, row)
            else:
                self._apart.pop(group, None)


def _differ(row: Row, *fields: str) -> bool:
    """Whether the ranks differ in any of the fields. None matches every value."""
    first, *others = row.values()
    pairs = ((first[field], other[field]) for other in others for field in fields)
    return any(None not in pair and pair[0] != pair[1] for pair in pairs)
