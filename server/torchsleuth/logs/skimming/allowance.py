"""Bounds the lines that are looked at closely to a small share of a log, whatever it holds."""

from __future__ import annotations

from collections.abc import Sequence

_FULL = 5_000_000  # Characters: about 30,000 lines.
_PER_LINE = 100
_SHARE = 200


class Allowance:
    """Once it is spent, only new kinds of failure are read; once it is overdrawn, none are."""

    def __init__(self) -> None:
        self.was_spent = False
        self._left = _FULL

    @property
    def is_spent(self) -> bool:
        return self._left <= 0

    @property
    def is_overdrawn(self) -> bool:
        return self._left <= -_FULL

    def earn(self, text: str) -> None:
        self._left = min(_FULL, self._left + len(text) // _SHARE)

    def spend(self, lines: Sequence[str], pieces: int = 0) -> None:
        """`pieces` is how many parts the lines were cut into."""
        self._left -= sum(map(len, lines)) + _PER_LINE * max(len(lines), pieces)

    def renew(self) -> None:
        self._left = _FULL
