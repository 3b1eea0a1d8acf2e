"""Finds what a system call's path means in the overlay."""

from __future__ import annotations

import errno
import os
import re
from typing import NamedTuple

from torchsleuth.probe.protection.operations import Operations
from torchsleuth.probe.protection.overlay import Entry, Overlay
from torchsleuth.replay.tracing.calls import Call, error_of

NO_FOLLOW = 0x100
_WORKING_FOLDER = -100
_PROCESS_LINK = re.compile(
    r"/(?:proc/(self|thread-self|\d+)/(cwd|exe|root|fd/\d+)|dev/(fd/\d+))(/.*)?"
)


class Named(NamedTuple):
    """The positions of a call's arguments: its path, starting folder and no-follow flags."""

    path: int
    folder: int | None = None
    follows: bool = True
    flags: int | None = None


class Paths:
    def __init__(self, overlay: Overlay) -> None:
        self.overlay, self.operations = overlay, Operations(overlay)

    def find(self, call: Call, named: Named) -> Entry | None:
        """Resolves a call's path. None for an empty one, which means the folder's handle itself."""
        text = call.text(named.path)
        if not text:
            return None
        is_barred = named.flags is not None and call.arguments[named.flags] & NO_FOLLOW
        return self.find_text(call, text, named.folder, named.follows and not is_barred)

    def find_text(self, call: Call, text: str, folder: int | None, follows: bool) -> Entry:
        if not text.startswith("/"):
            handle = _WORKING_FOLDER if folder is None else call.integer(folder)
            text = f"{opened_at(call, handle)}/{text}"
        link = process_link(call, text) if text.startswith(("/proc/", "/dev/fd/")) else None
        if link and (follows or link[1]) and is_named(link[0]):
            # libc changes a link's permissions through /proc, so that must not lead to the real
            # file.
            return self.overlay.find("".join(link), follows)._replace(plain=False)
        return self.overlay.find(text, follows)

    def place(self, entry: Entry) -> str:
        """Returns the real path to open.

        An open folder is identified by its real path, so one that was moved gets a new one.
        """
        if entry.is_folder and entry.lower != entry.path and not entry.changed:
            return self.operations.own_copy(entry)
        return entry.upper if entry.is_folder and entry.lower != entry.path else entry.real

    def send(self, call: Call, named: Named, entry: Entry, place: str) -> None:
        if not (entry.plain and place == entry.path):
            slash = "/" * call.text(named.path).endswith("/")
            call.arguments[named.path] = call.push_text(place + slash)


def opened_at(call: Call, handle: int) -> str:
    """Returns the real path of a thread's open file."""
    name = "cwd" if handle == _WORKING_FOLDER else f"fd/{handle}"
    try:
        return os.readlink(f"/proc/{call.thread}/{name}")
    except FileNotFoundError:
        raise error_of(errno.EBADF) from None


def is_named(real: str) -> bool:
    """False for a pipe, a socket, a deleted file and the like."""
    return real.startswith("/") and not real.endswith(" (deleted)")


def process_link(call: Call, text: str) -> tuple[str, str] | None:
    """Where a link such as /proc/self/cwd really leads, and the rest of the path."""
    if not (found := _PROCESS_LINK.fullmatch(text)):
        return None
    process = found[1] if (found[1] or "").isdecimal() else call.thread
    return os.readlink(f"/proc/{process}/{found[2] or found[3]}"), found[4] or ""
