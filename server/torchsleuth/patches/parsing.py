"""Reads unified diffs as git, `diff -u` and language models write them.

Models miscount the lines of a hunk, and a parser that trusts the counts silently drops changes.
So the counts are ignored here, and a hunk runs until the next header.
"""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from torchsleuth.findings import InputError

_RANGES = re.compile(r"@@ *-(\d{1,9})(?:,(\d+))? +\+\d")
_AFTER_HUNK = re.compile(
    r"@@|diff -|Index: |Only in |Binary files |```+\s*$|(?:From|commit) [0-9a-f]{40}"
)
_SIGNATURE = re.compile(r"-- \r?\n\d+\.\d+")
_GIT_NAMES = re.compile(r'diff --git ("?(?:\w/)?(.+?)"?) ("?(?:\w/)?\2"?)$')
_GIT_HEADER_LINES = ("diff --git ", "index ", "new ", "deleted ", "rename ", "copy ")
_GIT_MOVE = re.compile(r"(rename|copy) (from|to) (.+)")
_NOT_TEXT = re.compile(r"GIT binary patch|Binary files |(?:.* file mode|index \S+) 1[26]0000$")
_DATE = re.compile(r"\t| +(?=\d{4}-\d\d-\d\d \d\d:)")
_EPOCH = re.compile(r"1970-01-01 |1969-12-31 ")
_NO_FILE = "/dev/null"


@dataclass(frozen=True)
class Line:
    """`sign` is a space, `-` or `+`. `ends` is false for a file's last line without a line feed."""

    sign: str
    text: str
    ends: bool = True


@dataclass(frozen=True)
class Hunk:
    """A hunk. `start` is how many lines of the old file precede it, if its header says."""

    lines: tuple[Line, ...]
    start: int | None


@dataclass
class FileDiff:
    """`old` and `new` are spelled as in the patch, with any prefix such as `a/`."""

    old: str = ""
    new: str = ""
    creates: bool = False
    deletes: bool = False
    renames: bool = False
    copies: bool = False
    is_from_git: bool = False
    hunks: list[Hunk] = field(default_factory=list)


def decoded(data: bytes) -> str:
    """Decodes a patch, which may be UTF-16 from PowerShell.

    Bytes that are not UTF-8 are kept, so that they match their file.
    """
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    return data.decode("utf-8", "surrogateescape")


def parse_patch(text: str) -> list[FileDiff]:
    lines = _lines_of(text)
    diffs: list[FileDiff] = []
    at = 0
    while at < len(lines):
        line = lines[at]
        is_in_git_header = bool(diffs) and diffs[-1].is_from_git and not diffs[-1].hunks
        if _NOT_TEXT.match(line):
            raise InputError("the patch changes a binary file, a link or a submodule")
        if line.startswith("diff --git "):
            names = _GIT_NAMES.match(line)
            old, new = (_unquoted(names[1]), _unquoted(names[3])) if names else ("", "")
            diffs.append(FileDiff(old, new, is_from_git=True))
        elif _names_files(lines, at):
            if not (is_in_git_header and lines[at - 1].startswith(_GIT_HEADER_LINES)):
                diffs.append(FileDiff())
            _read_names(diffs[-1], line[4:], lines[at + 1][4:])
            # The first hunk may lack its header.
            at = _read_hunk(diffs[-1], lines, at + 1) - 1
        elif line.startswith("@@"):
            if not diffs:
                break
            at = _read_hunk(diffs[-1], lines, at) - 1
        elif is_in_git_header:
            _read_git_header(diffs[-1], line)
        at += 1
    if not diffs:
        raise InputError(
            "the patch is not a unified diff: each file needs the lines "
            "`--- a/PATH` and `+++ b/PATH`, and then hunks that start with `@@`"
        )
    return diffs


