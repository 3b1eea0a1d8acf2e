"""Keeps the project files that a run read, so that a replay can tell what has been edited."""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import itertools
import os
import stat
import time
from hashlib import sha256
from typing import Any, Callable

from .. import peeking
from ..interception import Patches, hide_own_frames
from ..project import Project
from ..secrecy import copies, names
from ..secrecy.known import KNOWN
from .data_files import DATA_FILES, watch_datasets
from .lookout import learn_from_variables

_LARGEST_COPY = 2**20
_ALL_COPIES = 16 * 2**20
_MOST_FILES = 2000
_MOST_OUTSIDE = 100
_MOST_SECRETS_FILES = 50


def _plain_path(argument: Any) -> Any:
    """Resolves a path object once, so that `__fspath__` runs no more often than in a plain run."""
    if type(argument) is str or peeking.inherited(type(argument), "__fspath__") is None:
        return argument
    return os.fspath(argument)


class _Observed:
    """Wraps a built-in. A Python function would become a method when a class stores it."""

    def __init__(self, original: Any, observe: Callable[..., None]) -> None:
        functools.update_wrapper(self, original, updated=())
        self._original, self._observe = original, observe

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            args = tuple(map(_plain_path, args))
            kwargs = {name: _plain_path(value) for name, value in kwargs.items()}
            self._observe(*args, **kwargs)
            return self._original(*args, **kwargs)
        except BaseException as error:
            hide_own_frames(error)
            raise

    def __reduce__(self) -> str:
        return str(self._original.__name__)


class Inputs:
    """`created` are the paths from the root that the run has made."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.created: list[str] = []
        self._stamps: dict[str, dict[str, int]] = {}
        self._contents: dict[str, bytes] = {}
        # By path: the number of secrets known when the copy was made, its entry, and the copy.
        self._kept: dict[str, tuple[int, dict[str, Any], bytes | None]] = {}
        self._secrets_files: set[str] = set()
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
        watch_datasets(self._on_open)

    def watch_checkpoints(self, torch: Any) -> None:
        """Hooks `torch.save` separately, because it opens its file in C++."""
        writer = getattr(torch.serialization, "_open_zipfile_writer", None)
        if writer is not None:
            torch.serialization._open_zipfile_writer = _Observed(writer, self._on_write)

    def add_source(self, path: str, content: bytes) -> None:
        self._forget(path)
        if names.holds_secrets(path):
            KNOWN.learn_content(content)
        elif copies.study(path, content, KNOWN):
            self._contents[path] = content
        self._stamps[path] = {"size": len(content), "modified": 0}
        with contextlib.suppress(OSError):
            self._stamps[path] = _stamp(os.stat(self._project.absolute(path)))

    def learn_secrets(self) -> None:
        """Learns the secrets in the environment and in the program's variables."""
        KNOWN.learn_environment(os.environ)
        learn_from_variables(self._project)

    def files(self) -> dict[str, tuple[dict[str, Any], bytes | None]]:
        """Maps each path from the root to its entry in the report and its copy, if one is kept."""
        self._forget_outputs()
        found = {}
        for path, stamp in list(self._stamps.items()):
            kept = self._kept.get(path)
            if kept is None or kept[0] != len(KNOWN):
                kept = self._kept[path] = (len(KNOWN), *_keep(self._contents.get(path), stamp))
            found[path] = kept[1:]
        return found

    def outside(self) -> list[str]:
        """Lists data files read outside the root. Hidden folders hold only caches and settings."""
        read = (path for path in list(DATA_FILES.tables) if path not in DATA_FILES.written)
        elsewhere = (path for path in read if not path.startswith(self._project.root + os.sep))
        shown = (path for path in elsewhere if not names.is_private(path.replace(os.sep, "/")))
        return list(itertools.islice(shown, _MOST_OUTSIDE))

    def _forget(self, path: str) -> None:
        for table in (self._stamps, self._contents, self._kept):
            table.pop(path, None)

    def _forget_outputs(self) -> None:
        """Forgets binary files that changed in the run: native code writes without `open`."""
        for path in self._binary & self._stamps.keys():
            with contextlib.suppress(OSError):
                if os.stat(os.path.join(self._project.root, path)).st_mtime >= self._started:
                    self._forget(path)

    def _on_open(self, file: Any = None, mode: Any = "r", *rest: Any, **options: Any) -> None:
        self._note(file, writes=type(mode) is str and bool(set(mode) & set("wax+")))

    def _on_write(self, path: Any = None, *rest: Any, **options: Any) -> None:
        self._note(path, writes=True)

    def _on_link(self, src: Any = None, dst: Any = None, *rest: Any, **options: Any) -> None:
        self._note(dst, writes=True)

    def _on_move(self, src: Any = None, dst: Any = None, *rest: Any, **options: Any) -> None:
        # A file from before the run does not count as created: a replay could not make it again.
        with contextlib.suppress(Exception):
            if os.lstat(src).st_mtime >= self._started:
                self._note(dst, writes=True)

    def _note(self, file: Any, writes: bool) -> None:
        if self._busy or not issubclass(type(file), (str, bytes)):
            return
        self._busy = True
        try:
            name = os.path.abspath(os.fsdecode(file))
            if "site-packages" in name or name.endswith(".pyc"):
                return
            DATA_FILES.note(name, writes)
            if not writes:
                self._note_secrets(name)
            is_followed = name.startswith(self._project.root) and len(self._seen) < _MOST_FILES
            if is_followed and not name.endswith(".py"):
                self._note_path(name, writes)
        except Exception:
            # The program's own call is about to raise the same error, or Python is shutting down.
            pass
        finally:
            self._busy = False

    def _note_secrets(self, name: str) -> None:
        """Learns from a secrets file anywhere: `~/.netrc` can leak into an error like `.env`."""
        if len(self._secrets_files) < _MOST_SECRETS_FILES and name not in self._secrets_files:
            # Only the part below the root is checked, so that the root's own name cannot match.
            path = name[len(self._project.root) :] if name.startswith(self._project.root) else name
            if names.holds_secrets(path.replace(os.sep, "/")):
                self._secrets_files.add(name)
                KNOWN.learn_file(name)

    def _note_path(self, name: str, writes: bool) -> None:
        is_new = name not in self._seen
        path = self._project.locate(name) if is_new or writes else None
        if path is None or "__pycache__" in path:
            return
        self._seen.add(name)
        if writes:
            self._forget(path)
            if path not in self.created and not os.path.lexists(name):
                self.created.append(path)
            return
        status = os.stat(name)
        is_own_output = any(path.startswith(f"{made}/") for made in self.created)
        if not stat.S_ISREG(status.st_mode) or is_own_output:
            return
        if status.st_size <= min(_LARGEST_COPY, self._room) and not names.is_private(path):
            self._room -= status.st_size
            with open(name, "rb") as file:
                content = file.read()
            self.add_source(path, content)
            self._binary.update([path] if b"\0" in content else [])
        else:
            self._binary.add(path)
            self._stamps[path] = _stamp(status)


def _stamp(status: os.stat_result) -> dict[str, int]:
    return {"size": status.st_size, "modified": status.st_mtime_ns}


def _keep(content: bytes | None, stamp: dict[str, int]) -> tuple[dict[str, Any], bytes | None]:
    copy = None if content is None else copies.without_secrets(content, KNOWN)
    if content is None or copy is None:
        return stamp, None
    entry = {"sha256": sha256(copy).hexdigest()}
    if copy == content:
        return entry, content
    return {**entry, **stamp, "has_gaps": True, "original": sha256(content).hexdigest()}, copy
