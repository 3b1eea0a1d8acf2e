"""Follows places from the text in which they were found to the text as it is now."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import lru_cache

from torchsleuth.findings import Edit, Finding, Fix, Location, apply_edits
from torchsleuth.lsp.workspace.documents import Content
from torchsleuth.lsp.workspace.positions import line_of, lines_of

_BEFORE_COMMENT = re.compile(r""" (?: "[^"]*" | '[^']*' | [^#] )* """, re.VERBOSE)
_MAX_COMPARED_PAIRS = 4_000_000


class Revision:
    """The edits between `basis` and now. A file missing from either side counts as unchanged."""

    def __init__(
        self, basis: Mapping[str, Content], current: Callable[[str], Content | None]
    ) -> None:
        self._basis = basis
        self._current = current

    def finding(self, finding: Finding) -> Finding:
        """The finding where it is now, less the fixes and the stops whose text was edited."""
        fixes = tuple(
            fix for fix in finding.fixes if all(self._is_intact(e.location) for e in fix.edits)
        )
        trail = tuple(stop for stop in finding.trail if not self.was_edited(stop.location))
        return replace(finding, fixes=fixes, trail=trail).relocated(self.place)

    def place(self, place: Location) -> Location:
        """Returns where a place is now. If its text is gone, the whole line that replaced it."""
        if not (change := self._change(place.path)):
            return place
        old, new = change
        before = _flat(place, old)
        moved = _shifted(before, _text(old), _text(new))
        if not self._is_intact(place):
            moved = _found_again(before, moved.line, _text(old), _text(new))
        return moved if isinstance(new, str) or not new.cells else new.to_cell(moved)

    @property
    def has_changes(self) -> bool:
        return any(map(self.has_changed, self._basis))

    def has_changed(self, path: str) -> bool:
        return self._change(path) is not None

    def was_edited(self, place: Location) -> bool:
        """Whether the code on its lines changed; layout and comments do not count."""
        if not (change := self._change(place.path)):
            return False
        flat = _flat(place, change[0])
        kept = _line_map(*map(_text, change)).kept
        return any(line not in kept for line in range(flat.line, flat.last_line + 1))

    def was_applied(self, fix: Fix) -> bool:
        """Whether the text now has every line of code that the fix adds, and none it removes."""
        paths = {edit.location.path for edit in fix.edits}
        return bool(paths) and all(self._was_applied_in(path, fix) for path in paths)

    def is_silenced(self, finding: Finding) -> bool:
        """Whether a comment on its lines, as they are now, ignores its rule."""
        place = finding.location
        if place is None or not (change := self._change(place.path)):
            return False
        flat, text = _flat(place, change[1]), _text(change[1])
        comment = re.compile(rf"torchsleuth:\s*ignore\[[^]]*\b{re.escape(finding.rule)}\b")
        return any(comment.search(line_of(text, n)) for n in range(flat.line, flat.last_line + 1))

    def _was_applied_in(self, path: str, fix: Fix) -> bool:
        if not (change := self._change(path)):
            return False
        old, new = change
        edits = [Edit(_flat(e.location, old), e.text) for e in fix.edits if e.location.path == path]
        texts = (_text(old), _text(new), apply_edits(_text(old), edits))
        codes = [[code for code in map(_code, lines_of(text)) if code] for text in texts]
        before, now, fixed = map(Counter, codes)
        if fixed == before:
            return _was_reordered(*codes)
        return not (fixed - before) - (now - before) and not (before - fixed) - (before - now)

    def _is_intact(self, place: Location) -> bool:
        if not (change := self._change(place.path)):
            return True
        old, new = map(_text, change)
        before = _flat(place, change[0])
        after = _shifted(before, old, new)
        return (
            not self.was_edited(place)
            and _through(before, old) == _through(after, new)
            # A fix that inserts a line copies the next line's indentation, so that must match.
            and _indentation(old, before.line) == _indentation(new, after.line)
        )

    def _change(self, path: str) -> tuple[Content, Content] | None:
        old, new = self._basis.get(path), self._current(path)
        return None if old is None or new is None or old == new else (old, new)


