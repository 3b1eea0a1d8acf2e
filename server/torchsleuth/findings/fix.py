"""Edits that repair a finding."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from torchsleuth.findings.command_line import Rewording
from torchsleuth.findings.location import Location, split_lines

Safety = Literal["safe", "unsafe"]
Outcome = Literal[
    "reproduced",
    "passed",
    "next-failure",
    "hidden",
    "not-reached",
    "not-reproduced",
    "failed",
    "completed",
]


@dataclass(frozen=True, slots=True, order=True)
class Edit:
    """Replaces `location`, which has both its ends, by `text`, whose lines end in a line feed."""

    location: Location
    text: str


@dataclass(frozen=True, slots=True)
class Fix:
    """Edits that apply together or not at all.

    A safe one keeps the program's meaning on every path and under every flag, which the values
    of one run cannot show. Any other states its `assumption`. `outcome` is that of a replay with
    these edits, or None if none has tried them. One that changes the `command` has no edits.
    `got_further` says of a `next-failure` that the replay got past the finding's own failure.
    """

    title: str
    edits: tuple[Edit, ...]
    assumption: str | None = None
    outcome: Outcome | None = None
    command: tuple[Rewording, ...] = ()
    got_further: bool = False

    @property
    def safety(self) -> Safety:
        return "safe" if self.assumption is None else "unsafe"


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """`text` after edits that do not overlap. New lines end as the text's first line does."""
    lines = split_lines(text)
    starts = [0, *accumulate(map(len, lines))]
    newline = (lines[0][len(lines[0].rstrip("\r\n")) :] if lines else "") or "\n"

    def offset(line: int, column: int) -> int:
        return min(starts[min(line - 1, len(lines))] + column - 1, len(text))

    pieces, done = [], 0
    for edit in sorted(set(edits)):
        place = edit.location
        start = offset(place.line, place.column)
        if start < done:
            raise ValueError(f"edits overlap at {place}")
        pieces.append(text[done:start])
        if place.line > len(lines) and edit.text and "".join(pieces)[-1:] not in "\r\n":
            pieces.append(newline)  # A line is added after a last line that has no end.
        pieces.append(edit.text.replace("\r\n", "\n").replace("\n", newline))
        done = offset(place.end_line, place.end_column)
    return "".join([*pieces, text[done:]])
