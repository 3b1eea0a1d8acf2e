"""Applies hunks to one file's bytes, which keep their encoding and line ends."""

from __future__ import annotations

import codecs
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

from torchsleuth.findings import InputError
from torchsleuth.patches.parsing import Hunk
from torchsleuth.source.reading import source_encoding

_BOM = "\ufeff"
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_LONGEST_QUOTE = 120


def with_hunks(data: bytes, hunks: Sequence[Hunk]) -> bytes:
    """Applies the hunks, or raises an `InputError` that names the one that does not apply."""
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding, "surrogateescape")
        return _patched(text, hunks, encoding).encode(encoding, "surrogateescape")
    except UnicodeError as error:
        raise InputError(f"its text cannot be held in the file's encoding, {encoding}") from error


def encoding_of(data: bytes) -> str:
    """Returns the file's encoding, in a form that keeps a byte order mark as a character."""
    with suppress(SyntaxError, LookupError):
        return _UTF_16.get(data[:2]) or source_encoding(data).removesuffix("-sig")
    return "utf-8"


def _patched(text: str, hunks: Sequence[Hunk], encoding: str) -> str:
    lines = _LINE.findall(text.removeprefix(_BOM))
    bare = [line.removesuffix("\n").removesuffix("\r") for line in lines]
    newline = "\r\n" if lines and lines[0].endswith("\r\n") else "\n"
    removed: set[int] = set()
    added: dict[int, list[str]] = defaultdict(list)
    drift = 0
    for number, hunk in enumerate(hunks, 1):
        try:
            at = _place(hunk, bare, drift, encoding)
        except InputError as error:
            raise InputError(f"hunk {number} {error}") from error
        drift = drift if hunk.start is None else at - hunk.start
        # A hunk that quotes carriage returns spells out the line ends that it wants.
        ending = "\n" if any(line.text.endswith("\r") for line in hunk.lines) else newline
        taken = set(added)
        for line in hunk.lines:
            if (line.sign == "-" and at in removed) or (line.sign == "+" and at in taken):
                raise InputError(f"hunk {number} overlaps an earlier one at line {at + 1}")
            if line.sign == "+":
                added[at].append(line.text.removeprefix(_BOM) + ending * line.ends)
                continue
            if line.sign == "-":
                removed.add(at)
            at += 1
    result = [
        line
        for at in range(len(lines) + 1)
        for line in (*added.get(at, ()), *(() if at in removed else lines[at : at + 1]))
    ]
    ended = (line if line.endswith("\n") else line + newline for line in result[:-1])
    return _BOM * _keeps_mark(text, hunks) + "".join([*ended, *result[-1:]])


def _keeps_mark(text: str, hunks: Sequence[Hunk]) -> bool:
    """A byte order mark stays, unless the patch itself adds or removes one."""
    signs = {line.sign for hunk in hunks for line in hunk.lines if line.text.startswith(_BOM)}
    return "+" in signs or (text.startswith(_BOM) and "-" not in signs)


def _side(hunk: Hunk, signs: str, encoding: str) -> list[str]:
    """Returns the hunk's lines with these signs, decoded as the file is.

    git writes the file's own bytes into a patch, whereas a language model writes characters.
    """
    texts = (line.text.removeprefix(_BOM) for line in hunk.lines if line.sign in signs)
    as_bytes = (text.removesuffix("\r").encode(encoding, "surrogateescape") for text in texts)
    return [data.decode(encoding, "surrogateescape") for data in as_bytes]


def _place(hunk: Hunk, lines: list[str], drift: int, encoding: str) -> int:
    """Finds the hunk's old lines. Its line number only chooses among exact matches."""
    old = _side(hunk, " -", encoding)
    if not old:
        if lines and (hunk.start is None or not 0 <= hunk.start + drift <= len(lines)):
            raise InputError("has no lines of context, and no line number within the file")
        return (hunk.start or 0) + drift if lines else 0
    places = _occurrences(old, lines)
    stated = [] if hunk.start is None else [hunk.start + drift, hunk.start]
    if chosen := [at for at in stated if at in places] or (len(places) == 1 and places):
        return chosen[0]
    if places:
        where = " and ".join(str(at + 1) for at in places[:2])
        raise InputError(f"fits at lines {where}; give it more context, or its right line number")
    new = _side(hunk, " +", encoding)
    if any(line.sign == "+" for line in hunk.lines) and _occurrences(new, lines):
        raise InputError("seems to be in the file already")
    raise InputError(_mismatch(old, lines))


def _occurrences(wanted: list[str], lines: list[str]) -> list[int]:
    """Returns each index at which the wanted lines occur, ignoring trailing space."""
    wanted, lines = [line.rstrip() for line in wanted], [line.rstrip() for line in lines]
    starts = (at for at, line in enumerate(lines) if line == wanted[0])
    return [at for at in starts if lines[at : at + len(wanted)] == wanted]


def _mismatch(old: list[str], lines: list[str]) -> str:
    """Describes the first difference at the place where most of the hunk's lines agree."""
    offsets = {line.strip(): n for n, line in enumerate(old) if line.strip()}
    starts = Counter(
        at - offsets[line.strip()] for at, line in enumerate(lines) if line.strip() in offsets
    )
    start = next((start for start, _ in starts.most_common() if start >= 0), None)
    if start is None:
        return f"expects {_quoted(next(filter(str.strip, old), ''))}, which is not in the file"
    for at, (expected, found) in enumerate(zip(old, lines[start:], strict=False), start + 1):
        if expected.rstrip() != found.rstrip():
            return f"expects {_quoted(expected)} at line {at}, which is {_quoted(found)}"
    return f"expects {_quoted(old[len(lines) - start])} after the file's last line"


def _quoted(line: str) -> str:
    return f"`{line[:_LONGEST_QUOTE]}`"
