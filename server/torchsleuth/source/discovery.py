"""Finds a project's source files, passing over environments and whatever ignore files name."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from torchsleuth.findings import InputError
from torchsleuth.source.limits import MAX_IGNORE_PATTERNS, MAX_INNER_WILDCARDS
from torchsleuth.source.reading import read_bytes

SOURCE_SUFFIXES = (".py", ".ipynb")
_IGNORE_FILES = (".gitignore", ".ignore")
_NEVER_SOURCE = {"__pycache__", "node_modules", "site-packages", "dist-packages"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
# A folder with more entries holds data, so its files are not checked for a shebang.
_MOST_BESIDE_A_COMMAND = 500

_Ignores = tuple[tuple[str, GitIgnoreSpec], ...]


def find_sources(
    root: Path,
    exclude: Sequence[str] = (),
    endings: tuple[str, ...] = SOURCE_SUFFIXES,
    *,
    commands: bool = False,
) -> list[str]:
    """Returns the source paths, relative to `root`. Links to folders are not followed.

    `commands` adds the files that have a shebang in place of an extension.
    """
    found: list[str] = []
    excluded = compile_patterns(exclude)
    pending: list[tuple[str, _Ignores]] = [("", ())]
    while pending:
        folder, ignores = pending.pop()
        try:
            entries = list(os.scandir(root / folder))
        except OSError:
            continue
        names = {entry.name for entry in entries}
        if folder and names & _ENVIRONMENT_MARKS:
            continue
        for name in _IGNORE_FILES:
            if name in names:
                ignores += ((folder, _read_patterns(root / folder / name)),)
        may_hold_commands = commands and len(entries) <= _MOST_BESIDE_A_COMMAND
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name.startswith(".") or entry.name in _NEVER_SOURCE:
                continue
            is_wanted = is_folder or entry.name.endswith(endings)
            if not is_wanted and not (may_hold_commands and _is_command(entry)):
                continue
            path = folder + entry.name + ("/" if is_folder else "")
            if excluded.match_file(path) or _is_ignored(path, ignores):
                continue
            if is_folder:
                pending.append((path, ignores))
            else:
                found.append(path)
    return found


def _is_command(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):
        # Opening a pipe would block for ever, and so may reading a kernel file of size 0.
        if "." not in entry.name and entry.is_file() and entry.stat().st_size:
            with open(entry.path, "rb") as file:
                return file.read(2) == b"#!"
    return False


def compile_patterns(patterns: Iterable[str]) -> GitIgnoreSpec:
    """Compiles gitignore patterns. Like git, it skips malformed ones."""
    return GitIgnoreSpec([part for spec in _well_formed(patterns) for part in spec.patterns])


def _well_formed(patterns: Iterable[str]) -> Iterator[GitIgnoreSpec]:
    for pattern in patterns:
        with suppress(InputError):
            yield compile_pattern(pattern)


def compile_pattern(pattern: str) -> GitIgnoreSpec:
    if len(re.findall(r"\*+", pattern.strip("!*/"))) > MAX_INNER_WILDCARDS:
        raise InputError(f"`{pattern}` has more than {MAX_INNER_WILDCARDS} wildcards inside it")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return GitIgnoreSpec.from_lines([pattern])
    except (ValueError, re.error) as error:
        raise InputError(f"`{pattern}` is not a valid file pattern") from error


def _read_patterns(file: Path) -> GitIgnoreSpec:
    try:
        text = read_bytes(file).decode("utf-8-sig", "replace")
    except InputError:
        text = ""
    return compile_patterns(text.splitlines()[:MAX_IGNORE_PATTERNS])


def _is_ignored(path: str, ignores: _Ignores) -> bool:
    for folder, patterns in reversed(ignores):
        verdict = patterns.check_file(path[len(folder) :]).include
        if verdict is not None:
            return verdict
    return False
