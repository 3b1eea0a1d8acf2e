"""Places in files."""

from __future__ import annotations

import re
from dataclasses import dataclass

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


def split_lines(text: str) -> list[str]:
    """Lines with their ends, as Python counts them: `str.splitlines` also cuts at form feeds."""
    return _LINE.findall(text)


def bare_lines(text: str) -> list[str]:
    """The same lines without their ends."""
    return [line.rstrip("\r\n") for line in split_lines(text)]


@dataclass(frozen=True, slots=True, order=True)
class Location:
    """A stretch of text. Lines and columns count from 1, columns in code points; the end is open.

    `path` is relative to the project root with forward slashes, or spelled as in the log when the
    source is not at hand. Column 0 means that only the line is known. `cell` is 0 outside
    notebooks, and in rules, which see a notebook as one text; the engine sets it last.
    """

    path: str
    line: int
    column: int = 0
    end_line: int = 0
    end_column: int = 0
    cell: int = 0

    @property
    def last_line(self) -> int:
        return max(self.line, self.end_line)

    def touches(self, other: Location) -> bool:
        """Whether the two share a line."""
        return (
            self.path == other.path
            and self.cell == other.cell
            and self.line <= other.last_line
            and other.line <= self.last_line
        )

    def __str__(self) -> str:
        cell = f":cell {self.cell}" if self.cell else ""
        return f"{self.path}{cell}:{self.line}"
