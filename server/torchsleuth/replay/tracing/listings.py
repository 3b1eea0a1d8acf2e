"""Answers `getdents` with a folder's contents as the overlay has them."""

from __future__ import annotations

import errno
import os
import stat
import struct
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from torchsleuth.probe.protection.overlay import Entry, Overlay
from torchsleuth.replay.tracing.calls import Call, Handlers, error_of
from torchsleuth.replay.tracing.paths import is_named, opened_at


class Listings:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._unread: dict[tuple[int, int], deque[bytes]] = {}

    def handlers(self) -> Handlers:
        return {"getdents64": partial(self._list, False), "getdents": partial(self._list, True)}

    def _list(self, is_old: bool, call: Call) -> None:
        handle, buffer, room = call.integer(0), call.arguments[1], call.integer(2)
        real = opened_at(call, handle)
        folder = self._overlay.find(real) if is_named(real) else None
        if folder is None or folder.direct or not folder.is_folder:
            return
        key = _process_of(call.thread), handle

        def fill(position: int) -> int:
            if position == 1 or (position < 0 and key not in self._unread):
                self._unread[key] = deque(_record(*item, is_old) for item in self._items(folder))
            unread, page = self._unread.get(key), bytearray()
            if not unread:
                self._unread.pop(key, None)
                return 0
            while unread and len(page) + len(unread[0]) <= room:
                page += unread.popleft()
            if not page:
                raise error_of(errno.EINVAL)
            call.write(buffer, bytes(page))
            return len(page)

        # The handle's own position counts the calls, so closing and rewinding need no tracing.
        call.substitute("lseek", [handle, 1, os.SEEK_CUR], fill)

    def _items(self, folder: Entry) -> Iterator[tuple[str, int, int]]:
        """Each name, with its inode and mode."""
        for name in (os.curdir, os.pardir):
            yield name, os.stat(os.path.join(folder.real, name)).st_ino, stat.S_IFDIR
        if not folder.changed:
            with os.scandir(folder.real) as items:
                yield from ((item.name, item.inode(), _mode(item)) for item in items)
            return
        for name in self._overlay.names(folder):
            with suppress(OSError):
                status = os.lstat(self._overlay.find(f"{folder.path}/{name}", follow=False).real)
                yield name, status.st_ino, status.st_mode


def _mode(item: os.DirEntry[str]) -> int:
    if item.is_symlink():
        return stat.S_IFLNK
    return stat.S_IFREG if item.is_file() else stat.S_IFDIR if item.is_dir() else 0


def _record(name: str, inode: int, mode: int, is_old: bool) -> bytes:
    text, kind = os.fsencode(name), bytes([stat.S_IFMT(mode) >> 12])
    size = (len(text) + 27) & ~7
    body = text.ljust(size - 19, b"\0")
    return struct.pack("=QqH", inode or 1, 1, size) + (body + kind if is_old else kind + body)


def _process_of(thread: int) -> int:
    with open(f"/proc/{thread}/status", "rb") as file:
        return int(file.read().partition(b"\nTgid:")[2].split(maxsplit=1)[0])
