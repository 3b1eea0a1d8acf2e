"""A writable view of the file system, kept on disk so that many processes can share it.

The lower layer is the real file system. What the program writes at `/a/b` goes to the upper layer,
at `files/a/b` in the scratch folder. A mark file beside an upper entry says that the lower entry is
hidden (after a removal) or is at another path (after a rename), so neither operation copies data.
"""

from __future__ import annotations

import errno
import json
import os
import stat
import sys
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from os import access, getcwd, listdir, lstat, mkdir, readlink, replace
from typing import Any, NamedTuple

_open = open
_MARK = ".torchsleuth-mark-"
_MOST_LINKS = 40
_SYSTEM = ("/dev", "/proc", "/sys")
SHARED_MEMORY = "/dev/shm"
# A link in the scratch folder to the upper layer for /dev/shm, which must be in memory too.
SHARED_MEMORY_LINK = "shm"
# Clients of NVIDIA's multi-process service share these with its daemon.
_DRIVER_MEMORY = "/dev/shm/cuda.shm."


def failure(code: int, path: Any) -> OSError:
    return OSError(code, os.strerror(code), path)


def library_folders() -> list[str]:
    return [os.path.dirname(os.__file__), *(p for p in sys.path if p.endswith("-packages"))]


class Entry(NamedTuple):
    """What the program finds at `path`. `mode` is 0 when there is nothing.

    `upper` is where a changed version belongs. A `direct` entry is outside the overlay. A
    `plain` one is what the kernel, which knows nothing of the overlay, finds by the same name.
    """

    path: str
    upper: str
    lower: str | None = None
    mode: int = 0
    changed: bool = False
    direct: bool = False
    plain: bool = False

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def real(self) -> str:
        """The path to read it from. For a missing entry, a path that does not exist either."""
        prefer_lower = self.is_folder or not self.changed
        return self.lower if self.lower is not None and prefer_lower else self.upper


