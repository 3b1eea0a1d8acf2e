"""Errors that stand above their frames: in VS Code's debugger, and on a Streamlit page."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain

from torchsleuth.logs.cleaning.line import Line
from torchsleuth.logs.syntax import FRAME, HEADER, HEADER_TEXT, exception_at_start

_DEBUGGER = re.compile(r"\s{0,9}Exception has occurred: (?P<name>[\w.]{1,200})")
_LONGEST_MESSAGE = 12  # Lines.


def rewrite_message_first(lines: list[Line]) -> Iterator[Line]:
    index = 0
    while index < len(lines):
        found = _debugger(lines, index) or _page(lines, index)
        rewritten, index = found or ([lines[index]], index + 1)
        yield from rewritten


def _debugger(lines: list[Line], start: int) -> tuple[list[Line], int] | None:
    """Rewrites the debugger's format: innermost frame first, and the error perhaps repeated."""
    title = _DEBUGGER.match(lines[start].text)
    if title is None:
        return None
    end = start + 1
    while end < min(len(lines), start + _LONGEST_MESSAGE) and not _starts_traceback(lines[end]):
        end += 1
    message = [line.text for line in lines[start + 1 : end]]
    frames, end = _frames(lines, end)
    texts = [HEADER_TEXT, *chain(*reversed(frames))] if frames else []
    repeated = exception_at_start(lines[end].text) if end < len(lines) else None
    if not frames:
        message = message[:1]
        end = start + 1 + len(message)
    if not (frames and repeated and repeated["name"].endswith(title["name"])):
        texts.append(f"{title['name']}: {' '.join(message)}")
    return [*map(lines[start].saying, texts)], end


def _page(lines: list[Line], start: int) -> tuple[list[Line], int] | None:
    is_titled = start + 1 < len(lines) and lines[start + 1].text.strip() == "Traceback:"
    if not (is_titled and exception_at_start(lines[start].text)):
        return None
    frames, end = _frames(lines, start + 2)
    texts = [HEADER_TEXT, *chain(*frames), lines[start].text]
    return [*map(lines[start].saying, texts)], end


def _starts_traceback(line: Line) -> bool:
    text = line.text.strip()
    return bool(FRAME.match(text) or HEADER.match(text))


def _frames(lines: list[Line], index: int) -> tuple[list[list[str]], int]:
    """Each frame with the source below it, and the index after the last."""
    frames: list[list[str]] = []
    while index < len(lines):
        line = lines[index]
        if FRAME.match(line.text.strip()):
            frames.append([line.text])
        elif frames and line.text.startswith("    "):
            frames[-1].append(line.text)
        elif not (frames and line.glued and not exception_at_start(line.text)):
            break
        index += 1
    return frames, index
