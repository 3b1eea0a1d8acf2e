"""Tracebacks that lost their line breaks, or whose line breaks were written as `\\n`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from torchsleuth.logs.cleaning.ipython import ARROW, FLATTENED_LOCATION, LISTED
from torchsleuth.logs.cleaning.line import Line
from torchsleuth.logs.syntax import CHAIN, FRAME, HEADER, KERNEL_PLACE, find_exception

# None of these is how a Windows path such as `D:\new` or a quoted source line looks.
_ESCAPED_TRACEBACK = re.compile(
    r"""\\n(?:['"], ['"])? *File \\*["']|last\)[^\\]{0,60}(?:\\+r)?\\+n|File \\+"|\\n\w+Error: """
    r"""|\\n['"], ['"].{0,9}\w+Error|^\[['"].*Error.*\\n['"]\]$"""
)
_ESCAPE = re.compile(r"""\\n['"], ['"]|\\n['"][\])}]{1,3},?$|\\r\\n|\\u[0-9a-f]{4}|\\.""")
_ESCAPED = {"\\\\": "\\", '\\"': '"', "\\'": "'", "\\t": "\t", "\\/": "/", "\\r": "\n"}
_NEW_RECORD = re.compile(
    r" (?=\[\d{4}-\d\d-\d\d[ T]\d\d:|terminate called |what\(\): |s(?:run|lurmstepd): error"
    r"|Exception ignored |Fatal Python error|(?:Current t|T)hread 0x)"
)
_PARTS = ((HEADER, ("(", "forward call")), (FRAME, ('"', "'", ".py")), (CHAIN, ("xception",)))
_AFTER_KERNEL_ASSERTION = re.compile(r" failed\.(?=.)")


def unescape_newlines(lines: list[Line]) -> Iterator[Line]:
    for line in lines:
        text = line.text
        if "#012" in text and 'File "' in text:  # As syslog writes a line feed.
            yield from map(line.saying, text.split("#012"))
            continue
        if "\\" not in text or not _ESCAPED_TRACEBACK.search(text):
            yield line
            continue
        if "\\\\n " in text and text.count("\\n") == text.count("\\\\n"):  # Escaped twice.
            text = text.replace("\\\\", "\\")
        yield from map(line.saying, _ESCAPE.sub(_unescaped, text).split("\n"))


def _unescaped(escape: re.Match[str]) -> str:
    text = escape[0]
    if text.startswith(("\\n", "\\r\\n")):
        return "\n"
    if text.startswith("\\u") and len(text) > 2:
        return chr(int(text[2:], 16)).encode(errors="replace").decode()
    return _ESCAPED.get(text, text)


def unflatten(lines: list[Line]) -> Iterator[Line]:
    """Puts each header, frame and kernel assertion on a line of its own."""
    is_ipython = any("-> " in line.text and ARROW.search(line.text) for line in lines)
    for line in lines:
        cuts = [*_cuts(line.text), *(_ipython_cuts(line.text) if is_ipython else ())]
        pieces = cut(line.text, cuts)
        if is_ipython:
            pieces = [part for piece in pieces for part in _split_listing(piece)]
        if len(pieces) <= 1:
            yield line
        else:
            yield from (line.saying(piece, glued=index > 0) for index, piece in enumerate(pieces))


def cut(text: str, positions: list[int]) -> list[str]:
    ends = pairwise(sorted({0, len(text), *positions}))
    return [piece for start, end in ends if (piece := text[start:end].strip())]


def _cuts(text: str) -> Iterator[int]:
    for part, clues in _PARTS:
        for found in part.finditer(text) if any(clue in text for clue in clues) else ():
            yield from found.span()
    yield from (found.end() for found in _NEW_RECORD.finditer(text))
    if "thread:" in text:
        yield from (found.start() for found in KERNEL_PLACE.finditer(text))
        yield from (found.end() for found in _AFTER_KERNEL_ASSERTION.finditer(text))


def _ipython_cuts(text: str) -> Iterator[int]:
    arrows = [found.start() for found in ARROW.finditer(text)]
    yield from arrows
    # A line that holds only a location is left whole, since its path may have spaces.
    if arrows or LISTED.match(text.lstrip()) or HEADER.search(text):
        yield from (found.start() for found in FLATTENED_LOCATION.finditer(text))


def _split_listing(text: str) -> list[str]:
    """IPython's numbered source is dropped later, so the message must not stay glued to it."""
    number = ARROW.match(text) or LISTED.match(text)
    found = find_exception(text) if number else None
    if number and found and text[number.end() : found.start()].strip() and text[found.end() :]:
        return cut(text, [found.start()])
    return [text]
