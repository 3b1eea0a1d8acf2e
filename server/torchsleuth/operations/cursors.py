"""Reads the `PATH:LINE` that a replay is to run to."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from torchsleuth.findings import InputError, Location
from torchsleuth.reports.previews import quoted_lines
from torchsleuth.source.project import Project


def cursor_at(text: str, project: Project, option: str) -> Location:
    """Parses `PATH:LINE`. `option` is the argument's name, for error messages."""
    name, _, line = text.rpartition(":")
    name, _, cell = name.rpartition(":cell ") if ":cell " in name else (name, "", "")
    file = Path(name).resolve()
    if not (name and line.isdecimal()):
        raise InputError(f"{option} takes PATH:LINE, such as model.py:12, not {text}")
    if not (file.is_file() and file.is_relative_to(project.root)):
        raise InputError(f"{name}: no such file in this project")
    place = Location(file.relative_to(project.root).as_posix(), int(line))
    if file.suffix == ".ipynb":
        if not cell.isdecimal():
            raise InputError(f"{option} takes a notebook's line as '{name}:cell 5:{line}'")
        place = replace(place, cell=int(cell))
    if (
        place.line < 1
        or (file.suffix == ".ipynb" and not place.cell)
        or not quoted_lines(place, project)
    ):
        raise InputError(f"{name} has no line {line}")
    return place
