"""Places a traceback's frames in the project, whatever machine and revision they come from."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from operator import eq

from torchsleuth.engine.quoted_lines import Comparer, Fit, QuotedFile, Sighting, squeezed
from torchsleuth.engine.timed_cells import with_timed_code_placed
from torchsleuth.findings import InputError, Location
from torchsleuth.logs import Frame
from torchsleuth.source.magics import cell_magic
from torchsleuth.source.project import Project

_CELL = re.compile(r"(?:Cell|Input) In|<ipython-input|.*ipykernel_\d+[\\/]|.*\.ipynb Cell \d")
_INSTALLED = re.compile(r".*(?:-packages|\.egg)/(.+/.+)")
_MOST_NAMED = 4
_BEYOND_DOUBT = (Fit.UNCHECKED, Fit.MOVED, Fit.IN_PLACE)


@dataclass(frozen=True)
class Anchored:
    """`stack` holds the user's frames, outermost first: in the project, else as the log has them.

    `notes` are sentences about any doubt, and `exact` says that the innermost frame has none.
    """

    stack: tuple[Location, ...] = ()
    notes: tuple[str, ...] = ()
    exact: bool = False


@dataclass(frozen=True)
class _Candidate:
    """A file that a frame may mean. `shared` counts the names that end both of their paths."""

    path: str
    sighting: Sighting
    shared: int = 0


def anchor(frames: Sequence[Frame], files: ProjectFiles) -> Anchored:
    frames = files.untimed(frames)
    # Start with the innermost frames, which matter most: the search for similar lines is limited.
    inside_out = dict.fromkeys(reversed(frames))
    found = {frame: files.candidates(frame) for frame in inside_out}
    roots = {
        _root(frame, candidates[0]) for frame, candidates in found.items() if len(candidates) == 1
    }
    stack: list[Location] = []
    revision_note = doubt_note = ""
    exact = False
    for frame in frames:
        candidates = _likeliest(frame, found[frame], roots)
        if len(candidates) == 1:
            chosen = candidates[0]
            stack.append(Location(chosen.path, chosen.sighting.line))
            revision_note = _revision_note(frame, chosen) or revision_note
            exact, doubt_note = chosen.sighting.fit in _BEYOND_DOUBT, ""
            continue
        if frame.is_user:
            exact, doubt_note = False, _doubt_note(frame, candidates, files)
            stack += [Location(frame.path, frame.line)] if frame.path else []
    return Anchored(tuple(stack), tuple(filter(None, (revision_note, doubt_note))), exact)


class ProjectFiles:
    """The files that a run's frames may mean."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._comparer = Comparer()
        self._indexed: dict[str, QuotedFile] = {}
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in project.paths:
            self._by_name[_parts(path.rpartition("/")[2])[-1]].append(path)

    def untimed(self, frames: Sequence[Frame]) -> Sequence[Frame]:
        return with_timed_code_placed(frames, self._project)

    def named_like(self, frame: Frame) -> list[str]:
        return self._by_name.get(_parts(frame.path)[-1], []) if frame.path else []

    def candidates(self, frame: Frame) -> list[_Candidate]:
        """The files that fit the frame best: one, unless nothing in the frame tells them apart."""
        if not frame.path:
            return self._quoting(frame, self._project.paths)
        if _CELL.match(frame.path):
            return self._cells(frame)
        if local := self._local(frame):
            return [self._candidate(frame, local)]
        paths = self.named_like(frame) if frame.is_user else self._installed_from_here(frame)
        fitting = [self._candidate(frame, path) for path in paths]
        fitting = [c for c in fitting if c.sighting.fit is not Fit.CONTRADICTED or c.shared > 1]
        best = max(map(_strength, fitting), default=None)
        return [candidate for candidate in fitting if _strength(candidate) == best]

    def _candidate(self, frame: Frame, path: str) -> _Candidate:
        same = map(eq, reversed(_parts(frame.path)), reversed(_parts(path)))
        shared = sum(takewhile(bool, same))
        return _Candidate(path, self._file(path).find(frame), shared)

    def _file(self, path: str) -> QuotedFile:
        if path not in self._indexed:
            self._indexed[path] = QuotedFile(self._project.lines(path), self._comparer)
        return self._indexed[path]

    def _local(self, frame: Frame) -> str | None:
        """The file of a frame that was printed on this machine."""
        if not frame.is_user or not os.path.isabs(frame.path) or "\0" in frame.path:
            return None
        for spell in (os.path.abspath, os.path.realpath):
            root, path = os.path.join(spell(self._project.root), ""), spell(frame.path)
            inside = path[len(root) :].replace(os.sep, "/")
            if path.startswith(root) and self._project.lines(inside):
                return inside
        return None

    def _installed_from_here(self, frame: Frame) -> list[str]:
        """The project's files that a frame in site-packages may be an installed copy of.

        A library that is vendored inside one of the project's packages does not count.
        """
        installed = _INSTALLED.match(frame.path.replace("\\", "/"))
        if installed is None:
            return []
        tail = _parts(installed[1])
        return [
            path
            for path in self.named_like(frame)
            if _parts(path)[-len(tail) :] == tail
            and not self._project.exists("/".join([*path.split("/")[: -len(tail)], "__init__.py"]))
        ]

    def _quoting(self, frame: Frame, paths: Sequence[str]) -> list[_Candidate]:
        quote = squeezed(frame.source)
        return [
            _Candidate(path, Sighting(Fit.MOVED, number))
            for path in (paths if quote else ())
            for number in self._file(path).lines_quoted_by(quote)
        ]

    def _cells(self, frame: Frame) -> list[_Candidate]:
        """Finds a notebook frame by its text, since its cell number only counts executions."""
        notebooks = [path for path in self._project.paths if path.endswith(".ipynb")]
        name = frame.path.partition(" Cell ")[0]
        notebooks = self.named_like(replace(frame, path=name)) or notebooks
        quoting = self._quoting(frame, notebooks)
        in_place = [
            replace(candidate, sighting=replace(candidate.sighting, fit=Fit.IN_PLACE))
            for candidate in quoting
            if frame.line in self._lines_in_cell(candidate)
        ]
        return in_place or quoting

    def _lines_in_cell(self, candidate: _Candidate) -> tuple[int, ...]:
        """The line's number in its cell, and counted from a cell magic such as `%%capture`."""
        try:
            notebook = self._project.notebook(candidate.path)
        except InputError:
            return ()
        if notebook is None:
            return ()
        place = notebook.to_cell(Location(candidate.path, candidate.sighting.line))
        magic = cell_magic(notebook.cells[place.cell - 1] or "")
        return place.line, place.line - (magic[1] if magic else 0)


