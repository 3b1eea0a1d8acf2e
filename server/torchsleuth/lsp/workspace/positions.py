"""Converts between torchsleuth's columns, in code points, and the client's, in code units."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from lsprotocol import types

from torchsleuth.findings import Location, bare_lines

_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


@lru_cache(maxsize=32)
def lines_of(text: str) -> Sequence[str]:
    return bare_lines(text)


def line_of(text: str, number: int) -> str:
    lines = lines_of(text)
    return lines[number - 1] if 1 <= number <= len(lines) else ""


class Positions:
    def __init__(self) -> None:
        self.use("utf-16")

    def use(self, encoding: str) -> None:
        self._codec, self._unit_bytes = _CODECS[encoding]

    def range(self, place: Location, text: str) -> types.Range:
        """Converts a place to a range. With no columns, that is its line less the indentation."""
        if place.column:
            start = self._position(text, place.line, place.column)
            return types.Range(start, self._position(text, place.last_line, place.end_column))
        line = line_of(text, place.line)
        indent = len(line) - len(line.lstrip())
        start = self._position(text, place.line, indent + 1)
        return types.Range(start, self._position(text, place.line, len(line) + 1))

    def column(self, position: types.Position, text: str) -> int:
        """Returns the column, from 1. A position past the end of its line counts as that end."""
        data = self._encoded(line_of(text, position.line + 1))
        before = data[: position.character * self._unit_bytes]
        return len(before.decode(self._codec, "replace")) + 1

    def _position(self, text: str, line: int, column: int) -> types.Position:
        before = line_of(text, line)[: max(column - 1, 0)]
        return types.Position(max(line - 1, 0), len(self._encoded(before)) // self._unit_bytes)

    def _encoded(self, text: str) -> bytes:
        return text.encode(self._codec, "replace")
