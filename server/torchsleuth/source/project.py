"""A snapshot of the user's files: those on disk, overlaid with unsaved editor buffers."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from torchsleuth.findings import InputError, Location, bare_lines
from torchsleuth.source.discovery import SOURCE_SUFFIXES, find_sources
from torchsleuth.source.notebook import Notebook
from torchsleuth.source.reading import Content, read_file

_MAY_NAME_CODE = (
    *(".yaml", ".yml", ".json", ".jsonnet", ".toml", ".cfg", ".ini", ".gin", ".conf"),
    *(".sh", ".bash", ".bat", ".slurm", ".sbatch", "Makefile", "Dockerfile", ".md", ".rst"),
)


class Project:
    """Files are named by their path from `root` with forward slashes, and are read once.

    `buffers` replace or add files. `python` is the user's interpreter: it is looked at for the
    packages beside it, and never run. `paths` skips the search for source files.
    """

    def __init__(
        self,
        root: Path,
        *,
        buffers: Mapping[str, Content] | None = None,
        exclude: Sequence[str] = (),
        python: str | None = None,
        paths: Sequence[str] | None = None,
    ) -> None:
        self.root = root
        self.python = python
        self.buffers = dict(buffers or {})
        self._exclude = exclude
        self._known_paths = paths
        self._on_disk: dict[str, Content | InputError] = {}
        self._lines: dict[str, list[str]] = {}

    @cached_property
    def paths(self) -> tuple[str, ...]:
        """The Python files and notebooks, sorted."""
        known = self._known_paths
        found = find_sources(self.root, self._exclude) if known is None else known
        unsaved = (path for path in self.buffers if path.endswith(SOURCE_SUFFIXES))
        return tuple(sorted({*found, *unsaved}))

    @cached_property
    def survey(self) -> list[str]:
        """Every file that may run or name code, checked or not. Empty with only buffers."""
        if self._known_paths is not None and not self._known_paths:
            return []
        return find_sources(self.root, endings=(*SOURCE_SUFFIXES, *_MAY_NAME_CODE), commands=True)

    def edited(self, contents: Mapping[str, Content]) -> Project:
        """The snapshot in which these files have new contents and the others are as here."""
        buffers = {**self.buffers, **contents}
        project = Project(self.root, buffers=buffers, python=self.python, paths=self.paths)
        project._on_disk = self._on_disk
        if "survey" in vars(self):
            project.survey = self.survey
        return project

    def exists(self, path: str) -> bool:
        was_read = isinstance(self._on_disk.get(path), Content)
        return was_read or path in self.buffers or os.path.isfile(os.path.join(self.root, path))

    def content(self, path: str) -> Content:
        """Raises `InputError` for a file that is missing, binary or too large."""
        if path in self.buffers:
            return self.buffers[path]
        if path not in self._on_disk:
            try:
                self._on_disk[path] = read_file(self.root / path)
            except InputError as error:
                self._on_disk[path] = InputError(str(error))
        content = self._on_disk[path]
        if isinstance(content, InputError):
            raise InputError(str(content))
        return content

    def text(self, path: str) -> str:
        """Any text file, with its own line ends; a notebook's code cells joined as one module."""
        content = self.content(path)
        return content if isinstance(content, str) else content.text

    def notebook(self, path: str) -> Notebook | None:
        content = self.content(path) if path.endswith(".ipynb") else None
        return content if isinstance(content, Notebook) else None

    def lines(self, path: str) -> list[str]:
        """The lines without their ends; none if the file cannot be read."""
        if path not in self._lines:
            try:
                text = self.text(path)
            except InputError:
                text = ""
            self._lines[path] = bare_lines(text)
        return self._lines[path]

    def line(self, path: str, number: int) -> str:
        lines = self.lines(path)
        return lines[number - 1] if 1 <= number <= len(lines) else ""

    def snippet(self, place: Location) -> str:
        """The text at `place`; the stripped line when only the line is known."""
        if not place.column:
            return self.line(place.path, place.line).strip()
        lines = self.lines(place.path)[place.line - 1 : place.last_line]
        if lines:
            lines[-1] = lines[-1][: place.end_column - 1]
            lines[0] = lines[0][place.column - 1 :]
        return "\n".join(lines)
