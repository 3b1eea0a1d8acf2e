"""Measures, copies and removes files without ever following a link."""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from torchsleuth.probe import storage, writers

# A draft from another machine that shares the folder is given up after this long.
_STALE_SECONDS = 24 * 3600


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def duplicate(source: Path, target: Path) -> None:
    """Hard-links the file, which takes no time or space, or copies it if that fails."""
    try:
        os.link(source, target)
    except OSError:
        with source.open("rb") as original, storage.open_private(str(target)) as copy:
            shutil.copyfileobj(original, copy)


def discard(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def remove_leftovers(folder: Path) -> None:
    """Removes the drafts of writers that were killed, anywhere below a folder of ours."""
    for parent, folders, files in os.walk(folder):
        for draft in [Path(parent, name) for name in (*folders, *files) if writers.is_draft(name)]:
            if writers.is_abandoned(draft.name) or _is_stale(draft):
                discard(draft)
    for command in folder.glob(f"*{storage.COMMAND_SUFFIX}"):
        # A command file is written just before its recording appears, so only an old one is an
        # orphan.
        if command.is_file() and not command.with_suffix("").exists() and _is_stale(command):
            discard(command)


def _is_stale(draft: Path) -> bool:
    with suppress(OSError):
        return time.time() - draft.lstat().st_mtime > _STALE_SECONDS
    return False
