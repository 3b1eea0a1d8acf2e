"""Lines that a terminal broke at its edge, or a mail program between words."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise

from torchsleuth.logs.cleaning.line import Line
from torchsleuth.logs.syntax import CARETS, CHAIN, FRAME, HEADER, exception_at_start

_NARROWEST = 40
_WIDEST_PROSE = 120
_USUAL_WIDTHS = frozenset({72, 79, 80, 100, 120, 132, 160, 200})
_MOST_PARTS = 200
_NUMBER = re.compile(r"\d+")
_WHOLE_FRAME = re.compile(r'", line \d+(?:,? in(?: \S|\s*$)|$)')
_BROKEN_NOTICE = re.compile(
    r"(?:block: |\.cuh?:\d+:)(?!.*failed)|Watchdog(?!.*\.$)|Error detected in(?!.*:$)"
)
_BOX = "\u2502\u256d\u2570?|\ufffd"
_REPORT = re.compile(
    r"\W{0,2}(?:(?:at )?(?:epoch|step|iter\w*|batch)\W{1,3}\d|skipp|dropp|using |falling )",
    re.IGNORECASE,
)

# What goes between a line and the next one, or None if the next is a line of its own.
_Joint = Callable[[Line, Line], str | None]


def unwrap(lines: list[Line]) -> Iterator[Line]:
    joint = _at_the_edge(lines) or _between_words(lines)
    if joint is None or not lines:
        yield from lines
        return
    whole, parts = lines[0], 1
    for previous, line in pairwise(lines):
        gap = joint(previous, line)
        if gap is None or parts >= _MOST_PARTS or _starts_anew(whole, previous, line):
            yield whole
            whole, parts = line, 1
        else:
            whole, parts = whole.saying(whole.text + gap + line.text), parts + 1
    yield whole


def join_broken_frames(lines: list[Line]) -> Iterator[Line]:
    """Rejoins a frame line that was broken at no common width."""
    index = 0
    while index < len(lines):
        line, used = lines[index], 1
        if _is_broken_frame(line.text):
            text = line.text
            for count, following in enumerate(lines[index + 1 : index + 4], 2):
                if 'File "' in following.text:
                    break
                text += ("" if text.count('"') % 2 else " ") + following.text.strip()
                if FRAME.search(text) and not _is_broken_frame(text):
                    line, used = line.saying(text), count
                    break
        yield line
        index += used


def _at_the_edge(lines: list[Line]) -> _Joint | None:
    width = _terminal_width(lines)
    if width < _NARROWEST:
        return None
    is_trimmed = not any(line.text.endswith(" ") for line in lines)

    def joint(line: Line, following: Line) -> str | None:
        if line.width == width:
            return ""
        return " " if is_trimmed and line.width == width - 1 else None

    return joint


def _terminal_width(lines: list[Line]) -> int:
    """The width at which the passage was cut, or 0."""
    widest = max((line.width for line in lines), default=0)
    broken = Counter(line.width for line in lines if _is_broken_frame(line.text))
    if broken:
        width, count = broken.most_common(1)[0]
        off_the_edge = sum(n for other, n in broken.items() if other < width - 1 or other > width)
        if count > 2 * off_the_edge and (width == widest or count > 2):
            return width
    full = [
        (line, following)
        for line, following in pairwise(lines)
        if line.width == widest and not _starts_anew(line, line, following)
    ]
    ragged = sum(
        widest - len(following.text.partition(" ")[0]) <= line.width < widest - 1
        for line, following in pairwise(lines)
        if following.text[:1].islower()
        and not (FRAME.match(line.text.lstrip()) or _starts_anew(line, line, following))
    )
    if ragged >= len(full):
        return 0
    if len({_NUMBER.sub("", line.text) for line, _ in full}) > 1:
        return widest
    is_likely = widest in _USUAL_WIDTHS or widest % 10 == 0
    return widest if full and is_likely else 0


def _between_words(lines: list[Line]) -> _Joint | None:
    width = max((line.width for line in lines if " " in line.text.strip()), default=0)
    if not _NARROWEST <= width <= _WIDEST_PROSE:
        return None

    def joint(line: Line, following: Line) -> str | None:
        next_word = following.text.partition(" ")[0]
        if line.width + 1 + len(next_word) <= width:
            return None
        return "" if _is_broken_frame(line.text) and line.text.count('"') % 2 else " "

    for line, following in pairwise(lines):
        if joint(line, following) is not None and not _starts_anew(line, line, following):
            is_unfinished = exception_at_start(line.text) and following.text[0].islower()
            if is_unfinished or _is_broken_frame(line.text) or _BROKEN_NOTICE.search(line.text):
                return joint
    return None


def _is_broken_frame(text: str) -> bool:
    start = text.rfind('File "')
    if start < 0:
        return text.strip() == "File" or text.endswith(" File")
    frame = FRAME.match(text, start)
    return not _WHOLE_FRAME.search(text, start) and not (frame and frame["inside"])


def _starts_anew(whole: Line, previous: Line, line: Line) -> bool:
    text = line.text
    if (
        not text
        or text[0] in _BOX
        or whole.text[:1] in _BOX
        or line.stream not in ("", whole.stream)
    ):
        return True
    if CARETS.match(text):
        return not CARETS.match(previous.text)
    return bool(
        text.startswith(("    ", "  File ", 'File "', "[rank", "E   "))
        or _REPORT.match(text)
        or HEADER.match(text)
        or CHAIN.match(text)
        or exception_at_start(text)
        or _NUMBER.sub("", text[:24])[:10] == _NUMBER.sub("", whole.text[:24])[:10]
    )
