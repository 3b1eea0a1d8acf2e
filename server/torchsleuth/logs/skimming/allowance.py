"""Limits the lines that are parsed to a small share of a log, whatever it holds."""

from __future__ import annotations

from collections.abc import Sequence

_FULL = 4_000_000  # Characters: about 20,000 lines.
_OVERDRAFT = 2_000_000
_PER_LINE = 150
_SHARE = 200


def effort(lines: Sequence[str]) -> int:
    return sum(map(len, lines)) + _PER_LINE * len(lines)


class Allowance:
    """A parsing budget. Once spent, only new kinds of failure are read; once overdrawn, none."""

    def __init__(self) -> None:
        self.was_spent = False
        self._left = _FULL

    @property
    def is_spent(self) -> bool:
        return self._left <= 0

    @property
    def is_overdrawn(self) -> bool:
        return self._left <= -_OVERDRAFT

    def earn(self, text: str) -> None:
        self._left = min(_FULL, self._left + len(text) // _SHARE)

    def spend(self, lines: Sequence[str], pieces: int = 0) -> None:
        """`pieces` is how many parts the lines were cut into."""
        self._left -= effort(lines) + _PER_LINE * max(0, pieces - len(lines))

    def renew(self) -> None:
        self._left = _FULL