def _lines_of(text: str) -> list[str]:
    """Splits into lines, dropping CRs only if the headers show that the patch itself is CRLF."""
    is_crlf = re.search(r"^(?:\+\+\+ |diff --git ).*\r$", text, re.MULTILINE)
    lines = text.removeprefix("\ufeff").split("\n")
    return [line.removesuffix("\r") for line in lines] if is_crlf else lines


def _names_files(lines: Sequence[str], at: int) -> bool:
    return [line[:4] for line in lines[at : at + 2]] == ["--- ", "+++ "]


def _ends_hunk(lines: Sequence[str], at: int) -> bool:
    if at == len(lines) or _AFTER_HUNK.match(lines[at]):
        return True
    # A removed `-- comment` and an added `++ comment` look like names, but no hunk follows them.
    if _names_files(lines, at):
        has_hunk = "".join(lines[at + 2 : at + 4]).startswith("@@")
        return has_hunk or _NO_FILE in lines[at] + lines[at + 1]
    return bool(_SIGNATURE.match("\n".join(lines[at : at + 2])))


def _read_names(diff: FileDiff, old: str, new: str) -> None:
    (old, *old_date), (new, *new_date) = _DATE.split(old, 1), _DATE.split(new, 1)
    old, new = _unquoted(old.strip()), _unquoted(new.strip())
    # `diff -N` dates a missing file to the epoch.
    diff.creates |= old == _NO_FILE or any(map(_EPOCH.match, old_date))
    diff.deletes |= new == _NO_FILE or any(map(_EPOCH.match, new_date))
    if not (diff.renames or diff.copies):
        diff.old, diff.new = new if old == _NO_FILE else old, old if new == _NO_FILE else new


def _read_git_header(diff: FileDiff, line: str) -> None:
    diff.creates |= line.startswith("new file mode")
    diff.deletes |= line.startswith("deleted file mode")
    if move := _GIT_MOVE.match(line):
        diff.renames, diff.copies = move[1] == "rename", move[1] == "copy"
        if move[2] == "from":
            diff.old = f"a/{_unquoted(move[3])}"
        else:
            diff.new = f"b/{_unquoted(move[3])}"


def _unquoted(name: str) -> str:
    """Decodes a name that git or diff wrote as a C string."""
    if not re.fullmatch(r'"(?:[^"\\]|\\[0-3][0-7]{2}|\\[abfnrtv"\\])*"', name):
        return name
    return os.fsdecode(os.fsencode(name[1:-1]).decode("unicode_escape").encode("latin-1"))


def _read_hunk(diff: FileDiff, lines: Sequence[str], header: int) -> int:
    """Adds the hunk to `diff`, and returns the index of the line after it."""
    end = next(at for at in range(header + 1, len(lines) + 1) if _ends_hunk(lines, at))
    hunk = _hunk(lines[header], lines[header + 1 : end])
    if any(line.sign != " " for line in hunk.lines):
        diff.hunks.append(hunk)
    return end


def _hunk(header: str, body: Sequence[str]) -> Hunk:
    """Parses a hunk. After its last change, a line with no sign, such as a remark, ends it."""
    last = max((n for n, line in enumerate(body) if line.startswith(("+", "-"))), default=-1)
    rest = takewhile(lambda line: line[:1] in ("", " ", "\\", "\r"), body[last + 1 :])
    kept = [*body[: last + 1], *rest]
    while kept and not kept[-1].strip("\r"):
        kept.pop()
    ranges = _RANGES.match(header)
    # A hunk with no old lines names the line that it follows.
    start = max(0, int(ranges[1]) - (ranges[2] != "0")) if ranges else None
    return Hunk(tuple(_signed(kept)), start)


def _signed(body: Sequence[str]) -> Iterator[Line]:
    """Yields lines, taking one with no sign for context whose leading space was dropped."""
    for text, following in zip(body, [*body[1:], ""], strict=False):
        if not text.startswith("\\ "):
            line = Line(text[0], text[1:]) if text.startswith(("+", "-", " ")) else Line(" ", text)
            yield replace(line, ends=not following.startswith("\\ "))
