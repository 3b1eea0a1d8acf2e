"""What has changed in a file since it last worked, and the edits that undo each change."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import accumulate, product
from textwrap import dedent

from torchsleuth.blame.logical_lines import Line, Point, Text, Word
from torchsleuth.findings import Edit, Location, apply_edits

_LEAST_LIKENESS = 0.5
_MOST_COMPARISONS = 400
_MOST_EXACTLY_MATCHED = 2000


@dataclass(frozen=True, slots=True)
class Change:
    """`location` is what differs, as it stands now; for a deletion, the statement after it.

    `was` holds the earlier lines, and is empty for an addition. `names` are what the statement,
    then or now, binds or calls methods on; an attribute is there both as `self.head` and `head`.
    """

    location: Location
    was: str
    names: frozenset[str]
    undo: tuple[Edit, ...]
    is_deletion: bool = False


@dataclass(frozen=True, slots=True)
class _Hunk:
    """The earlier lines `old` have become the present lines `new`. Both are indices."""

    old: range
    new: range


def changes_between(path: str, earlier: str, now: str) -> list[Change]:
    """Returns the changes in source order.

    Comments, docstrings and layout are ignored. Text that cannot be tokenized gives no changes.
    """
    if earlier == now:
        return []
    try:
        old, new = Text(path, earlier), Text(path, now)
    except SyntaxError:
        return []
    changes = _Comparison(path, old, new).changes()
    with suppress(SyntaxError):
        undone = apply_edits(now, (edit for change in changes for edit in change.undo))
        if not changes or Text(path, undone).structure == old.structure:
            return changes
    # The undo edits did not restore the earlier structure, because the two texts indent their
    # blocks differently. Compare them again, this time with their layout.
    return _Comparison(path, old.with_layout(), new.with_layout()).changes()


class _Comparison:
    def __init__(self, path: str, old: Text, new: Text) -> None:
        self._path, self._old, self._new = path, old, new
        self._hunks = [part for hunk in _hunks(old.lines, new.lines) for part in self._split(hunk)]
        self._is_reindented = not old.heeds_layout and _indents_differ(old.lines, new.lines)

    def changes(self) -> list[Change]:
        changes = {hunk: self._change(hunk) for hunk in self._hunks}
        for part, whole in self._parts_of_others():
            if part in changes and whole in changes:
                undo = tuple(sorted({*changes.pop(part).undo, *changes[whole].undo}))
                changes[whole] = replace(changes[whole], undo=undo)
        return list(changes.values())

    def _lines(self, hunk: _Hunk) -> tuple[list[Line], list[Line]]:
        return [self._old.lines[i] for i in hunk.old], [self._new.lines[i] for i in hunk.new]

    def _split(self, hunk: _Hunk) -> Iterator[_Hunk]:
        """Splits a hunk into single statements, as far as each can be undone by itself."""
        old, new = self._lines(hunk)
        if list(map(_outline, old)) == list(map(_outline, new)):
            for i, j in zip(hunk.old, hunk.new, strict=True):
                if self._old.lines[i].clauses != self._new.lines[j].clauses:
                    yield _Hunk(range(i, i + 1), range(j, j + 1))
        elif not old and len({*map(_outline, new)}) == 1 and not new[0].opens_block:
            yield from (_Hunk(hunk.old, range(j, j + 1)) for j in hunk.new)
        elif pair := _closest_pair(old, new):
            i, j = pair
            yield from self._split(_Hunk(hunk.old[:i], hunk.new[:j]))
            yield from self._split(_Hunk(hunk.old[i : i + 1], hunk.new[j : j + 1]))
            yield from self._split(_Hunk(hunk.old[i + 1 :], hunk.new[j + 1 :]))
        else:
            yield hunk

    def _parts_of_others(self) -> Iterator[tuple[_Hunk, _Hunk]]:
        """Pairs hunks that must be undone together.

        These are the two ends of a moved statement, and a new last JSON item with the comma that it
        added to the line before.
        """
        is_json = self._path.endswith(".json")
        added = {_meaning(self._lines(h)[1]): h for h in self._hunks if not h.old}
        for hunk, following in zip(self._hunks, [*self._hunks[1:], None], strict=False):
            old, new = self._lines(hunk)
            if not new and _meaning(old) in added:
                yield hunk, added.pop(_meaning(old))
            elif following and is_json and _meaning(old).rstrip(" ,") == _meaning(new).rstrip(" ,"):
                yield hunk, following

    def _change(self, hunk: _Hunk) -> Change:
        old, new = self._lines(hunk)
        names = frozenset(name for line in (*old, *new) for name in line.names)
        if len(old) == len(new) == 1 and _outline(old[0]) == _outline(new[0]):
            return self._within_line(old[0], new[0], names)
        was = self._was(old[0].first, old[-1].last) if old else ""
        restored = "".join(self._restored(line, hunk.new.start) for line in old)
        if new:
            rows = self._place((new[0].first, 0), (new[-1].last + 1, 0))
            return Change(self._span(new), was, names, (Edit(rows, restored),))
        before, after = self._new.lines[: hunk.new.start], self._new.lines[hunk.new.start :]
        gap = (before[-1].last + 1 if before else after[0].first if after else 1, 0)
        place = self._span(after[:1] or before[-1:]) if before or after else self._place(gap, gap)
        undo = Edit(self._place(gap, gap), restored)
        return Change(place, was, names, (undo,), is_deletion=True)

    def _within_line(self, old: Line, new: Line, names: frozenset[str]) -> Change:
        head, tail = _common_ends(old.spelling, new.spelling)
        was, now = (line.words[head : len(line.words) - tail] for line in (old, new))
        # An insertion at the very start could not be ordered against a restored line before it.
        tail -= not head and not now
        # With the space around the words, which may be all that parts them from their neighbours.
        undo = Edit(
            self._place(*_middle(new, head, tail)), self._old.between(*_middle(old, head, tail))
        )
        was, now = (was or _beside(old, head), now or _beside(new, head))
        place = self._place(now[0].start, now[-1].end)
        return Change(place, self._was(was[0].start[0], was[-1].end[0]), names, (undo,))

    def _was(self, first: int, last: int) -> str:
        return dedent("\n".join(self._old.rows[first - 1 : last])).strip()

    def _restored(self, line: Line, at: int) -> str:
        """Returns an earlier line as whole rows, indented like today's lines near index `at`."""
        indent = line.indent
        if self._is_reindented:
            lines = self._new.lines
            outer = (i for i, other in enumerate(lines) if other.depth <= line.depth)
            nearest = min(outer, key=lambda i: (-lines[i].depth, abs(i - at + 0.5)))
            indent = lines[nearest].indent + "    " * (line.depth - lines[nearest].depth)
        rows = "\n".join(self._old.rows[line.first - 1 : line.last])
        return f"{indent}{rows[len(line.indent) :]}\n"

    def _span(self, lines: Sequence[Line]) -> Location:
        return self._place(lines[0].words[0].start, lines[-1].words[-1].end)

    def _place(self, start: Point, end: Point) -> Location:
        return Location(self._path, start[0], start[1] + 1, end[0], end[1] + 1)


