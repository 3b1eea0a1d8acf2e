"""Corrects tracebacks with what the editor knows about the code that ran."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from torchsleuth.findings import Location
from torchsleuth.logs import Frame, Incident
from torchsleuth.source.notebook import Notebook
from torchsleuth.source.project import Project

_CELL = re.compile(r"^(?:Cell|Input) In ?\[|<ipython-input-|ipykernel_\d+[/\\]\d+\.py$")


def as_they_ran(
    incidents: Sequence[Incident], project: Project, cell: Location | None
) -> list[Incident]:
    """Requotes the frames' source from the project's buffers, which are the texts that ran.

    Python quotes a file as it is at the time of the crash, at the line numbers of the time it was
    loaded, so a file that was saved in between is misquoted.
    """
    disk = Project(project.root)
    resaved = [
        path
        for path, text in project.buffers.items()
        if isinstance(text, str) and disk.lines(path) != project.lines(path)
    ]
    notebook = project.notebook(cell.path) if cell and cell.path in project.buffers else None

    def corrected(frame: Frame) -> Frame:
        if cell and notebook and _CELL.search(frame.path):
            return _in_notebook(frame, cell, notebook, project)
        spelled = "/" + frame.path.replace("\\", "/")
        path = max((path for path in resaved if spelled.endswith("/" + path)), key=len, default="")
        if path and frame.is_user:
            source = project.line(path, frame.line).strip()
            return frame if source == frame.source else replace(frame, source=source, underlined="")
        return frame

    return [replace(each, frames=tuple(map(corrected, each.frames))) for each in incidents]


def _in_notebook(frame: Frame, cell: Location, notebook: Notebook, project: Project) -> Frame:
    """Places a frame in the cell that has its text, looking back from the cell that ran."""
    count = len(notebook.cells)
    for number in ((cell.cell - 1 - back) % count + 1 for back in range(count)):
        place = notebook.from_cell(replace(cell, line=frame.line, cell=number))
        is_within = notebook.to_cell(place).cell == number
        if is_within and project.line(cell.path, place.line).strip() == frame.source.strip():
            return replace(frame, path=cell.path, line=place.line, is_user=True)
    return frame
