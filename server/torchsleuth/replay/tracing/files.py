"""Sends the system calls that read and change files to the overlay."""

from __future__ import annotations

import errno
import os
import stat
import struct
from collections.abc import Callable
from functools import partial

from torchsleuth.probe.protection import journal
from torchsleuth.probe.protection.operations import WRITING, opens_through_link
from torchsleuth.probe.protection.overlay import Entry
from torchsleuth.replay.tracing.bundles import Bundles
from torchsleuth.replay.tracing.calls import Call, Handlers, error_of
from torchsleuth.replay.tracing.paths import Named, Paths, is_named, opened_at, process_link

_FIRST, _LINK = Named(0), Named(0, follows=False)
_AT, _LINK_AT = Named(1, 0), Named(1, 0, follows=False)
_REMOVE_FOLDER, _FOLLOW, _NO_REPLACE = 0x200, 0x400, 1
_SETTINGS = ("/proc/sys/", "/proc/sysrq-trigger", "/sys/")

# The `stat` calls, each with its path, its buffer's argument and the offset of the mtime there.
_DESCRIBING = {
    "stat": (_FIRST, 1, 88),
    "lstat": (_LINK, 1, 88),
    "newfstatat": (Named(1, 0, flags=3), 2, 88),
    "statx": (Named(1, 0, flags=2), 4, 112),
}
_READING = {
    **dict.fromkeys(("access", "statfs", "getxattr", "listxattr", "chdir"), _FIRST),
    **dict.fromkeys(("lgetxattr", "llistxattr"), _LINK),
    "faccessat": _AT,
    "faccessat2": Named(1, 0, flags=3),
    "inotify_add_watch": Named(1),
}
_CREATING = {
    **dict.fromkeys(("mkdir", "mknod"), _LINK),
    **dict.fromkeys(("mkdirat", "mknodat"), _LINK_AT),
    "symlink": Named(1, follows=False),
    "symlinkat": Named(2, 1, follows=False),
}
_CHANGING = {
    **dict.fromkeys(("chmod", "chown", "utime", "utimes", "truncate"), _FIRST),
    **dict.fromkeys(("setxattr", "removexattr"), _FIRST),
    **dict.fromkeys(("lchown", "lsetxattr", "lremovexattr"), _LINK),
    **dict.fromkeys(("fchmodat", "futimesat"), _AT),
    **dict.fromkeys(("utimensat", "fchmodat2"), Named(1, 0, flags=3)),
    "fchownat": Named(1, 0, flags=4),
}
_TWO, _TWO_AT = (_LINK, Named(1, follows=False)), (_LINK_AT, Named(3, 2, follows=False))


