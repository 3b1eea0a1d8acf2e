"""Turns a request to replay a notebook into one for its script, and words the result by cell."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from torchsleuth import logs
from torchsleuth.findings import InputError, Location
from torchsleuth.replay.attempts import Attempt, Plan, Runner
from torchsleuth.replay.commands import is_python
from torchsleuth.replay.judging import sameness
from torchsleuth.replay.notebooks import scripts
from torchsleuth.replay.notebooks.order import Order, failed_cell, has_mixed_counts, leading_to
from torchsleuth.replay.recordings import Recording
from torchsleuth.replay.request import ReplayRequest
from torchsleuth.replay.result import ReplayResult
from torchsleuth.source.notebook import Notebook
from torchsleuth.source.reading import read_file

_LONGEST_QUOTE = 200
_START_AFRESH = "Restart the kernel and run the cells from the top"


def with_python_command(request: ReplayRequest) -> ReplayRequest:
    """Prepares a notebook's request to run in its folder and expect its saved failure."""
    *python, name = request.command or ("",)
    if not name.endswith(".ipynb") or len(python) > 1 or not all(map(is_python, python)):
        return request
    file = Path(os.path.realpath((request.cwd or request.root) / name))
    if not file.is_relative_to(request.root.resolve()):
        raise InputError(f"{name} is outside the project; give its folder with --root")
    path = file.relative_to(request.root.resolve()).as_posix()
    notebook = _read(request, path)
    cell = failed_cell(notebook)
    saved = logs.read_text(notebook.executions[cell].traceback + "\n") if cell else ()
    earlier = request.earlier or next(iter(saved), None)
    program = python[0] if python else "python" if shutil.which("python") else "python3"
    if os.path.dirname(program):
        program = os.path.abspath((request.cwd or request.root) / program)
    return replace(
        request,
        command=(program, os.path.join(".", file.name) if file.name[0] == "-" else file.name),
        cwd=file.parent,
        earlier=earlier,
        notebooks={**request.notebooks, path: notebook},
    )