class Overlay:
    """An `exclusive` overlay is the only one to make changes, so it can cache folder look-ups."""

    def __init__(self, scratch: str, writable: Sequence[str] = (), exclusive: bool = False) -> None:
        self.scratch = scratch = os.path.realpath(scratch)
        self.files = os.path.join(scratch, "files")
        self.temporary = os.path.join(scratch, "tmp")
        self._direct = {scratch, *map(os.path.realpath, writable), *_SYSTEM}
        self._folders: dict[str, Entry] | None = {} if exclusive else None
        link = os.path.join(scratch, SHARED_MEMORY_LINK)
        self._memory = readlink(link) if _mode(link) else self.files + SHARED_MEMORY
        for folder in (self.files, self.temporary):
            os.makedirs(folder, exist_ok=True)
        self._libraries = {
            folder + os.sep: self._root(folder).upper
            + os.path.splitdrive(os.path.realpath(folder))[1]
            for folder in library_folders()
        }

    def is_untouched_library(self, path: Any) -> bool:
        """A shortcut for reading: importing torch looks at installed files very many times."""
        if type(path) is str and os.pardir not in path:
            for folder, upper in self._libraries.items():
                if (path + os.sep).startswith(folder):
                    return not access(upper, os.F_OK)
        return False

    def working_folder(self) -> str:
        return self.program_path(getcwd())

    def program_path(self, real: str) -> str:
        """Maps a path in the upper layer to the program's name for it. Others are unchanged."""
        if (real + os.sep).startswith(self._memory + os.sep):
            return SHARED_MEMORY + real[len(self._memory) :]
        if not real.startswith(self.files + os.sep):
            return real
        inner = real[len(self.files) :]
        return inner if os.name != "nt" else inner[1] + ":" + inner[2:]

    def find(self, path: str, follow: bool = True) -> Entry:
        """Walks `path` as the kernel would, links included, and fails as it would on the way."""
        if not path:
            raise failure(errno.ENOENT, path)
        whole = path if os.path.isabs(path) else os.path.join(self.working_folder(), path)
        return self._walk(whole.replace("/", os.sep), follow, links=0)

    def forget(self) -> None:
        if self._folders:
            self._folders.clear()

    def _walk(self, path: str, follow: bool, links: int) -> Entry:
        above, name = os.path.split(path)
        if above == path:
            return self._root(path)
        if not name:
            return self._walk(above, follow, links)
        folder = self._folder(above, links)
        if name == os.curdir:
            return folder
        if name == os.pardir and not _is_inside_system(folder):
            entry = self._walk(os.path.dirname(folder.path), True, links)
        else:
            entry = self._child(folder, name)
            if not follow or not stat.S_ISLNK(entry.mode) or _is_inside_system(entry):
                return entry
            if links >= _MOST_LINKS:
                raise failure(errno.ELOOP, path)
            folder, target = entry, os.path.join(folder.path, readlink(entry.real))
            entry = self._walk(target.replace("/", os.sep), True, links + 1)
        return entry if folder.plain else entry._replace(plain=False)

    def _folder(self, path: str, links: int) -> Entry:
        if self._folders and path in self._folders:
            return self._folders[path]
        folder = self._walk(path, True, links)
        if not folder.is_folder and not _is_inside_system(folder):
            raise failure(errno.ENOTDIR if folder.mode else errno.ENOENT, path)
        if self._folders is not None and not folder.direct:
            self._folders[path] = folder
        return folder

    def _root(self, path: str) -> Entry:
        drive = os.path.splitdrive(path)[0]
        upper = os.path.join(self.files, drive.strip(":\\")) if drive else self.files
        return Entry(drive + os.sep, upper, drive + os.sep, stat.S_IFDIR, changed=True, plain=True)

    def _child(self, folder: Entry, name: str) -> Entry:
        path = folder.path.rstrip(os.sep) + os.sep + name
        if path == SHARED_MEMORY:
            # People keep data in /dev/shm, so it is overlaid like an ordinary folder.
            changed = bool(_mode(self._memory))
            return Entry(path, self._memory, path, _mode(path), changed, plain=folder.plain)
        if path in (self.files, self._memory) and os.name != "nt":
            # Programs can learn the upper layer's real paths, as from /proc/self/maps.
            return self.find(SHARED_MEMORY if path == self._memory else "/")._replace(plain=False)
        if folder.direct or path in self._direct or path.startswith(_DRIVER_MEMORY):
            return Entry(path, path, path, _mode(path), direct=True, plain=folder.plain)
        upper = folder.upper + os.sep + name
        lower = folder.lower and folder.lower.rstrip(os.sep) + os.sep + name
        upper_mode = 0
        if folder.changed:
            upper_mode = _mode(upper)
            mark = access(_mark_of(upper), os.F_OK) and _read_mark(_mark_of(upper))
            lower = mark[1] if mark else lower
        lower_mode = _mode(lower) if lower else 0
        is_uncovered = not upper_mode or (stat.S_ISDIR(upper_mode) and stat.S_ISDIR(lower_mode))
        plain = folder.plain and lower == path and is_uncovered
        mode, changed = upper_mode or lower_mode, bool(upper_mode)
        return Entry(path, upper, lower if lower_mode else None, mode, changed, False, plain)

    def names(self, folder: Entry) -> list[str]:
        """A folder's contents. The real ones keep their order, on which data sets depend."""
        names = dict.fromkeys(listdir(folder.lower) if folder.lower else ())
        added = listdir(folder.upper) if folder.changed else []
        for name in added:
            mark = name.startswith(_MARK) and _read_mark(os.path.join(folder.upper, name))
            if mark and mark[1]:
                names[mark[0]] = None
            elif mark and mark[0] not in added:
                names.pop(mark[0], None)
        return list({**names, **dict.fromkeys(n for n in added if not n.startswith(_MARK))})

    def prepare(self, entry: Entry) -> str:
        """Makes the folders above the entry's upper side, and returns that side."""
        if not entry.direct:
            self.forget()
            _make_folders(os.path.dirname(entry.upper))
        return entry.upper

    def set_lower(self, entry: Entry, lower: str | None) -> None:
        mark = _mark_of(self.prepare(entry))
        draft = f"{mark}.{os.urandom(6).hex()}"
        with _open(draft, "w", encoding="ascii") as file:
            json.dump([os.path.basename(entry.path), lower], file)
        replace(draft, mark)


def _is_inside_system(entry: Entry) -> bool:
    """Whether it is under /dev, /proc or /sys, whose links only the kernel can resolve."""
    return entry.direct and entry.path.startswith(tuple(top + "/" for top in _SYSTEM))


def _mode(path: str) -> int:
    try:
        return lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _make_folders(path: str) -> None:
    if not _mode(path):
        _make_folders(os.path.dirname(path))
        try:
            mkdir(path)
        except FileExistsError:
            return


@lru_cache(maxsize=4096)
def _mark_of(upper: str) -> str:
    folder, name = os.path.split(upper)
    return folder + os.sep + _MARK + sha256(os.fsencode(name)).hexdigest()[:32]


def _read_mark(path: str) -> Any:
    """The name that a mark is for and its lower side, or None."""
    try:
        with _open(path, encoding="ascii") as file:
            return json.load(file)
    except (OSError, ValueError):
        return None
