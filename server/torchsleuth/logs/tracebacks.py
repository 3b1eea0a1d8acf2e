"""The traceback parser: a state machine over the cleaned lines of one process."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from torchsleuth.logs import chains
from torchsleuth.logs.cleaning import Line
from torchsleuth.logs.events import CUT_OFF, LONGEST_MESSAGE, MOST_FRAMES, Event, Kind
from torchsleuth.logs.frames import read_frame
from torchsleuth.logs.incident import Frame
from torchsleuth.logs.syntax import CARETS, CHAIN, FRAME, HEADER, find_exception

_LONGEST_SOURCE = 500
_STRAY_LINES = 8  # After so many, frames with no header were only a printed stack.

_ANY_EXCEPTION = re.compile(
    r"(?P<name>(?:[\w<>]{1,60}\.){0,8}(?:_?[A-Z](?=\w{0,80}[a-z])\w{1,80}"
    r"|(?<=\.)(?:\w{0,80}error|timeout)))(?:: |:?$)"
)
_SPLICED_NAME = re.compile(r"\b([A-Z][a-z]\w{1,30}?Error)\1+")
_FATAL = ("Fatal Python error", "Windows fatal exception")
_MESSAGE_GOES_ON = re.compile(
    r"\s|: |CUDA kernel errors|For debugging consider|Compile with|Search for .cuda"
    r"|(?:Missing|Unexpected) key|size mismatch for|Parameter(?:s| indices) which|making sure all"
    r"|Parameter at index"
    r"|If you already have|\(\d\) |WeightsUnpickler|-- Process \d|Please (?:update|check)|`?np\."
)
_ONLY_MENTIONED = re.compile(
    r"warn|\binfo\b|debug|retry|ignor|expected|fall(?:ing)? ?back|PASSED|XFAIL|['\"]: ",
    re.IGNORECASE,
)
# A metric may be named like an exception, and a test after the one that it expects.
_NOT_A_MESSAGE = re.compile(r"^(?:tensor\()?-?(?:\d+\.\d|\d+%?$|nan\b)|\b(?:PASSED|XFAIL)\b")
_CODE = re.compile(
    r"(?:[\w.\[\], ]{1,80} [-+*/]?= \S|return \S|assert \S|[\w.]{1,80}\().*[\w)\](]$"
)


@dataclass
class _Stack:
    """The frames read so far. More than one header means that processes wrote over each other."""

    start: int
    preface: str
    headers: int = 0
    is_forward: bool = False
    frames: list[Frame] = field(default_factory=list)
    indent: int = 0
    wants_source: bool = False
    quoted_line: str = ""
    stray_lines: int = 0


class TracebackParser:
    """Finished exceptions gather in `events`."""

    def __init__(self, stream: str) -> None:
        self.events: list[Event] = []
        self._forward: _Stack | None = None
        self._stream = stream
        self._stack: _Stack | None = None
        self._raised: Event | None = None  # Held back, since the next line may add to it.
        self._lines_since_raised = 0
        self._wrapper: Event | None = None
        self._handled: Event | None = None
        self._previous = ""

    def read(self, line: Line) -> bool:
        """Takes the next line, and says whether it was part of a traceback."""
        text = line.text.strip()
        if HEADER.match(text):
            self._read_header(line, text)
        elif frame := FRAME.match(text):
            self._read_frame(line, frame)
        elif CHAIN.match(text):
            self._handled, self._raised = self._raised or self._handled, None
        elif not self._read_text(line, text):
            self._previous = text[:_LONGEST_SOURCE]
            return False
        return True

    def close(self, *, is_final: bool) -> None:
        """Emits the pending events. With `is_final`, frames without a message are one too."""
        stack = self._stack
        if stack and stack.headers and stack.frames and not stack.is_forward and is_final:
            outer = self._wrapper
            self._raise(stack, outer.exception if outer else "", CUT_OFF, stack.start)
        self._release()
        self.events += filter(None, (self._wrapper, self._handled))
        self._stack = self._wrapper = self._handled = None

    def take_forward_frames(self) -> tuple[Frame, ...]:
        """The last traceback that anomaly mode printed, which is given out once."""
        stack, self._forward = self._forward, None
        return tuple(stack.frames) if stack else ()

    def _read_header(self, line: Line, text: str) -> None:
        stack = self._stack
        if stack and stack.headers and not stack.is_forward:
            stack.headers += 1
            return
        stack = self._open_stack(line, is_inner=text.startswith("Original"))
        stack.headers, stack.is_forward = 1, "forward call" in text
        if "caused the error" in text:
            self._forward = stack

    def _open_stack(self, line: Line, *, is_inner: bool = False) -> _Stack:
        raised = self._raised
        is_glued = line.glued and not self._lines_since_raised
        if raised and (is_inner or chains.wraps_another(raised, is_glued=is_glued)):
            self._wrapper, self._raised = raised, None
        self._release()
        self._stack = _Stack(line.number, self._previous)
        self._previous = ""
        return self._stack

    def _read_frame(self, line: Line, found: re.Match[str]) -> None:
        stack = self._stack or self._open_stack(line)
        stack.indent = _indent(line)
        frame = read_frame(found, is_intact=stack.indent > 0)
        if found["inside"] and not frame.function and stack.headers and not stack.frames:
            frame = replace(frame, function="<module>")
        if len(stack.frames) >= MOST_FRAMES:
            del stack.frames[MOST_FRAMES // 2]
        stack.frames.append(frame)
        stack.wants_source, stack.quoted_line, stack.stray_lines = True, "", 0

    def _read_text(self, line: Line, text: str) -> bool:
        if self._stack is not None:
            return self._read_inside(self._stack, line, text)
        raised = None if self._lines_since_raised else self._raised
        if raised and self._continues_message(raised, line):
            return True
        if self._raised and not self._lines_since_raised:
            self._raised = replace(self._raised, afterword=text[:_LONGEST_SOURCE])
        self._lines_since_raised += 1
        if self._lines_since_raised > _STRAY_LINES:
            self._release()
        return self._read_lone_exception(line, text)

    def _read_inside(self, stack: _Stack, line: Line, text: str) -> bool:
        quoted_line, stack.quoted_line = stack.quoted_line, ""
        if CARETS.match(text):
            # Carets are placed by width on screen, which tabs and wide characters upset.
            has_columns = quoted_line.isascii() and "\t" not in quoted_line + line.text
            if quoted_line and has_columns and stack.frames[-1].is_user:
                part = quoted_line[_indent(line) : _indent(line) + len(text)]
                stack.frames[-1] = replace(stack.frames[-1], underlined=part[:_LONGEST_SOURCE])
            return True
        text = _SPLICED_NAME.sub(r"\1", text) if "Error" in text else text
        is_source = stack.wants_source and _indent(line) > stack.indent > 0
        found = None if text[0] in "\u2502\u2514" else find_exception(text)
        if found and not stack.frames and not found[0].endswith(":"):
            found = None
        if found and is_source and not (text[found.end() :].strip() or text.startswith("assert")):
            found = None
        if not found and stack.frames and _indent(line) < max(stack.indent, not stack.wants_source):
            found = _ANY_EXCEPTION.match(text) if stack.headers else None
            found = (
                None if found and found["name"].endswith("Warning") and stack.stray_lines else found
            )
        source = text[: found.start()] if found else text
        was_source = stack.wants_source and (_indent(line) >= stack.indent or line.glued)
        if was_source and source.strip("^~ "):
            source = source.rstrip("^~ ")[:_LONGEST_SOURCE]
            stack.frames[-1] = replace(stack.frames[-1], source=source)
            # Where a paste has lost its indentation, the carets have moved too.
            stack.quoted_line = line.text if is_source else ""
        stack.wants_source = False
        if found:
            self._raise(stack, found["name"], text[found.end() :], line.number)
        elif not was_source and _indent(line) <= stack.indent:
            stack.stray_lines += 1
            if stack.stray_lines > _STRAY_LINES and not stack.headers:
                self._stack = None
            return False
        return True

    def _read_lone_exception(self, line: Line, text: str) -> bool:
        """An error with no frames, perhaps below the source line that raised it."""
        found = find_exception(text)
        if not found or _ONLY_MENTIONED.search(text, 0, found.start()):
            return False
        message = text[found.end() :].strip()
        if _NOT_A_MESSAGE.search(message) and found["name"] != "KeyError":
            return False
        needs_no_message = found[0].endswith(":") or found["name"] == "AssertionError"
        if not message and not (needs_no_message and found.start() == 0):
            return False
        source = self._previous if found.start() == 0 else text[: found.start()].strip()
        stack = self._open_stack(line)
        if _CODE.match(source):
            stack.frames.append(Frame("", 0, source=source))
        self._raise(stack, found["name"], message, line.number)
        return found.start() == 0

    def _raise(self, stack: _Stack, name: str, message: str, number: int) -> None:
        message = message.lstrip(":^ ").strip() if message.strip("\"'`* ") else ""
        if name in _FATAL:
            name, message = "", f"{name}: {message}"
        frames = [] if stack.is_forward else stack.frames
        if stack.headers > 1:
            frames = list(dict.fromkeys(replace(frame, source="") for frame in frames))
        event = Event(
            Kind.EXCEPTION,
            message[:LONGEST_MESSAGE],
            stack.start,
            number,
            self._stream,
            name,
            tuple(frames),
            preface=stack.preface,
            has_header=stack.headers > 0,
            named_at=number,
        )
        if self._wrapper:
            event = chains.unwrapped(self._wrapper, event)
        if self._handled:
            event = chains.chained(self._handled, event)
        self._raised, self._lines_since_raised = event, 0
        self._stack = self._wrapper = self._handled = None

    def _continues_message(self, raised: Event, line: Line) -> bool:
        is_awaited = raised.message.endswith(":") and not find_exception(line.text)
        if not is_awaited and not _MESSAGE_GOES_ON.match(line.text):
            return False
        if "what():" in line.text or "%|" in line.text:
            return False
        message = f"{raised.message}\n{line.text}" if raised.message else line.text.lstrip(": ")
        self._raised = replace(raised, message=message[:LONGEST_MESSAGE], end=line.number)
        return True

    def _release(self) -> None:
        if self._raised:
            self.events.append(self._raised)
        self._raised = None


def _indent(line: Line) -> int:
    margin = line.text[: len(line.text) - len(line.text.lstrip())]
    return len(margin.expandtabs())
