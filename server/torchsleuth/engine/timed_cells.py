"""Finds the lines of code that ran under `%%time` and its like, which IPython does not quote."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from torchsleuth.findings import InputError, Location, split_lines
from torchsleuth.logs import Frame
from torchsleuth.source.notebook import Notebook
from torchsleuth.source.parsing import parse
from torchsleuth.source.project import Project
from torchsleuth.source.syntax import FUNCTIONS

_TIMED_FRAME = re.compile(r"<timed (?:exec|eval)>|<magic-timeit>")
_TIMER = re.compile(r"\s*(?:[\w, ]+=\s*)?(%%?)time(?:it)?\b")
_CALL = re.compile(r"get_ipython\(\)\.run_(?:cell|line)_magic\(")
_NOT_IN_A_WORD = re.compile(r"\\[nt]|\W")
_TOP_LEVEL = ("<module>", "inner", "")


@dataclass(frozen=True)
class _Timed:
    """`start` is its first line in the notebook's text, and `words` its code without layout."""

    path: str
    start: int
    length: int
    words: str
    has_failed: bool


def with_timed_code_placed(frames: Sequence[Frame], project: Project) -> Sequence[Frame]:
    """Maps frames of timed code to notebook lines, unless several cells would fit."""
    if not any(_TIMED_FRAME.match(frame.path) for frame in frames):
        return frames
    timed = list(_timed_code(project))
    placed: list[Frame] = []
    for frame in frames:
        caller = placed[-1] if placed and _CALL.search(placed[-1].source) else None
        fitting = _fitting(frame, caller, timed, project) if _TIMED_FRAME.match(frame.path) else []
        if len(fitting) == 1:
            path, line = fitting[0].path, fitting[0].start + frame.line - 1
            source = project.line(path, line).strip()
            function = "<module>" if frame.function in _TOP_LEVEL else frame.function
            frame = Frame(path, line, function, source)
            placed = placed[:-1] if caller else placed
        placed.append(frame)
    return placed


def _fitting(
    frame: Frame, caller: Frame | None, timed: list[_Timed], project: Project
) -> list[_Timed]:
    fitting = [t for t in timed if 0 < frame.line <= t.length and _fits(frame, t, project)]
    if caller:
        quoted = _NOT_IN_A_WORD.sub("", caller.source.replace("\\\\", "\\"))
        return [t for t in fitting if quoted.endswith(t.words)]
    failed = [t for t in fitting if t.has_failed and frame.function in _TOP_LEVEL]
    return failed or fitting


def _fits(frame: Frame, timed: _Timed, project: Project) -> bool:
    """Whether the frame's line in the timed code is code, and in the frame's function."""
    lines = project.lines(timed.path)[timed.start - 1 :][: timed.length]
    if lines[frame.line - 1].lstrip()[:1] in ("", "#"):
        return False
    around = {
        node.name
        for node in ast.walk(parse(timed.path, "\n".join(lines))[0].tree)
        if isinstance(node, FUNCTIONS) and node.lineno < frame.line <= (node.end_lineno or 0)
    }
    is_unnamed = frame.function.startswith("<") and frame.function != "<module>"
    return is_unnamed or frame.function in around or (frame.function in _TOP_LEVEL and not around)


def _timed_code(project: Project) -> Iterator[_Timed]:
    for path in project.paths:
        with suppress(InputError):
            if notebook := project.notebook(path):
                yield from _timed_in(path, notebook)


def _timed_in(path: str, notebook: Notebook) -> Iterator[_Timed]:
    for number, cell in enumerate(notebook.cells, 1):
        lines = split_lines(cell or "")
        execution = notebook.executions.get(number)
        for index, line in enumerate(lines):
            if not (timer := _TIMER.match(line)):
                continue
            first, code = index, [line[timer.end() :]]
            if timer[1] == "%%":
                # IPython drops leading blank lines.
                first = next((n for n in range(index + 1, len(lines)) if lines[n].strip()), index)
                code = lines[first:]
            place = notebook.from_cell(Location(path, first + 1, cell=number))
            words = _NOT_IN_A_WORD.sub("", "".join(code))
            yield _Timed(path, place.line, len(code), words, bool(execution and execution.error))
