"""Holds a snapshot's bytes: in memory while they are few, and otherwise in an unlinked file.

Large ones go to disk because the run may need the memory later.
"""

from __future__ import annotations

import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from .. import storage, writers
from .memory import Memory, Room

CHUNK = 2**20
_SMALL = 2**16
_DISK_MARGIN = 4
_CHECK_DISK_EVERY = 32 * 2**20
_OWN_FILE = sum(
    getattr(os, flag, 0) for flag in ("O_RDWR", "O_CREAT", "O_EXCL", "O_BINARY", "O_TEMPORARY")
)


class TooLargeError(Exception):
    pass


def require_disk(folder: str, size: int, memory: Memory) -> None:
    """Raises unless plenty of space would remain, so that the user's checkpoints still fit."""
    if shutil.disk_usage(folder).free < _DISK_MARGIN * size:
        raise OSError("the disk is nearly full")
    if memory.holds_files_of(folder) and size > allowance(memory.room()):
        raise TooLargeError("the project's folder is in memory, of which too little is free")


def allowance(room: Room) -> int:
    """Returns the bytes that a snapshot may keep in memory: fewer under a cap, as runs fill it."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    sharing = max(1, int(ranks)) if ranks.isdigit() else 1
    return room.free // (512 if room.is_capped else 32) // sharing


class Spool:
    """Of its `size` bytes, `held` are in memory. `disk_seconds` is the time spent writing."""

    def __init__(self, root: str, memory: Memory, most_held: int) -> None:
        self._file: int | None = None
        self._root, self._memory = root, memory
        self._allowance = most_held
        self._pieces: list[Any] = []
        self._checked_at = 0
        # When another rank fails, a second thread reads the spool to save it.
        self._lock = threading.RLock()
        self.size = self.held = 0
        self.disk_seconds = 0.0

    def __del__(self, close: Any = os.close) -> None:
        if self._file is not None:
            close(self._file)

    def write(self, data: bytes) -> None:
        pieces = self._pieces
        if len(data) >= _SMALL:
            pieces.append(data)
        elif pieces and len(pieces[-1]) < _SMALL:
            pieces[-1] += data
        else:
            pieces.append(bytearray(data))
        self.size += len(data)
        self.held += len(data)
        if self.held > self._allowance:
            self.spill()

    def spill(self) -> None:
        with self._lock:
            start, folder = time.perf_counter(), os.path.join(self._root, storage.STORE)
            if self._file is None:
                storage.create_store(self._root)
                self._file = _nameless_file(folder)
            if not self._checked_at or self.size - self._checked_at > _CHECK_DISK_EVERY:
                self._checked_at = self.size
                require_disk(folder, self.size, self._memory)
            self._allowance = min(self._allowance, CHUNK)
            os.lseek(self._file, self.size - self.held, os.SEEK_SET)
            for piece in self._pieces:
                rest = memoryview(piece)
                while rest:
                    rest = rest[os.write(self._file, rest) :]
            self._pieces, self.held = [], 0
            self.disk_seconds += time.perf_counter() - start

    def chunks(self) -> Iterator[bytes]:
        with self._lock:
            file, on_disk, pieces = self._file, self.size - self.held, self._pieces
        offset = 0
        while file is not None and offset < on_disk:
            with self._lock:
                os.lseek(file, offset, os.SEEK_SET)
                chunk = os.read(file, min(CHUNK, on_disk - offset))
            if not chunk:
                raise OSError("a snapshot was cut short")
            offset += len(chunk)
            yield chunk
        yield from pieces


def _nameless_file(folder: str) -> int:
    """Opens a file that disappears when the process ends, even if it is killed."""
    path = writers.draft_name(os.path.join(folder, "snapshot"))
    file = os.open(path, _OWN_FILE, storage.PRIVATE_FILE)
    if sys.platform != "win32":
        os.unlink(path)
    return file
