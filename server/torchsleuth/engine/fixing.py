"""Chooses fixes that can apply together, and works out the files that result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from torchsleuth.findings import Edit, Finding, Fix, Location, apply_edits
from torchsleuth.source.discovery import SOURCE_SUFFIXES
from torchsleuth.source.parsing import compiles, parse, parses_as_it_is
from torchsleuth.source.project import Project
from torchsleuth.source.reading import Content as Content

_Offer = tuple[Finding, Fix]


def choose_fixes(
    findings: Iterable[Finding], project: Project, *, unsafe: bool = False
) -> list[_Offer]:
    """Each finding's first allowed fix, unless it collides with another or breaks compiling."""
    offered = [
        (finding, allowed[0])
        for finding in findings
        if (allowed := [fix for fix in finding.fixes if unsafe or fix.safety == "safe"])
    ]
    return _fitting(offered, [], project)


def _fitting(offered: list[_Offer], taken: list[Edit], project: Project) -> list[_Offer]:
    """The offered fixes that apply together. Tries them as a batch, and splits on failure."""
    chosen: list[_Offer] = []
    edits = taken.copy()
    for finding, fix in offered:
        if not any(_collide(new, old) for new in fix.edits for old in edits):
            chosen.append((finding, fix))
            edits += fix.edits
    paths = {edit.location.path for edit in edits[len(taken) :]}
    if _still_parses([edit for edit in edits if edit.location.path in paths], project):
        return chosen
    if len(offered) == 1:
        return []
    middle = len(offered) // 2
    first = _fitting(offered[:middle], taken, project)
    taken = [*taken, *(edit for _, fix in first for edit in fix.edits)]
    return first + _fitting(offered[middle:], taken, project)


def fixed_contents(edits: Iterable[Edit], project: Project) -> dict[str, Content]:
    """The new content of each file that the edits of reported findings touch."""
    by_path: dict[str, list[Edit]] = defaultdict(list)
    for edit in edits:
        by_path[edit.location.path].append(edit)
    return {path: _edited(path, own, project) for path, own in by_path.items()}


def _edited(path: str, edits: Sequence[Edit], project: Project) -> Content:
    notebook = project.notebook(path)
    if notebook is None:
        return apply_edits(project.text(path), edits)
    cells = (
        cell and apply_edits(cell, [edit for edit in edits if edit.location.cell == number])
        for number, cell in enumerate(notebook.cells, 1)
    )
    return replace(notebook, cells=tuple(cells))


def _collide(new: Edit, old: Edit) -> bool:
    """Whether two edits overlap. Identical ones, such as the same import, do not count."""
    one, other = new.location, old.location
    if new == old or (one.path, one.cell) != (other.path, other.cell):
        return False
    return _start(one) <= _end(other) and _start(other) <= _end(one)


def _start(place: Location) -> tuple[int, int]:
    return place.line, place.column


def _end(place: Location) -> tuple[int, int]:
    return place.end_line, place.end_column


def _still_parses(edits: Sequence[Edit], project: Project) -> bool:
    try:
        contents = fixed_contents(edits, project)
    except ValueError:
        return False
    return all(
        _is_no_worse(content if isinstance(content, str) else content.text, project.text(path))
        for path, content in contents.items()
        if path.endswith(SOURCE_SUFFIXES)
    )


def _is_no_worse(after: str, before: str) -> bool:
    """Whether an edit leaves the file parsing at least as well as before.

    The file may be half typed, or written for a newer Python.
    """
    for is_accepted in (compiles, parses_as_it_is):
        if is_accepted(after):
            return True
        if is_accepted(before):
            return False
    return len(parse("", after)[0].damaged) <= len(parse("", before)[0].damaged)
