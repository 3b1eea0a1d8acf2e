"""The source lines that a report quotes, and what a fix would make of them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby, takewhile
from operator import eq
from textwrap import dedent

from torchsleuth.engine.fixing import Content, fixed_contents
from torchsleuth.findings import Fix, InputError, Location, bare_lines
from torchsleuth.source.project import Project

_TOKENS = re.compile(r"\w+|[ \t]+|.", re.DOTALL)
_MOST_COMPARED_TOKENS = 2000
_LONGEST_UNCHANGED = 120


@dataclass(frozen=True)
class Change:
    location: Location
    removed: list[str]
    added: list[str]


@dataclass(frozen=True)
class MarkedLine:
    """One line of a change, as pieces of text, each flagged if it differs from the other side."""

    is_removed: bool
    pieces: list[tuple[str, bool]]


def quoted_lines(place: Location, project: Project) -> list[str]:
    """The whole lines of a reported place; none when the source is not at hand."""
    if place.cell and (notebook := project.notebook(place.path)):
        lines = bare_lines("".join(filter(None, notebook.cells[place.cell - 1 : place.cell])))
        return lines[place.line - 1 : place.last_line]
    return project.lines(place.path)[place.line - 1 : place.last_line]


def changes(fix: Fix, project: Project) -> Iterator[Change]:
    try:
        contents = fixed_contents(fix.edits, project)
    except (InputError, ValueError):
        return
    for path, content in contents.items():
        for place, before, after in text_pairs(path, content, project):
            yield from _differences(place, bare_lines(before), bare_lines(after))


def marked_lines(change: Change) -> Iterator[MarkedLine]:
    """Marks what changed in each line, shortening long unchanged stretches."""
    lines = dedent("\n".join([*change.removed, *change.added])).split("\n")
    old, new = (
        _TOKENS.findall("".join(f"{line}\n" for line in side))
        for side in (lines[: len(change.removed)], lines[len(change.removed) :])
    )
    for is_removed, tokens, kept in zip((True, False), (old, new), _kept(old, new), strict=True):
        start = 0
        for end in (index for index, token in enumerate(tokens) if token == "\n"):
            pieces = []
            for is_kept, run in groupby(range(start, end), kept.__contains__):
                text = "".join(tokens[index] for index in run)
                pieces.append((_shortened(text) if is_kept else text, not is_kept))
            yield MarkedLine(is_removed, pieces)
            start = end + 1


def _kept(old: list[str], new: list[str]) -> tuple[set[int], set[int]]:
    """Returns the positions of the shared tokens, except spaces between two changes."""
    head, tail = _common_ends(old, new)
    blocks = [(0, 0, head), (len(old) - tail, len(new) - tail, tail)]
    before, after = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(before) + len(after) <= _MOST_COMPARED_TOKENS:
        matches = SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks()
        blocks += (
            (head + a, head + b, size)
            for a, b, size in matches
            if "".join(before[a : a + size]).strip()
        )
    return (
        {a + offset for a, _, size in blocks for offset in range(size)},
        {b + offset for _, b, size in blocks for offset in range(size)},
    )


def _shortened(text: str) -> str:
    end = _LONGEST_UNCHANGED // 3
    return text if len(text) <= _LONGEST_UNCHANGED else f"{text[:end]} ... {text[-end:]}"


def _differences(place: Location, old: list[str], new: list[str]) -> Iterator[Change]:
    # Matching is slow on a whole file, and a fix leaves most of it as it is.
    head, tail = _common_ends(old, new)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    for tag, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            line = replace(place, line=head + start + 1)
            yield Change(line, old[start:end], new[new_start:new_end])


def _common_ends(old: list[str], new: list[str]) -> tuple[int, int]:
    """How many items the two share at their start, and how many more at their end."""
    head = sum(takewhile(bool, map(eq, old, new)))
    return head, sum(takewhile(bool, map(eq, old[head:][::-1], new[head:][::-1])))


def text_pairs(
    path: str, content: Content, project: Project
) -> Iterator[tuple[Location, str, str]]:
    """A file's text before and after, or that of each changed cell."""
    notebook = project.notebook(path)
    if isinstance(content, str):
        yield Location(path, 1), project.text(path), content
    elif notebook:
        for number, (old, new) in enumerate(zip(notebook.cells, content.cells, strict=True), 1):
            if old != new:
                yield Location(path, 1, cell=number), old or "", new or ""
