"""Follows the user's lines as they run, for counting them and for reading their tensors."""

from __future__ import annotations

import ast
import contextlib
import os
import sys
from types import FrameType
from typing import Any

from .evaluation import UNKNOWN, evaluate
from .pausing import local, plain_torch
from .sites import USER, Sites, frames_from
from .summaries import summarize
from .syntax import Json, Sources, parts_of

_CAPTURES_PER_LINE = 8
_MOST_EXECUTIONS = 100_000


class Follower:
    """Is told of each line that runs in `file`, or in all the user's files if that is None."""

    def __init__(self, tracer: LineTracer, file: str | None) -> None:
        self._tracer = tracer
        self.file = file and os.path.realpath(file)

    def line_begins(self, frame: FrameType, file: str, previous: int) -> None:
        """`previous` is the line that this frame ran before, or 0."""

    def frame_ends(self, frame: FrameType, file: str, previous: int) -> None:
        """The frame returns, yields or raises."""

    def operation_ends(self, call: Any, completed: bool) -> None:
        """The inspector saw an operation."""


class LineWatch(Follower):
    """`executions` holds each torch operation of these lines: name, fingerprint, completed."""

    def __init__(self, tracer: LineTracer, file: str, first: int, last: int) -> None:
        super().__init__(tracer, file)
        self._lines = range(first, max(first, last) + 1)
        self.reached = 0
        self.executions: list[tuple[str, str, bool]] = []

    def line_begins(self, frame: FrameType, file: str, previous: int) -> None:
        is_inner = (
            frame.f_code.co_name.startswith("<") and frame.f_code.co_firstlineno in self._lines
        )
        is_inner = is_inner and frame.f_code.co_name != "<module>"
        is_repeat = previous in self._lines and len(self._lines) > 1
        self.reached += frame.f_lineno in self._lines and not is_repeat and not is_inner

    def operation_ends(self, call: Any, completed: bool) -> None:
        site = next(iter(call.place.stack), None)
        is_here = site is not None and site.file == self.file and site.line in self._lines
        if is_here and len(self.executions) < _MOST_EXECUTIONS:
            self.executions.append((call.name, call.fingerprint(), completed))

    def close(self) -> None:
        self._tracer.remove(self)


class LineCapture(Follower):
    """The values named by each statement, or only by the one on `line`, just after it ran."""

    def __init__(self, tracer: LineTracer, sources: Sources, file: str | None, line: int) -> None:
        super().__init__(tracer, file)
        self._sources = sources
        self._line = line
        self._captured: dict[tuple[str, int], Json] = {}
        self._counts: dict[tuple[str, int], int] = {}

    @property
    def seen(self) -> bool:
        return bool(self._captured)

    def line_begins(self, frame: FrameType, file: str, previous: int) -> None:
        source = self._sources.of(file)
        if previous and source.statement_on(previous) is not source.statement_on(frame.f_lineno):
            self.frame_ends(frame, file, previous)

    def frame_ends(self, frame: FrameType, file: str, previous: int) -> None:
        source, name = self._sources.of(file), frame.f_code.co_name
        statement = source.statement_on(previous)
        if statement is None or (name.startswith("<") and name != "<module>"):
            return
        key = (file, statement.lineno)
        is_wanted = not self._line or statement is source.statement_on(self._line)
        if not is_wanted or self._counts.get(key, 0) >= _CAPTURES_PER_LINE:
            return
        self._counts[key] = self._counts.get(key, 0) + 1
        values = {}
        with plain_torch():
            for part in parts_of(statement):
                is_named = isinstance(part, (ast.Name, ast.Attribute, ast.Subscript))
                value = evaluate(part, frame) if is_named else UNKNOWN
                summary = {} if value is UNKNOWN else summarize(value, source.text(part))
                if summary.keys() & {"dtype", "scalar", "items"}:
                    text = source.text(part)
                    values[text] = {
                        **summary,
                        "expression": text,
                        "location": source.location(part),
                    }
        if values or self._line:
            location = {"path": source.path, "line": statement.lineno}
            self._captured[key] = {"location": location, "values": list(values.values())}

    def close(self) -> list[Json]:
        self._tracer.remove(self)
        return [self._captured[key] for key in sorted(self._captured)]


class LineTracer:
    """Uses `sys.settrace` while there are followers, unless a debugger is using it."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._followers: list[Follower] = []
        self._files: dict[str, str | None] = {}

    def add(self, follower: Follower) -> None:
        self._followers.append(follower)
        self._files.clear()
        if sys.gettrace() in (None, self._enter):
            for frame in frames_from(sys._getframe()):
                if frame.f_trace is None:
                    frame.f_trace = self._enter(frame, "call", None)
            sys.settrace(self._enter)

    def remove(self, follower: Follower) -> None:
        self._followers = [other for other in self._followers if other is not follower]
        if not self._followers and sys.gettrace() == self._enter:
            sys.settrace(None)

    def operation_ends(self, call: Any, completed: bool) -> None:
        for follower in self._followers:
            follower.operation_ends(call, completed)

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        filename = frame.f_code.co_filename
        try:
            file = self._files[filename]
        except KeyError:
            file = self._files[filename] = self._followed_file(filename)
        return None if file is None else self._line_tracer(file)

    def _followed_file(self, filename: str) -> str | None:
        if self._sites.kinds[filename] != USER:
            return None
        file = os.path.realpath(filename)
        return file if any(each.file in (None, file) for each in self._followers) else None

    def _line_tracer(self, file: str) -> Any:
        previous = 0

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal previous
            if event != "exception" and not local.paused:
                for follower in self._followers:
                    if follower.file in (None, file):
                        tell = follower.line_begins if event == "line" else follower.frame_ends
                        # A value that cannot be read must not stop the program.
                        with contextlib.suppress(Exception):
                            tell(frame, file, previous)
                previous = frame.f_lineno
            return trace

        return trace