def _hunks(old: list[Line], new: list[Line]) -> Iterator[_Hunk]:
    """Yields the differing runs of whole lines. Matching by clause ignores a split line."""
    first, second = ([clause for line in side for clause in line.clauses] for side in (old, new))
    old_at, new_at = (
        {start: i for i, start in enumerate(accumulate((len(x.clauses) for x in side), initial=0))}
        for side in (old, new)
    )
    done = (0, 0)
    for a, b, size in _matches(first, second):
        starts = ((a + k, b + k) for k in range(size + 1))
        shared = [(old_at[i], new_at[j]) for i, j in starts if i in old_at and j in new_at]
        if len(shared) > 1:
            yield _Hunk(range(done[0], shared[0][0]), range(done[1], shared[0][1]))
            done = shared[-1]
    yield _Hunk(range(done[0], len(old)), range(done[1], len(new)))


def _matches(old: Sequence[object], new: Sequence[object]) -> Iterator[tuple[int, int, int]]:
    head, tail = _common_ends(old, new)
    first, second = old[head : len(old) - tail], new[head : len(new) - tail]
    matcher = SequenceMatcher(None, first, second, autojunk=len(second) > _MOST_EXACTLY_MATCHED)
    yield 0, 0, head
    yield from ((head + a, head + b, size) for a, b, size in matcher.get_matching_blocks())
    yield len(old) - tail, len(new) - tail, tail


def _common_ends(old: Sequence[object], new: Sequence[object]) -> tuple[int, int]:
    def shared(one: Sequence[object], other: Sequence[object]) -> int:
        unequal = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
        return next(unequal, min(len(one), len(other)))

    head = shared(old, new)
    return head, shared(old[head:][::-1], new[head:][::-1])


def _closest_pair(old: list[Line], new: list[Line]) -> tuple[int, int] | None:
    if len(old) * len(new) > _MOST_COMPARISONS:
        return None
    likeness = {
        (i, j): SequenceMatcher(None, one.spelling, other.spelling).ratio()
        for (i, one), (j, other) in product(enumerate(old), enumerate(new))
        if _outline(one) == _outline(other)
    }
    alike = (pair for pair in likeness if likeness[pair] >= _LEAST_LIKENESS)
    return max(alike, key=likeness.__getitem__, default=None)


def _indents_differ(old: list[Line], new: list[Line]) -> bool:
    """Whether, at some nesting depth, the two texts use entirely different indentation."""
    first, second = ({(line.depth, line.indent) for line in side} for side in (old, new))
    depths = {depth for depth, _ in first} & {depth for depth, _ in second}
    return depths != {depth for depth, _ in first & second}


def _outline(line: Line) -> tuple[int, bool, str]:
    return line.depth, line.opens_block, line.layout


def _meaning(lines: list[Line]) -> str:
    return "\n".join(meaning for line in lines for _, meaning in line.clauses)


def _middle(line: Line, head: int, tail: int) -> tuple[Point, Point]:
    """Returns the range between the line's first `head` words and its last `tail` words."""
    words = line.words
    return (
        words[head - 1].end if head else words[0].start,
        words[-tail].start if tail else words[-1].end,
    )


def _beside(line: Line, index: int) -> tuple[Word, ...]:
    """Returns the word to underline when the words at `index` are missing."""
    return line.words[index : index + 1] or line.words[-1:]
