"""Turns the paths given to `check` into the project around them."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchsleuth.engine.report import Report
from torchsleuth.engine.settings import Settings, load_settings
from torchsleuth.findings import InputError, Location, Problem
from torchsleuth.source.discovery import SOURCE_SUFFIXES, find_sources
from torchsleuth.source.importers import with_importers
from torchsleuth.source.project import Project
from torchsleuth.source.reading import Content, read_file, read_stream

STANDARD_INPUT = "-"
_ROOT_MARKS = ("pyproject.toml", "setup.py", ".git")


@dataclass(frozen=True)
class Targets:
    """What to check. Files that import `asked` are analysed too, but not reported on."""

    project: Project
    settings: Settings
    asked: tuple[Path, ...]

    def includes(self, path: str) -> bool:
        return any((self.project.root / path).is_relative_to(asked) for asked in self.asked)

    def narrowed(self, report: Report) -> Report:
        findings = tuple(
            finding
            for finding in report.findings
            if any(at and self.includes(at.path) for at in (finding.location, finding.raised_at))
        )
        problems = (p for p in report.problems if not p.path or self.includes(p.path))
        return replace(report, findings=findings, problems=tuple(map(self._in_its_cell, problems)))

    def _in_its_cell(self, problem: Problem) -> Problem:
        """Converts a problem's line, counted through the whole notebook, to a line in its cell."""
        path, line = problem.path, problem.line
        if not (path and line and (notebook := self.project.notebook(path))):
            return problem
        place = notebook.to_cell(Location(path, line))
        return Problem(f"{problem.message} (in cell {place.cell})", path, place.line)

    def from_here(self, path: str) -> str:
        """The path as the user would type it."""
        file, here = self.project.root / path, Path.cwd().resolve()
        near = file.is_relative_to(here) or here.is_relative_to(self.project.root)
        return Path(os.path.relpath(file, here)).as_posix() if near else str(file)

    @property
    def base(self) -> Path:
        """Where paths for other programs start: the working folder, if it holds the files."""
        here = Path.cwd().resolve()
        return here if all(path.is_relative_to(here) for path in self.asked) else self.project.root

    def from_base(self, path: str) -> str:
        return Path(os.path.relpath(self.project.root / path, self.base)).as_posix()


def find_targets(names: Sequence[str], stdin_name: str, python: str | None) -> Targets:
    for name in names:
        if name != STANDARD_INPUT and not os.path.exists(name):
            raise InputError(f"{name}: no such file or folder")
    asked = tuple(Path(stdin_name if n == STANDARD_INPUT else n).resolve() for n in names)
    root = _project_root(Path(os.path.commonpath([_folder_of(path) for path in asked])))
    settings = load_settings(root)
    paths = set(find_sources(root, settings.exclude))
    buffers: dict[str, Content] = {}
    for name, target in zip(names, asked, strict=True):
        path = target.relative_to(root).as_posix()
        if target.is_dir():
            paths |= _sources_under(target, root, paths)
            continue
        content = _read_named(name, path, root)
        paths.add(path)
        if name == STANDARD_INPUT:
            buffers[path] = content
    whole = Targets(Project(root, buffers=buffers, python=python, paths=[*paths]), settings, asked)
    if root in asked:
        return whole
    needed = with_importers(filter(whole.includes, paths), whole.project)
    return replace(whole, project=Project(root, buffers=buffers, python=python, paths=[*needed]))


def _folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _project_root(folder: Path) -> Path:
    """The nearest folder that looks like a project's, else this one."""
    for candidate in (folder, *folder.parents):
        if str(candidate) == os.path.realpath(os.path.expanduser("~")):
            break
        if any(os.path.exists(candidate / mark) for mark in _ROOT_MARKS):
            return candidate
    return folder


def _sources_under(folder: Path, root: Path, known: set[str]) -> set[str]:
    """Returns the sources of a named folder that the project's settings ignore entirely."""
    prefix = folder.relative_to(root).as_posix() + "/"
    if folder == root or any(path.startswith(prefix) for path in known):
        return set()
    return {prefix + path for path in find_sources(folder)}


def _read_named(name: str, path: str, root: Path) -> Content:
    try:
        if name == STANDARD_INPUT:
            return read_stream(path, sys.stdin.buffer)
        content = read_file(root / path)
        if not path.endswith(SOURCE_SUFFIXES):
            raise InputError("not a Python file or a notebook")
        return content
    except InputError as error:
        raise InputError(f"{path if name == STANDARD_INPUT else name}: {error}") from error
