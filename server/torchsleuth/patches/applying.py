"""Works out the files that a patch would leave. Nothing is written."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchsleuth.findings import InputError
from torchsleuth.patches.hunks import with_hunks
from torchsleuth.patches.parsing import FileDiff, Hunk, parse_patch
from torchsleuth.source.notebook import Notebook
from torchsleuth.source.parsing import parse, parses_as_it_is
from torchsleuth.source.reading import Content, decode, read_bytes

_CELL = re.compile(r"(.+\.ipynb):cell (\d{1,9})")
_GIT_PREFIX = re.compile(r"[abciow]/")


@dataclass
class Patched:
    """The patched files, by path from the root. None stands for a deleted file."""

    files: dict[str, bytes | None] = field(default_factory=dict)
    notebooks: dict[str, Notebook] = field(default_factory=dict)

    @property
    def contents(self) -> dict[str, Content]:
        """The patched files that the analysis can decode."""
        contents: dict[str, Content] = dict(self.notebooks)
        for path, data in self.files.items():
            with suppress(InputError):
                contents[path] = decode(path, data or b"")
        return contents


class _PathError(InputError):
    """A path in the patch was not found, so the patch may apply from another folder."""


def apply_patch(text: str, root: Path, cwd: Path) -> Patched:
    """Applies a patch whose paths start at `cwd`, `root`, or the top of the repository."""
    diffs, root = parse_patch(text), root.resolve()
    top = [folder for folder in (root, *root.parents) if (folder / ".git").exists()][:1]
    bases = [*top, root, cwd] if diffs[0].is_from_git else [cwd, root, *top]
    errors = []
    # Language models also write `a/project/train.py`, and `a/` before an absolute path.
    for base in dict.fromkeys([*bases, root.parent, Path(root.anchor)]):
        try:
            return _Tree(root, base).patched(diffs)
        except InputError as error:
            errors.append(error)
    telling = min(errors, key=lambda error: isinstance(error, _PathError))
    raise InputError(f"the patch does not apply: {telling}")


class _Tree:
    """The project as the diffs so far have left it, so that one can build on another."""

    def __init__(self, root: Path, base: Path) -> None:
        self._root, self._base = root, base
        self._files: dict[str, bytes | None] = {}
        self._notebooks: dict[str, Notebook] = {}

    def patched(self, diffs: Sequence[FileDiff]) -> Patched:
        for diff in diffs:
            self._apply(diff)
        result = Patched(notebooks=self._notebooks)
        for path, data in self._files.items():
            before = self._on_disk(path)
            if data == before:
                continue
            if data and path.endswith(".py"):
                _require_syntax(path, before or b"", data)
            if data and before and path.endswith(".ipynb"):
                result.notebooks.setdefault(path, self._notebook(path))
            else:
                result.files[path] = data
        if not (result.files or result.notebooks):
            raise InputError("it changes no file's content")
        return result

    def _apply(self, diff: FileDiff) -> None:
        spellings = list(_spellings(diff))
        if cell := _CELL.fullmatch(spellings[0][0]):
            self._apply_to_cell(self._path(cell[1]), int(cell[2]), diff.hunks)
            return
        found = None if diff.creates else next(filter(self._has_old, spellings), None)
        old, new = found or spellings[0]
        source, target = self._path(old), self._path(new)
        only_adds = all(line.sign == "+" for hunk in diff.hunks for line in hunk.lines)
        if not found and not (diff.creates or (diff.hunks and only_adds and not diff.deletes)):
            raise _PathError(f"{source}: no such file in this project")
        if (not found or source != target) and self._exists(target):
            raise InputError(f"{target}: the patch creates it, but it exists")
        data = _named(source, self._read(source) or b"", diff.hunks)
        if diff.deletes and diff.hunks and data.decode("utf-8-sig", "replace").strip():
            raise InputError(f"{source}: the patch deletes it, but lacks some of its lines")
        if diff.deletes or (source != target and not diff.copies):
            if (self._base / old).is_symlink():
                raise InputError(f"{old}: a symbolic link cannot be deleted or renamed")
            self._files[source] = None
        if not diff.deletes:
            self._files[target] = data

    def _apply_to_cell(self, path: str, number: int, hunks: Sequence[Hunk]) -> None:
        """Applies hunks to a cell named as in `check --diff`, such as `a.ipynb:cell 3`."""
        notebook = self._notebook(path)
        cells = list(notebook.cells)
        if not 0 < number <= len(cells) or (cell := cells[number - 1]) is None:
            raise InputError(f"{path}: it has no code cell {number}")
        data = _named(f"{path}:cell {number}", cell.encode(errors="replace"), hunks)
        cells[number - 1] = data.decode(errors="replace")
        self._notebooks[path] = replace(notebook, cells=tuple(cells))

    def _notebook(self, path: str) -> Notebook:
        if (data := self._read(path)) is None:
            raise _PathError(f"{path}: no such file in this project")
        try:
            return self._notebooks.get(path) or Notebook.parse(data)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def _path(self, name: str) -> str:
        """Returns the name as a path from the root, with links followed."""
        with suppress(ValueError):
            return Path(os.path.realpath(self._base / name)).relative_to(self._root).as_posix()
        raise _PathError(f"{name}: outside the project")

    def _has_old(self, names: tuple[str, str]) -> bool:
        with suppress(_PathError):
            return self._exists(self._path(names[0]))
        return False

    def _exists(self, path: str) -> bool:
        if path in self._files:
            return self._files[path] is not None
        return os.path.lexists(self._root / path)

    def _read(self, path: str) -> bytes | None:
        return self._files[path] if path in self._files else self._on_disk(path)

    def _on_disk(self, path: str) -> bytes | None:
        file = self._root / path
        if any(map(os.path.isfile, file.parents)):
            raise InputError(f"{path}: one of its folders is a file")
        try:
            return read_bytes(file) if os.path.lexists(file) else None
        except InputError as error:
            raise InputError(f"{path}: {error}") from error


def _spellings(diff: FileDiff) -> Iterator[tuple[str, str]]:
    """The old and new path that a diff may mean, likeliest first."""
    old, new = diff.old, diff.new
    (old_top, _, old_rest), (new_top, _, new_rest) = old.partition("/"), new.partition("/")
    has_prefixes = _GIT_PREFIX.match(old) and _GIT_PREFIX.match(new)
    if has_prefixes or (old_top != new_top and old_rest and old_rest == new_rest):
        yield old_rest, new_rest
    # `diff -u` compares a file with its copy, whose name is the longer one: train.py.orig.
    for name in (new, old) if old.startswith(new) else (old, new):
        yield name, name


def _named(name: str, data: bytes, hunks: Sequence[Hunk]) -> bytes:
    try:
        return with_hunks(data, hunks)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def _require_syntax(path: str, before: bytes, after: bytes) -> None:
    """Refuses a patch that breaks the syntax, which would be reported as the next failure."""
    old, new = (data.decode("utf-8-sig", "replace") for data in (before, after))
    if parses_as_it_is(old) and (problem := parse(path, new)[1]):
        raise InputError(f"it would break {problem}")
