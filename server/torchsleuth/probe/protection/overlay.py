"""A writable view of the file system, kept on disk so that many processes can share it.

What the program writes at `/a/b` lies at `files/a/b` in the scratch folder: the upper layer. The
lower layer is the real file system. A mark beside an upper entry says that its lower side is
hidden, after a removal, or lies elsewhere, after a rename, so neither copies anything.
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
_SHARED_MEMORY = "/dev/shm"


def failure(code: int, path: Any) -> OSError:
    return OSError(code, os.strerror(code), path)


class Entry(NamedTuple):
    """What the program finds at `path`. `mode` is 0 when there is nothing.

    `upper` is where a changed version belongs. A `direct` entry is outside the overlay.
    """

    path: str
    upper: str
    lower: str | None = None
    mode: int = 0
    changed: bool = False
    direct: bool = False

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def real(self) -> str:
        """Where to read it. For a missing entry, a place where nothing is either."""
        prefer_lower = self.is_folder or not self.changed
        return self.lower if self.lower is not None and prefer_lower else self.upper


class Overlay:
    def __init__(self, scratch: str, writable: Sequence[str] = ()) -> None:
        scratch = os.path.realpath(scratch)
        self.files = os.path.join(scratch, "files")
        self.temporary = os.path.join(scratch, "tmp")
        self._direct = {scratch, *map(os.path.realpath, writable)}
        for folder in (self.files, self.temporary):
            os.makedirs(folder, exist_ok=True)
        installed = [
            os.path.dirname(os.__file__),
            *(p for p in sys.path if p.endswith("-packages")),
        ]
        self._libraries = {
            folder + os.sep: self._start(folder)[0][0].upper
            + os.path.splitdrive(os.path.realpath(folder))[1]
            for folder in installed
        }

    def is_untouched_library(self, path: Any) -> bool:
        """A shortcut for reading: importing torch looks at installed files very many times."""
        if type(path) is str and os.pardir not in path:
            for folder, upper in self._libraries.items():
                if (path + os.sep).startswith(folder):
                    return not access(upper, os.F_OK)
        return False

    def working_folder(self) -> str:
        folder = getcwd()
        if not folder.startswith(self.files + os.sep):
            return folder
        inner = folder[len(self.files) :]
        return inner if os.name != "nt" else inner[1] + ":" + inner[2:]

    def find(self, path: str, follow: bool = True) -> Entry:
        """Walks `path` as the kernel would, links included, and fails as it would on the way."""
        if not path:
            raise failure(errno.ENOENT, path)
        whole = path if os.path.isabs(path) else os.path.join(self.working_folder(), path)
        trail, names = self._start(whole)
        links = 0
        while names:
            name, folder = names.pop(), trail[-1]
            if not folder.is_folder:
                raise failure(errno.ENOTDIR if folder.mode else errno.ENOENT, path)
            if name == os.pardir:
                trail = trail[:-1] or trail
                continue
            entry = self._child(folder, name)
            if _is_system(entry.path, names):
                return _direct(os.path.join(entry.path, *reversed(names)))
            if stat.S_ISLNK(entry.mode) and (names or follow):
                links += 1
                if links > _MOST_LINKS:
                    raise failure(errno.ELOOP, path)
                trail, through = self._start(os.path.join(folder.path, readlink(entry.real)))
                names += through
            else:
                trail.append(entry)
        return trail[-1]

    def _start(self, path: str) -> tuple[list[Entry], list[str]]:
        drive, rest = os.path.splitdrive(path.replace("/", os.sep))
        upper = os.path.join(self.files, drive.strip(":\\")) if drive else self.files
        root = Entry(drive + os.sep, upper, drive + os.sep, stat.S_IFDIR, changed=True)
        return [root], [name for name in reversed(rest.split(os.sep)) if name not in ("", ".")]

    def _child(self, folder: Entry, name: str) -> Entry:
        path = folder.path.rstrip(os.sep) + os.sep + name
        if folder.direct or path in self._direct:
            return _direct(path)
        upper = folder.upper + os.sep + name
        lower = folder.lower and folder.lower.rstrip(os.sep) + os.sep + name
        upper_mode = 0
        if folder.changed:
            upper_mode = _mode(upper)
            mark = access(_mark_of(upper), os.F_OK) and _read_mark(_mark_of(upper))
            lower = mark[1] if mark else lower
        lower_mode = _mode(lower) if lower else 0
        return Entry(
            path, upper, lower if lower_mode else None, upper_mode or lower_mode, bool(upper_mode)
        )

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
            _make_folders(os.path.dirname(entry.upper))
        return entry.upper

    def set_lower(self, entry: Entry, lower: str | None) -> None:
        mark = _mark_of(self.prepare(entry))
        draft = f"{mark}.{os.urandom(6).hex()}"
        with _open(draft, "w", encoding="ascii") as file:
            json.dump([os.path.basename(entry.path), lower], file)
        replace(draft, mark)


def _is_system(path: str, remaining: list[str]) -> bool:
    # People keep data in shared memory, so it counts as an ordinary folder.
    return path in _SYSTEM and os.path.join(path, *remaining[-1:]) != _SHARED_MEMORY


def _direct(path: str) -> Entry:
    return Entry(path, path, path, _mode(path), direct=True)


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
