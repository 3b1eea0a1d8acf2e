"""IPython's tracebacks, old and new, as Jupyter, Colab and VS Code show them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from torchsleuth.logs.cleaning.line import Line
from torchsleuth.logs.syntax import CHAIN, FRAME, HEADER, exception_at_start, frame_text

UNNAMED_CELL = "<ipython-input>"
ARROW = re.compile(r"(?<![-\w])-{1,5}> {0,4}(\d{1,6})(?: |$)")
FLATTENED_LOCATION = re.compile(
    r"(?<!\S)(?:(?:Cell|Input) In ?\[\d|File [^\s\"]{1,400}:\d"
    r"|(?<!File )(?:<ipython-input-[\w-]{1,40}>|[^\s\"]{1,400}\.pyx?) in [\w<(])"
)
_FUNCTION = r"(?P<function><[^>]{1,40}>|[\w.<>]{0,200})"
_LINE = r"(?P<line>\d{1,7})"
_LOCATIONS = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<path>(?:Cell|Input) In ?\[\d*\])(?:, line {_LINE})?(?:, in {_FUNCTION})?",
        rf"File (?P<path>[^\"]{{1,400}}?):{_LINE}(?:, in {_FUNCTION}|\s|$)",
        rf"(?P<path>.{{1,400}}?\.ipynb Cell \d+)'?(?: line \d+| in {_FUNCTION})",
        rf"(?P<path><[\w -]{{1,60}}>|(?!\d+ ).{{1,400}}?\.(?:py[xc]?|pxi|so)) in(?: {_FUNCTION}|$)",
        rf"(?P<path>)in(?: {_FUNCTION}(?:\(|$)|$)",  # Markdown eats `<ipython-input-...>`.
    )
]
LISTED = re.compile(r"\d{1,6}(?:\s|$)|\(\.\.\.\)|\[\.\.\. skipping|\d+ frames$")
_PLAIN_FRAME = re.compile(
    rf"\s{{0,8}}(?:File (?P<path>[^\"]{{1,400}}?):|(?P<cell>Cell In ?\[\d{{0,9}}\]), line ){_LINE}"
    rf"(?: in {_FUNCTION})?$"
)


def rewrite_plain_ipython(lines: list[Line]) -> Iterator[Line]:
    """Spyder, and `%xmode plain`, quote one line below each place, with no number or arrow."""
    is_plain = not any(ARROW.match(line.text.lstrip()) for line in lines)
    for line, following in pairwise([*lines, Line("", 0)]):
        is_quoted = is_plain and not LISTED.match(following.text.lstrip())
        if is_quoted and (place := _PLAIN_FRAME.match(line.text)):
            path = place["path"] or place["cell"]
            yield line.saying(_frame({"path": path, "function": place["function"]}, place["line"]))
        else:
            yield line


def rewrite_ipython(lines: list[Line]) -> Iterator[Line]:
    if not any(ARROW.match(line.text.lstrip()) or "Cell In" in line.text for line in lines):
        yield from lines
        return
    place: dict[str, str | None] | None = None
    in_listing = False
    for line in _without_title_names(lines):
        text = line.text.strip()
        if arrow := ARROW.match(text):
            if place:
                source = text[arrow.end() :].partition(f" {int(arrow[1]) + 1} ")[0]
                yield line.saying(_frame(place, arrow[1]))
                yield line.saying("    " + source.strip())
            place, in_listing = None, True
            continue
        if (place or in_listing) and LISTED.match(text):
            continue
        location = _location(text)
        if location or _ends_frame(text):
            if place and (number := place.get("line")):
                yield line.saying(_frame(place, number))
            place, in_listing = location, False
        if not location:
            yield line


def _without_title_names(lines: list[Line]) -> Iterator[Line]:
    """Drops the exception's name from the title line, so that it is not read as the error."""
    for line, following in pairwise([*lines, Line("", 0)]):
        is_title = following.glued and following.text.endswith("call last)")
        if not (is_title and line.text.isidentifier()):
            yield line


def _location(text: str) -> dict[str, str | None] | None:
    if exception_at_start(text):
        return None
    return next((found.groupdict() for form in _LOCATIONS if (found := form.match(text))), None)


def _ends_frame(text: str) -> bool:
    return bool(
        exception_at_start(text) or HEADER.match(text) or CHAIN.match(text) or FRAME.match(text)
    )


def _frame(place: dict[str, str | None], number: str) -> str:
    function = place["function"] or "<module>"
    function = "<module>" if function.startswith("<cell") else function.rpartition(".")[2]
    return frame_text(place["path"] or UNNAMED_CELL, number, function)
