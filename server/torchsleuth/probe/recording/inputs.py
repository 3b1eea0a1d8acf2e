"""Keeps the project files that a run read, so that a replay can tell what has been edited."""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import os
import re
import stat
import time
from hashlib import sha256
from typing import Any, Callable

from ..interception import Patches, hide_own_frames
from ..project import Project

_LARGEST_COPY = 2**20
_ALL_COPIES = 16 * 2**20
_MOST_FILES = 2000
_PRIVATE = re.compile(
    r"(?:^|/)\.|\.(?:env|pem|key)$|secret|credential|passw|token(?![a-z])|api.?key", re.IGNORECASE
)
_SECRET_NAME = re.compile(
    r"KEY|TOKEN(?!IZER)|SECRET|PASSW|CREDENTIAL|AUTH(?!OR(?![a-z]))", re.IGNORECASE
)


def secrets() -> list[str]:
    """The values of environment variables whose names say that they are private."""
    return [
        text for name, text in os.environ.items() if len(text) >= 8 and _SECRET_NAME.search(name)
    ]


class _Observed:
    """An object, because a Python function would be bound when a class keeps it."""

    def __init__(self, original: Any, observe: Callable[..., None]) -> None:
        functools.update_wrapper(self, original, updated=())
        self._original, self._observe = original, observe

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._observe(*args, **kwargs)
        try:
            return self._original(*args, **kwargs)
        except BaseException as error:
            hide_own_frames(error)
            raise

    def __reduce__(self) -> str:
        return str(self._original.__name__)


class Inputs:
    """`files` maps paths from the root to their size and time, or to the hash of a kept copy."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.files: dict[str, dict[str, Any]] = {}
        self.created: list[str] = []
        self._contents: dict[str, bytes] = {}
        self._seen: set[str] = set()
        self._binary: set[str] = set()
        self._started = time.time()
        self._room = _ALL_COPIES
        self._busy = False

    def install(self) -> None:
        # An audit hook would see these too, but also slows every `id()` for the rest of the run.
        opening = _Observed(builtins.open, self._on_open)
        patches = Patches()
        patches.set(builtins, "open", opening)
        patches.set(io, "open", opening)
        patches.set(os, "mkdir", _Observed(os.mkdir, self._on_write))
        patches.set(os, "symlink", _Observed(os.symlink, self._on_link))
        for name in ("rename", "replace"):
            patches.set(os, name, _Observed(getattr(os, name), self._on_move))

    def watch_checkpoints(self, torch: Any) -> None:
        """`torch.save` opens its file in C++."""
        writer = getattr(torch.serialization, "_open_zipfile_writer", None)
        if writer is not None:
            torch.serialization._open_zipfile_writer = _Observed(writer, self._on_write)

    def add_source(self, path: str, content: bytes) -> None:
        digest = sha256(content).hexdigest()
        self._contents[digest] = content
        self.files[path] = {"sha256": digest}

    def copies(self) -> dict[str, bytes]:
        """The contents of the files that are kept, by hash."""
        self._forget_outputs()
        entries = list(self.files.values())
        return {e["sha256"]: self._contents[e["sha256"]] for e in entries if "sha256" in e}

    def _forget_outputs(self) -> None:
        """Native code writes unseen, so a binary file that has changed is the run's own doing."""
        for path in self._binary & self.files.keys():
            with contextlib.suppress(OSError):
                if os.stat(os.path.join(self._project.root, path)).st_mtime >= self._started:
                    del self.files[path]

    def _on_open(self, file: Any = None, mode: Any = "r", *rest: Any, **options: Any) -> None:
        self._note(file, writes=bool(set(str(mode)) & set("wax+")))

    def _on_write(self, path: Any = None, *rest: Any, **options: Any) -> None:
        self._note(path, writes=True)

    def _on_link(self, src: Any = None, dst: Any = None, *rest: Any, **options: Any) -> None:
        self._note(dst, writes=True)

    def _on_move(self, src: Any = None, dst: Any = None, *rest: Any, **options: Any) -> None:
        # An older file that the run only moved could not be made again by its replay.
        with contextlib.suppress(Exception):
            if os.lstat(src).st_mtime >= self._started:
                self._note(dst, writes=True)

    def _note(self, file: Any, writes: bool) -> None:
        if self._busy or isinstance(file, int) or len(self._seen) >= _MOST_FILES:
            return
        self._busy = True
        try:
            name = os.path.abspath(os.fsdecode(file))
            is_code = name.endswith((".py", ".pyc")) or "site-packages" in name
            if name.startswith(self._project.root) and not is_code:
                self._note_path(name, writes)
        except Exception:
            # The program's own call is about to report it, or Python is shutting down.
            pass
        finally:
            self._busy = False

    def _note_path(self, name: str, writes: bool) -> None:
        is_new = name not in self._seen
        path = self._project.locate(name) if is_new or writes else None
        if path is None or "__pycache__" in path:
            return
        self._seen.add(name)
        if writes:
            self.files.pop(path, None)
            if path not in self.created and not os.path.lexists(name):
                self.created.append(path)
            return
        status = os.stat(name)
        is_own_output = any(path.startswith(f"{made}/") for made in self.created)
        if not stat.S_ISREG(status.st_mode) or is_own_output:
            return
        if status.st_size <= min(_LARGEST_COPY, self._room) and not _PRIVATE.search(path):
            self._room -= status.st_size
            with open(name, "rb") as file:
                content = file.read()
            self.add_source(path, content)
            self._binary.update([path] if b"\0" in content else [])
        else:
            self._binary.add(path)
            self.files[path] = {"size": status.st_size, "modified": status.st_mtime_ns}