@lru_cache(maxsize=1024)
def _parts(path: str) -> tuple[str, ...]:
    return tuple(squeezed(part) for part in re.split(r"[\\/]+", path) if part != ".") or ("",)


def _strength(candidate: _Candidate) -> tuple[bool, int, Fit]:
    fit = candidate.sighting.fit
    return fit >= Fit.UNCHECKED, candidate.shared, fit


def _root(frame: Frame, candidate: _Candidate) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The folder in the log, and the folder of the project that it stands for."""
    theirs, ours = _parts(frame.path), _parts(candidate.path)
    shared = candidate.shared
    return theirs[: len(theirs) - shared], ours[: len(ours) - shared]


def _likeliest(
    frame: Frame, candidates: list[_Candidate], roots: set[tuple[tuple[str, ...], tuple[str, ...]]]
) -> list[_Candidate]:
    """Breaks a tie by preferring the folder that the traceback's other frames are in."""
    if len(candidates) < 2 or not candidates[0].shared:
        return candidates
    theirs = _parts(frame.path)
    expected = {(*ours, *theirs[len(top) :]) for top, ours in roots if theirs[: len(top)] == top}
    return [c for c in candidates if _parts(c.path) in expected] or candidates


def _revision_note(frame: Frame, chosen: _Candidate) -> str:
    fit, line = chosen.sighting.fit, chosen.sighting.line
    if fit in (Fit.IN_PLACE, Fit.UNCHECKED) or not frame.path:
        return ""
    if _CELL.match(frame.path):
        return f"the cell of {chosen.path} has been edited since it ran"
    start = f"the log comes from another revision of {chosen.path}: its line {frame.line}"
    if fit is Fit.MOVED:
        return f"{start} is line {line} here"
    if fit is Fit.MOVED_SOMEWHERE:
        return f"{start} appears here more than once, and line {line} is the nearest"
    quote = f", `{frame.source[:120]}`," if frame.source else ""
    if fit is Fit.EDITED:
        return f"{start}{quote} is not here, and line {line} is the most like it"
    return f"{start}{quote} is not here"


def _doubt_note(frame: Frame, candidates: list[_Candidate], files: ProjectFiles) -> str:
    if candidates:
        names = list(dict.fromkeys(candidate.path for candidate in candidates))
        spelled = frame.path or f"`{frame.source[:120]}`"
        if len(names) == 1:
            return f"{spelled} fits {len(candidates)} lines of {names[0]} equally well"
        others = f" or {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return f"{spelled} could be {' or '.join(names[:_MOST_NAMED])}{others}"
    if namesakes := files.named_like(frame):
        return (
            f"the log comes from another revision or project: {namesakes[0]} does not have the line"
            f" that it shows at {frame.path}:{frame.line}"
        )
    return ""