@dataclass(frozen=True)
class NotebookReplay:
    """A notebook's replay: `notebook` is its present state, and `order` the cells to run.

    `first` is the notebook and order for the first run, which is made if there is no recording.
    """

    request: ReplayRequest
    recording: Recording | None
    path: str
    notebook: Notebook
    order: Order
    first: tuple[Notebook, Order]
    is_mixed: bool = False

    @classmethod
    def of(cls, request: ReplayRequest, recording: Recording | None) -> NotebookReplay | None:
        """Returns None unless the command runs a notebook."""
        command = request.command or (recording.command if recording else ())
        if len(command) != 2 or not (is_python(command[0]) and command[1].endswith(".ipynb")):
            return None
        cwd = recording.cwd if recording else request.cwd or request.root
        path = Path(os.path.relpath(cwd / command[1], request.root.resolve())).as_posix()
        now = _read(request, path)
        then = request.earlier_notebooks.get(path, now)
        cell = request.cell or failed_cell(then)
        kept = (recording.kept_file(path) or b"") if recording else b""
        order = scripts.order_after(kept.decode(errors="replace"), now)
        is_elsewhere = order and cell and then == now and cell not in order.cells
        is_outdated = recording is not None and sameness.is_outdated(recording, request.earlier)
        is_other = is_elsewhere and request.command and not request.recording
        if order is None or is_outdated or is_other:
            recording, first = None, leading_to(then, cell)
            script = scripts.script_of(path, then, first)
            order = first if then == now else scripts.order_after(script, now) or first
            if then != now:
                request = replace(request, earlier_texts={**request.earlier_texts, path: script})
        else:
            then, first = now, order
        if not order.cells:
            raise InputError(f"{path} has no code to run")
        cursor = request.cursor
        request = replace(
            request,
            command=request.command or (None if recording else command),
            cwd=cwd,
            scripts={path: (now.only(order.cells).text, scripts.script_of(path, now, order))},
            cursor=now.from_cell(cursor) if cursor and cursor.cell else cursor,
        )
        is_mixed = recording is None and has_mixed_counts(then, cell)
        return cls(request, recording, path, now, order, (then, first), is_mixed)

    def worded(self, sentence: str) -> str:
        return self.notebook.with_cells_named(sentence, self.path)

    def presented(self, result: ReplayResult) -> ReplayResult:
        """Converts the result's locations to cells. The engine does that for the failures."""
        values = (replace(line, location=self._in_cell(line.location)) for line in result.values)
        result = replace(
            result,
            summary=self.worded(result.summary),
            notes=(*map(self.worded, result.notes), *self._notes()),
            values=tuple(values),
            edited=tuple(map(self._in_cell, result.edited)),
            notebooks={self.path: self.notebook.only(self.order.cells)},
        )
        if result.outcome != "not-reproduced" or result.recording or result.failures:
            return result
        summary = (
            "The failure did not come up with each cell run once. It may have come from a cell "
            f"that ran twice or has since been edited or deleted, or by chance. {_START_AFRESH}."
        )
        # This source did not fail, so none of its lines can be blamed.
        return replace(result, summary=summary, uncleared=())

    def require_order(self, attempt: Attempt) -> None:
        """Raises if the first run hit an error that the kernel did not, before the real one."""
        cause, earlier, (notebook, order) = attempt.run.cause, self.request.earlier, self.first
        frames = [f for f in cause.incident.frames if f.path == self.path] if cause else []
        if cause is None or not frames or cause.incident.swallowed:
            return
        incident = cause.incident
        if earlier and sameness.shows(earlier, incident):
            return
        outer, inner = (notebook.to_cell(Location(self.path, frames[i].line)) for i in (0, -1))
        said = f"cell {inner.cell}, line {inner.line} gives {incident.headline[:_LONGEST_QUOTE]}"
        if incident.exception == "ModuleNotFoundError" and attempt.run.main:
            raise InputError(
                f"{self.path} cannot run with {attempt.run.main.python}: {said}. "
                "Install it, or choose the interpreter of the notebook's kernel"
            )
        if incident.exception in ("EOFError", "StdinNotImplementedError") and "input(" in (
            incident.frames[-1].source
        ):
            raise InputError(
                f"{self.path} asks for input in cell {inner.cell}, line {inner.line}, "
                "and a replay has none to give. Write the answer into the cell"
            )
        if incident.exception == "NameError" and incident.frames[-1].path == self.path:
            why = "The kernel may have had that from a cell that has since been edited or deleted"
        elif earlier and outer.cell != order.cells[-1]:
            why = "It did not in the kernel, so a cell may have run twice or been edited since"
        else:
            return
        if self.is_mixed:
            why = "Its execution counts are from several kernels"
        raise InputError(f"{self.path} cannot run in order: {said}. {why}. {_START_AFRESH}")

    def _in_cell(self, place: Location) -> Location:
        return self.notebook.to_cell(place) if place.path == self.path else place

    def _notes(self) -> Iterable[str]:
        cells = self.order.cells
        code = [n for n, cell in enumerate(self.notebook.cells, 1) if cell and cell.strip()]
        if list(cells) != code:
            mixed = ", as its execution counts are from several kernels" if self.is_mixed else ""
            yield f"Of {self.path}, it ran {_listed(cells, code)}{mixed}."
        if tolerated := sorted(self.order.tolerated):
            yield f"It went on after any error in {_listed(tolerated, code)}, as the kernel did."
        if skipped := dict.fromkeys(scripts.installs(self.notebook, self.order)):
            yield f"Held back: {'; '.join(skipped)}."


class NotebookRunner(Runner):
    """Runs the script in place of the notebook, unless a plan supplies another version."""

    def __init__(
        self, replay: NotebookReplay, progress: Callable[[str], None], cancelled: Callable[[], bool]
    ) -> None:
        super().__init__(replay.request, progress, cancelled)
        self._replay, self._is_first = replay, replay.recording is None

    def attempt(self, plan: Plan) -> Attempt:
        path = self._replay.path
        files = {path: self._request.scripts[path][1].encode(errors="replace"), **plan.files}
        attempt = super().attempt(replace(plan, files=files))
        if self._is_first:
            self._is_first = False
            self._replay.require_order(attempt)
        return attempt


def _read(request: ReplayRequest, path: str) -> Notebook:
    try:
        notebook = request.notebooks.get(path) or read_file(request.root / path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    assert isinstance(notebook, Notebook)
    if notebook.language != "python":
        raise InputError(f"{path}: its language is {notebook.language[:40]}, not Python")
    return notebook


def _listed(cells: Iterable[int], code: list[int]) -> str:
    """Lists cells as in `cells 2 to 9, 4`, where a range includes all code cells between."""
    steps = groupby(enumerate(cells), lambda pair: code.index(pair[1]) - pair[0])
    runs = [[cell for _, cell in run] for _, run in steps]
    parts = (f"{r[0]} to {r[-1]}" if len(r) > 2 else ", ".join(map(str, r)) for r in runs)
    return f"cell{'s' if sum(map(len, runs)) > 1 else ''} {', '.join(parts)}"
