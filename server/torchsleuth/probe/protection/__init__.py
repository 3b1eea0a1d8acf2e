"""Keeps a replay from changing the user's files.

Python's file functions are sent to an overlay in a scratch folder, which every process of the
replay shares. Whatever goes around them is refused by the kernel, where it can be.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from . import commands, landlock, libraries, redirection
from .operations import Operations
from .overlay import Entry, Overlay

__all__ = ["confine", "hide", "install", "seed"]

_CONFINED = "TORCHSLEUTH_CONFINED"
_NETWORK = "Requests over the network, such as uploads and writes to a database server, are made."
_installed: dict[str, list[str]] = {}


def install(scratch: str, writable: Sequence[str] = ()) -> list[str]:
    """Protects this process for good, and returns a sentence on each thing that is unprotected.

    Call it before any thread starts. Only `scratch` and the `writable` folders are really written.
    """
    if not _installed:
        overlay = Overlay(scratch, writable)
        sys.dont_write_bytecode = True
        os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
        _installed[scratch] = [*confine(scratch, writable), _NETWORK]
        operations = Operations(overlay)
        libraries.use_private_temporary_folder(overlay.temporary)
        redirection.redirect(operations)
        commands.redirect_commands(operations)
        libraries.redirect_native_writers(operations)
        libraries.switch_off_trackers(overlay.temporary)
    return list(next(iter(_installed.values())))


def confine(scratch: str, writable: Sequence[str] = ()) -> list[str]:
    """Has the kernel refuse other writes by this process and its children. Returns the gaps."""
    version = landlock.version()
    # Children inherit the restriction, and the kernel allows only sixteen layers of them.
    if version and os.environ.get(_CONFINED) != scratch:
        for folder in (scratch, *writable):
            os.makedirs(folder, exist_ok=True)
        if landlock.restrict([scratch, *writable, "/dev", "/proc"]):
            os.environ[_CONFINED] = scratch
        else:
            version = 0
    return landlock.gaps(version)


def seed(scratch: str, path: str, data: bytes) -> None:
    """Makes the file at `path` hold `data` for the replay that uses `scratch`."""
    overlay = Overlay(scratch)
    with open(overlay.prepare(_covered(overlay, path)), "wb") as file:
        file.write(data)


def hide(scratch: str, path: str) -> None:
    """Makes `path` missing for the replay that uses `scratch`."""
    overlay = Overlay(scratch)
    overlay.set_lower(_covered(overlay, path, follow=False), None)


def _covered(overlay: Overlay, path: str, follow: bool = True) -> Entry:
    """The path comes from a recording, and one through /proc could lead to any real file."""
    entry = overlay.find(path, follow)
    if entry.direct:
        raise FileNotFoundError(path)
    return entry
