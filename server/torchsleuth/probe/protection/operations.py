"""The file functions of `os`, carried out on the overlay."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from .listing import Listing
from .overlay import Entry, Overlay, failure

_real = SimpleNamespace(**vars(os))
_open = open
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_CHUNK = 1 << 20
_LINK_ITSELF = {"follow_symlinks": False} if os.link in os.supports_follow_symlinks else {}


def opens_through_link(flags: int) -> bool:
    exclusive = flags & os.O_EXCL and flags & os.O_CREAT
    return not (exclusive or flags & getattr(os, "O_NOFOLLOW", 0))


class Operations:
    """A method with a namesake in `os` takes the same arguments."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._folder_handles: dict[int, str] = {}
        self._read_only_handles: dict[int, str] = {}

    def _find(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> Entry:
        name = self._path_of(path) if isinstance(path, int) else os.fsdecode(path)
        if dir_fd is not None and not os.path.isabs(name):
            name = os.path.join(self._path_of(dir_fd), name)
        return self._overlay.find(name, follow)

    def _path_of(self, handle: int) -> str:
        return self._folder_handles.get(handle) or str(_real.readlink(f"/proc/self/fd/{handle}"))

    def _existing(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> Entry:
        entry = self._find(path, dir_fd, follow)
        if not entry.mode and not entry.direct:
            raise failure(errno.ENOENT, path)
        return entry

    def _vacant(self, path: Any, dir_fd: int | None) -> str:
        entry = self._find(path, dir_fd, follow=False)
        if entry.mode:
            raise failure(errno.EEXIST, path)
        return self._overlay.prepare(entry)

    def own_copy(self, entry: Entry, keep_contents: bool = True) -> str:
        """Returns the entry's writable upper path, copying the real file there if needed."""
        upper = self._overlay.prepare(entry)
        if entry.lower and not entry.changed and not entry.direct:
            if entry.is_folder:
                _real.mkdir(upper)
            else:
                _copy(entry.lower, upper, keep_contents)
        return upper

    def readable_path(self, path: Any) -> Any:
        """Where native code finds what the program calls `path`."""
        return path if self._overlay.is_untouched_library(path) else self._existing(path).real

    def writable_path(self, path: Any, keep_contents: bool = True) -> str:
        """Where native code may write what the program calls `path`."""
        return self.own_copy(self._find(path), keep_contents)

    def enterable_path(self, path: Any) -> str:
        entry = self._existing(path)
        return entry.path if entry.lower == entry.path else self.own_copy(entry)

    def place_to_open(self, entry: Entry, flags: int) -> str:
        if entry.mode and flags & os.O_EXCL and flags & os.O_CREAT:
            raise failure(errno.EEXIST, entry.path)
        writes = flags & WRITING and (entry.mode or flags & os.O_CREAT)
        if writes and (entry.is_folder or stat.S_ISREG(entry.mode) or not entry.mode):
            return self.own_copy(entry, keep_contents=not flags & os.O_TRUNC)
        return entry.real

    def open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        entry = self._find(path, dir_fd, opens_through_link(flags))
        place = self.place_to_open(entry, flags)
        handle: int = _real.open(place, flags, mode)
        self._folder_handles.pop(handle, None)
        self._read_only_handles.pop(handle, None)
        if entry.is_folder and not flags & WRITING:
            self._folder_handles[handle] = entry.path
        if place == entry.lower and not entry.direct:
            self._read_only_handles[handle] = entry.path
        return handle

    def stat(self, path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> Any:
        if isinstance(path, int) or self._overlay.is_untouched_library(path):
            return _real.stat(path, follow_symlinks=follow_symlinks)
        place = self._find(path, dir_fd, follow_symlinks).real
        return _real.stat(place) if follow_symlinks else _real.lstat(place)

    def lstat(self, path: Any, *, dir_fd: int | None = None) -> Any:
        return self.stat(path, dir_fd=dir_fd, follow_symlinks=False)

    def access(self, path: Any, mode: int, *, dir_fd: int | None = None, **options: Any) -> bool:
        try:
            place = self._find(path, dir_fd, options.get("follow_symlinks", True)).real
        except OSError:
            return False
        return bool(_real.access(place, mode, **options))

    def readlink(self, path: Any, *, dir_fd: int | None = None) -> Any:
        return _like(path, _real.readlink(self._find(path, dir_fd, follow=False).real))

    def listdir(self, path: Any = None) -> list[Any]:
        if self._overlay.is_untouched_library(path):
            return list(_real.listdir(path))
        entry = self._existing(os.curdir if path is None else path)
        names = self._overlay.names(entry) if entry.is_folder else _real.listdir(entry.real)
        return [_like(path, name) for name in names]

    def scandir(self, path: Any = None) -> Iterator[Any]:
        path = os.curdir if path is None else path
        entry = self._existing(path)
        if isinstance(path, int):
            return Listing("", entry.path, self.listdir(path))
        if entry.changed or entry.lower != entry.path or not _is_same(path, entry.path):
            return Listing(os.fspath(path), os.fspath(path), self.listdir(path))
        untouched: Iterator[Any] = _real.scandir(path)
        return untouched

    def getcwd(self) -> str:
        return self._overlay.working_folder()

    def chdir(self, path: Any) -> None:
        _real.chdir(self.enterable_path(path))

    def mkdir(self, path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
        _real.mkdir(self._vacant(path, dir_fd), mode)

    def mkfifo(self, path: Any, mode: int = 0o666, *, dir_fd: int | None = None) -> None:
        _real.mkfifo(self._vacant(path, dir_fd), mode)

    def symlink(
        self, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None
    ) -> None:
        _real.symlink(src, self._vacant(dst, dir_fd), target_is_directory)

    def link(self, src: Any, dst: Any, **options: Any) -> None:
        source = self._existing(
            src, options.get("src_dir_fd"), options.get("follow_symlinks", True)
        )
        place = self._vacant(dst, options.get("dst_dir_fd"))
        target = self._find(dst, options.get("dst_dir_fd"), follow=False)
        if source.changed or source.direct or source.is_folder or target.direct:
            _real.link(self.own_copy(source), place, **_LINK_ITSELF)
        else:
            # Installers hard-link whole environments from their caches, so nothing is copied here.
            self._overlay.set_lower(target, source.lower)

    def unlink(self, path: Any, *, dir_fd: int | None = None) -> None:
        entry = self._existing(path, dir_fd, follow=False)
        if entry.direct:
            _real.unlink(entry.path)
        elif entry.is_folder:
            raise failure(errno.EISDIR, path)
        else:
            self._discard(entry)

    remove = unlink

    def rmdir(self, path: Any, *, dir_fd: int | None = None) -> None:
        entry = self._existing(path, dir_fd, follow=False)
        if entry.direct:
            _real.rmdir(entry.path)
        else:
            self._require_empty_folder(entry, path)
            self._discard(entry)

    def _require_empty_folder(self, entry: Entry, path: Any) -> None:
        if not entry.is_folder:
            raise failure(errno.ENOTDIR, path)
        if self._overlay.names(entry):
            raise failure(errno.ENOTEMPTY, path)

    def _discard(self, entry: Entry) -> None:
        if entry.lower:
            self._overlay.set_lower(entry, None)
        if entry.changed and entry.is_folder:
            for mark in _real.listdir(entry.upper):
                _real.unlink(os.path.join(entry.upper, mark))
            _real.rmdir(entry.upper)
        elif entry.changed:
            _real.unlink(entry.upper)

    def rename(
        self, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None
    ) -> None:
        source = self._existing(src, src_dir_fd, follow=False)
        target = self._find(dst, dst_dir_fd, follow=False)
        if source.path == target.path:
            return
        if target.direct:
            if not source.direct and source.is_folder:
                raise failure(errno.EXDEV, src)
            _move(self.own_copy(source), target.path)
        else:
            self._make_way(source, target, dst)
            if source.changed or source.direct:
                _move(source.upper, self._overlay.prepare(target))
            elif target.changed and not target.is_folder:
                _real.unlink(target.upper)
            lower = None if source.direct else source.lower
            if lower or target.lower:
                self._overlay.set_lower(target, lower)
        if source.lower and not source.direct:
            self._overlay.set_lower(source, None)

    replace = rename

    def _make_way(self, source: Entry, target: Entry, name: Any) -> None:
        if target.path.startswith(source.path + os.sep):
            raise failure(errno.EINVAL, name)
        if target.mode and source.is_folder:
            self._require_empty_folder(target, name)
            self._discard(target)
        elif target.is_folder:
            raise failure(errno.EISDIR, name)

    def change_attribute(self, function: Any, path: Any, *args: Any, **options: Any) -> Any:
        """Redirects `chmod`, `utime`, `truncate` and the like, which Landlock mostly allows."""
        if isinstance(path, int):
            if not self._is_real_file(path):
                return function(path, *args, **options)
            path = self._read_only_handles[path]
        follow = options.get("follow_symlinks", True) and function.__name__[0] != "l"
        entry = self._existing(path, options.pop("dir_fd", None), follow)
        if function.__name__ in ("fchmod", "fchown"):
            function = getattr(_real, function.__name__[1:])
        return function(self.own_copy(entry), *args, **options)

    def _is_real_file(self, handle: int) -> bool:
        path = self._read_only_handles.get(handle)
        lower = path and self._overlay.find(path).lower
        return bool(lower) and os.path.samestat(_real.stat(handle), _real.stat(lower))

    def read_attribute(self, function: Any, path: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(path, int):
            path = self._find(path, None, options.get("follow_symlinks", True)).real
        return function(path, *args, **options)


def _like(path: Any, name: str) -> Any:
    wants_bytes = path is not None and not isinstance(path, int) and type(os.fspath(path)) is bytes
    return os.fsencode(name) if wants_bytes else name


def _is_same(given: Any, found: str) -> bool:
    """Whether the kernel, which knows nothing of the overlay, reaches the same folder."""
    try:
        return os.path.samestat(_real.stat(given), _real.stat(found))
    except OSError:
        return False


def _copy(source: str, target: str, keep_contents: bool = True) -> None:
    status = _real.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        _real.symlink(_real.readlink(source), target)
        return
    with _open(target, "wb") as copy:
        if keep_contents:
            with _open(source, "rb", buffering=0) as original:
                while _seek_data(original):
                    copy.seek(original.tell())
                    if not copy.write(original.read(_CHUNK)):
                        break
            copy.truncate(status.st_size)
    _real.chmod(target, stat.S_IMODE(status.st_mode))
    _real.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _seek_data(file: Any) -> bool:
    """Skips a sparse file's holes, which may be a terabyte. False if no data is left."""
    try:
        file.seek(file.tell(), getattr(os, "SEEK_DATA", os.SEEK_SET))
    except OSError as error:
        return error.errno != errno.ENXIO
    return True


def _move(source: str, target: str) -> None:
    try:
        _real.replace(source, target)
    except OSError as error:
        # EXDEV: shared memory is another file system, and Landlock 1 forbids moves across folders.
        if error.errno != errno.EXDEV or stat.S_ISDIR(_real.lstat(source).st_mode):
            raise
        _copy(source, target)
        _real.unlink(source)