class _LineMap:
    """`moved` gives every old line its new number; `kept` are those whose code is the same."""

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        self.moved: dict[int, int] = {}
        self.kept: set[int] = set()
        start = _common_start(old, new)
        end = _common_start(old[start:][::-1], new[start:][::-1])
        self._keep(0, 0, start)
        # One line more: an edit may end at the start of the line after the last.
        self._keep(len(old) - end, len(new) - end, end + 1)
        before = [_code(line) for line in old[start : len(old) - end]]
        after = [_code(line) for line in new[start : len(new) - end]]
        self._match(before, after, start, len(new))

    def _match(self, before: list[str], after: list[str], start: int, length: int) -> None:
        is_small = len(before) * len(after) <= _MAX_COMPARED_PAIRS
        whole = [("replace", 0, len(before), 0, len(after))]
        blocks = SequenceMatcher(None, before, after).get_opcodes() if is_small else whole
        removed: list[int] = []
        added: dict[str, list[int]] = {}
        for kind, old_start, old_end, new_start, new_end in blocks:
            if kind == "equal":
                self._keep(start + old_start, start + new_start, old_end - old_start)
                continue
            for index in range(old_start, old_end):
                nearest = min(new_start + index - old_start, max(new_end - 1, new_start))
                self.moved[start + index + 1] = max(min(start + nearest + 1, length), 1)
            removed += range(old_start, old_end)
            for index in range(new_start, new_end):
                added.setdefault(after[index], []).append(index)
        for index in removed:  # Lines that were moved rather than changed.
            if added.get(before[index]):
                self._keep(start + index, start + added[before[index]].pop(0), 1)

    def _keep(self, old_start: int, new_start: int, count: int) -> None:
        lines = range(old_start + 1, old_start + count + 1)
        self.moved.update(zip(lines, range(new_start + 1, new_start + count + 1), strict=True))
        self.kept.update(lines)


@lru_cache(maxsize=16)
def _line_map(old: str, new: str) -> _LineMap:
    return _LineMap(lines_of(old), lines_of(new))


def _was_reordered(before: list[str], now: list[str], fixed: list[str]) -> bool:
    """For a fix that only moves lines: whether they now stand in its order."""
    start = _common_start(before, fixed)
    moved = fixed[start : len(fixed) - _common_start(before[::-1], fixed[::-1])]

    def count(lines: list[str]) -> int:
        return "\n".join(["", *lines, ""]).count("\n".join(["", *moved, ""]))

    return bool(moved) and count(now) > count(before)


def _common_start(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _code(line: str) -> str:
    match = _BEFORE_COMMENT.match(line)
    return "".join((match[0] if match else line).split())


def _text(content: Content) -> str:
    return content if isinstance(content, str) else content.text


def _flat(place: Location, content: Content) -> Location:
    return content.from_cell(place) if place.cell and not isinstance(content, str) else place


def _shifted(place: Location, old: str, new: str) -> Location:
    shift = _line_map(old, new).moved.get(place.line, place.line) - place.line
    end_line = place.end_line and place.end_line + shift
    return replace(place, line=place.line + shift, end_line=end_line)


def _through(place: Location, text: str) -> list[str]:
    """The place's lines, from the first one's start to the place's end."""
    *lines, last = (line_of(text, number) for number in range(place.line, place.last_line + 1))
    return [*lines, last[: place.end_column - 1] if place.column else last]


def _indentation(text: str, number: int) -> str:
    line = line_of(text, number)
    return line.removesuffix(line.lstrip())


def _found_again(place: Location, line: int, old: str, new: str) -> Location:
    is_within_line = place.column and place.last_line == place.line
    snippet = _through(place, old)[0][place.column - 1 :] if is_within_line else ""
    start = line_of(new, line).find(snippet) + 1 if snippet else 0
    if not start:
        return Location(place.path, line)
    return Location(place.path, line, start, line, start + len(snippet))
