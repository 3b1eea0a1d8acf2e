"""Finds data that has changed since a run, although the recorder did not see the run read it.

The recorder misses reads by workers, other programs and native code, and of files that the run
itself wrote. Of a data file outside the root, only the name is kept.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath

from torchsleuth.replay.recordings import Recording
from torchsleuth.replay.records import REPORTS

_MOST_ENTRIES = 50_000
_NOT_DATA = (".pyc", ".log", ".out", ".err", ".md")
_NOT_THE_PROJECT = {"__pycache__", "node_modules", "site-packages"}
_AROUND_A_FOLDER = (("", "/"), ('"', '"'), ("'", "'"), ("/", '"'), ("/", "'"), (": ", "\n"))


def touched_files(recording: Recording, root: Path) -> list[str]:
    ended = max((r.stat().st_mtime_ns for r in recording.folder.glob(REPORTS)), default=0)
    if recording.is_running:
        return []
    outside = dict.fromkeys(path for own in recording.run.processes for path in own.outside)
    return [*_named(recording, root, ended), *(p for p in outside if _modified(p) > ended)]


def _modified(path: str) -> int:
    with suppress(OSError, ValueError):
        return os.stat(path).st_mtime_ns
    return 0


def _named(recording: Recording, root: Path, ended: int) -> list[str]:
    """Returns the newer files that the source or command mentions, by name or by folder."""
    known = recording.run.files
    newer = [
        path
        for path, modified in islice(_files(root, ""), _MOST_ENTRIES)
        if modified > ended and path not in known and not path.endswith(_NOT_DATA)
    ]
    if not newer:
        return []
    texts = [
        os.fsencode(" ".join(recording.command)),
        *filter(None, map(recording.kept_file, known)),
    ]

    def is_named(name: str) -> bool:
        return any(os.fsencode(name) in text for text in texts)

    return [path for path in newer if any(map(is_named, _names(path)))]


def _names(path: str) -> list[str]:
    *folders, name = PurePosixPath(path).parts
    as_paths = (f"{start}{folder}{end}" for folder in folders for start, end in _AROUND_A_FOLDER)
    return [name, *as_paths]


def _files(folder: Path | str, prefix: str) -> Iterator[tuple[str, int]]:
    """Yields paths and modification times, with files before subfolders, which may be huge."""
    inner = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _NOT_THE_PROJECT:
                continue
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=not prefix):
                    inner.append(entry)
                else:
                    yield prefix + entry.name, entry.stat().st_mtime_ns
    for entry in inner:
        yield from _files(entry.path, f"{prefix}{entry.name}/")