class Files:
    def __init__(self, paths: Paths, bundles: Bundles | None) -> None:
        self._paths, self._bundles = paths, bundles
        self._overlay, self._operations = paths.overlay, paths.operations

    def handlers(self) -> Handlers:
        return {
            **{name: partial(self._describe, *how) for name, how in _DESCRIBING.items()},
            **{name: partial(self._read, named) for name, named in _READING.items()},
            **{name: partial(self._create, named) for name, named in _CREATING.items()},
            **{name: partial(self._change, named) for name, named in _CHANGING.items()},
            **dict.fromkeys(("fchown", "fsetxattr", "fremovexattr"), self._change_open_file),
            "fchmod": self._change_mode,
            "open": lambda call: self._open(_FIRST, call.integer(1), call),
            "openat": lambda call: self._open(_AT, call.integer(2), call),
            "creat": partial(self._open, _FIRST, os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
            "readlink": partial(self._read_link, _LINK),
            "readlinkat": partial(self._read_link, _LINK_AT),
            "getcwd": self._working_folder,
            "unlink": partial(self._carry_out, self._operations.unlink, (_LINK,)),
            "rmdir": partial(self._carry_out, self._operations.rmdir, (_LINK,)),
            "unlinkat": self._remove_at,
            "rename": partial(self._carry_out, self._operations.rename, _TWO),
            "renameat": partial(self._carry_out, self._operations.rename, _TWO_AT),
            "renameat2": self._rename_with_flags,
            "link": partial(self._link, _TWO),
            "linkat": self._link_at,
        }

    def _read(self, named: Named, call: Call) -> Entry | None:
        entry = self._paths.find(call, named)
        if entry and not entry.plain:
            self._paths.send(call, named, entry, self._paths.place(entry))
        return entry

    def _describe(self, named: Named, buffer: int, time_at: int, call: Call) -> None:
        """Serves `stat`, giving a changed folder the modification time of its overlay.

        Python, for one, looks for new modules only in a folder whose time has changed.
        """
        entry = self._read(named, call)
        if entry and entry.changed and entry.is_folder and entry.lower == entry.path != "/":
            moment = struct.pack("=qI", *divmod(os.stat(entry.upper).st_mtime_ns, 10**9))

            def set_time(result: int) -> int:
                if result == 0:
                    call.write(call.arguments[buffer] + time_at, moment)
                return result

            call.afterwards(set_time)

    def _read_link(self, named: Named, call: Call) -> None:
        link = process_link(call, call.text(named.path))
        if link and not link[1]:
            target = os.fsencode(self._overlay.program_path(link[0]))
            target = target[: call.integer(named.path + 2)]
            call.write(call.arguments[named.path + 1], target)
            call.answer(len(target))
        else:
            self._read(named, call)

    def _working_folder(self, call: Call) -> None:
        real = os.readlink(f"/proc/{call.thread}/cwd")
        if is_named(real) and (path := self._overlay.program_path(real)) != real:
            text = os.fsencode(path) + b"\0"
            if len(text) > call.arguments[1]:
                raise error_of(errno.ERANGE)
            call.write(call.arguments[0], text)
            call.answer(len(text))

    def _open(self, named: Named, flags: int, call: Call) -> None:
        entry = self._paths.find(call, named._replace(follows=opens_through_link(flags)))
        if entry is None:
            return
        if flags & WRITING:
            self._paths.send(call, named, entry, self._place_to_write(entry, flags))
        elif self._bundles and (bundle := self._bundles.extended(entry)):
            self._paths.send(call, named, entry, bundle)
        elif not entry.plain:
            self._paths.send(call, named, entry, self._paths.place(entry))

    def _place_to_write(self, entry: Entry, flags: int) -> str:
        is_others_pipe = stat.S_ISFIFO(entry.mode) and not (entry.changed or entry.direct)
        if is_others_pipe or entry.path.startswith(_SETTINGS):
            journal.note(self._overlay.scratch, "write", f"a write to {entry.path}")
            return os.devnull
        if not (entry.mode and flags & os.O_EXCL) and (entry.mode or flags & os.O_CREAT):
            self._require_permission(entry.lower if entry.mode else None, entry)
        return self._operations.place_to_open(entry, flags)

    def _require_permission(self, file: str | None, entry: Entry) -> None:
        """Refuses a write that the real file system would, as a program may rely on that."""
        place = file or os.path.dirname(entry.path)
        if entry.plain and not entry.direct and not os.access(place, os.W_OK):
            is_read_only = os.statvfs(place).f_flag & os.ST_RDONLY
            raise error_of(errno.EROFS if is_read_only else errno.EACCES)

    def _create(self, named: Named, call: Call) -> None:
        if entry := self._paths.find(call, named):
            self._paths.send(call, named, entry, self.vacant_place(entry))

    def vacant_place(self, entry: Entry) -> str:
        if entry.mode:
            raise error_of(errno.EEXIST)
        self._require_permission(None, entry)
        return self._overlay.prepare(entry)

    def _change(self, named: Named, call: Call) -> None:
        entry = self._paths.find(call, named)
        if entry is None and named.folder is not None:
            self._change_open_file(call)
        elif entry and not entry.mode and not entry.direct:
            raise error_of(errno.ENOENT)
        elif entry and (entry.changed or entry.direct or _can_be_copied(entry)):
            self._paths.send(call, named, entry, self._operations.own_copy(entry))
        elif entry:
            call.answer(0)

    def _change_open_file(self, call: Call) -> Entry | None:
        """Skips a change of attributes through a real file's descriptor, and returns its entry.

        The kernel would allow the change even though the file is open only for reading.
        """
        real = opened_at(call, call.integer(0))
        if not is_named(real) or self._overlay.program_path(real) != real:
            return None
        entry = self._overlay.find(real, follow=False)
        if entry.direct:
            return None
        call.answer(0)
        return entry

    def _change_mode(self, call: Call) -> None:
        entry = self._change_open_file(call)
        if entry and _can_be_copied(entry):
            os.chmod(self._operations.own_copy(entry), call.integer(1))

    def _remove_at(self, call: Call) -> None:
        is_folder = call.arguments[2] & _REMOVE_FOLDER
        remove = self._operations.rmdir if is_folder else self._operations.unlink
        self._carry_out(remove, (_LINK_AT,), call)

    def _rename_with_flags(self, call: Call) -> None:
        if call.integer(4) & ~_NO_REPLACE:
            raise error_of(errno.EINVAL)
        if call.integer(4) and (target := self._paths.find(call, _TWO_AT[1])) and target.mode:
            raise error_of(errno.EEXIST)
        self._carry_out(self._operations.rename, _TWO_AT, call)

    def _link_at(self, call: Call) -> None:
        self._link((_AT if call.arguments[4] & _FOLLOW else _LINK_AT, _TWO_AT[1]), call)

    def _link(self, names: tuple[Named, Named], call: Call) -> None:
        source = self._paths.find(call, names[0])
        if source is None or source.path.startswith("/proc/"):
            # The source has no name yet, and only its own process can reach it, so that process
            # links it.
            self._create(names[1], call)
        else:
            self._carry_out(partial(self._operations.link, follow_symlinks=False), names, call)

    def _carry_out(self, action: Callable[..., None], names: tuple[Named, ...], call: Call) -> None:
        entries = [entry for named in names if (entry := self._paths.find(call, named))]
        if len(entries) < len(names):
            raise error_of(errno.ENOENT)
        if all(entry.direct and entry.plain for entry in entries):
            return
        if entries[0].mode:
            self._require_permission(None, entries[-1])
        try:
            action(*(entry.path for entry in entries))
        finally:
            self._overlay.forget()
        call.answer(0)


def _can_be_copied(entry: Entry) -> bool:
    return stat.S_ISREG(entry.mode) or stat.S_ISLNK(entry.mode) or entry.is_folder
