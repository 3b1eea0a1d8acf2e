"""A project's source as it was when the program last worked."""

from __future__ import annotations

import io
import os
import tokenize
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from torchsleuth.findings import InputError
from torchsleuth.probe.secrecy import spotting
from torchsleuth.replay.commands import is_same_command
from torchsleuth.replay.commits import Commit, last_working_commit, read_small
from torchsleuth.replay.recordings import Recording, Store

_MOST_FORMER_NAMES = 20
_LEAST_SHARED_LINES = 0.5


class EarlierSource:
    """Reads earlier source lazily, from the latest healthy recording or else from git.

    `command` and `script`, a path from the root, say which program is meant, where that is known.
    """

    def __init__(self, root: Path, command: Sequence[str] = (), script: str | None = None) -> None:
        self._root, self._command, self._script = root.resolve(), command, script
        self._texts: dict[str, str | None] = {}

    @property
    def label(self) -> str:
        """Names the version, to follow "changed since". Empty if no version is known."""
        return self._version.label if self._version else ""

    def text(self, path: str) -> str | None:
        """Returns the earlier text with LF line ends: empty for a new file, None if unknown."""
        if path not in self._texts:
            self._texts[path] = self._find(path)
        return self._texts[path]

    def holds_secret(self, path: str, lines: str) -> bool:
        return any(spotting.in_text(lines, path.endswith(".py"))) or any(spotting.by_look(lines))

    @cached_property
    def _version(self) -> _HealthyRun | Commit | None:
        recordings = Store(self._root).list()
        healthy = [recording for recording in recordings if recording.is_healthy]
        command = self._command or next((r.command for r in recordings if r.failed), ())
        fitting = [r for r in healthy if not self._script or self._script in r.run.files]
        same = [r for r in fitting if command and is_same_command(r.command, command)]
        if fitting:
            return _HealthyRun((same or fitting)[0])
        # The last resort is another program's healthy run, which may have read the same files.
        commit = last_working_commit(self._root, self._script)
        return commit or (_HealthyRun(healthy[0]) if healthy else None)

    def _find(self, path: str) -> str | None:
        is_outside = os.path.isabs(path) or ".." in PurePosixPath(path).parts
        # A notebook's line numbers refer to a script that only `source/` can build.
        if is_outside or path.endswith(".ipynb") or not (version := self._version):
            return None
        if path in version.paths:
            return _decoded(path, version.read(path))
        return self._under_former_name(path, version) or ("" if version.lacks(path) else None)

    def _under_former_name(self, path: str, version: _HealthyRun | Commit) -> str | None:
        """Follows a rename: returns a deleted file's text if it shares most lines with `path`."""
        now, named = _decoded(path, read_small(self._root / path)), PurePosixPath(path)
        if not now:
            return None
        alike = (old for old in version.paths if old.endswith(named.suffix))
        gone = [old for old in alike if not os.path.lexists(self._root / old)]
        gone.sort(key=lambda old: PurePosixPath(old).name != named.name)
        texts = (_decoded(old, version.read(old)) or "" for old in gone[:_MOST_FORMER_NAMES])
        best = max(texts, key=lambda text: _shared_lines(text, now), default="")
        return best if _shared_lines(best, now) >= _LEAST_SHARED_LINES else None


class _HealthyRun:
    label = "the last run that ended well"

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.paths = recording.run.files

    def read(self, path: str) -> bytes | None:
        with suppress(InputError):
            content = self._recording.kept_file(path)
            # Restoring a redacted copy would replace the user's secret with the placeholder.
            has_gaps = self.paths[path].has_gaps and spotting.REMOVED.encode() in (content or b"")
            return None if has_gaps else content
        return None

    def lacks(self, path: str) -> bool:
        """Always False: a run keeps only the files that it read, so any other may have existed."""
        return False


def _decoded(path: str, content: bytes | None) -> str | None:
    if content is None or b"\0" in content:
        return None
    with suppress(SyntaxError, ValueError, LookupError):
        encoding = "utf-8-sig"
        if path.endswith(".py"):
            # `tokenize` needs the first two lines to be valid UTF-8, whatever encoding they
            # declare.
            start = b"".join(content.splitlines(keepends=True)[:2]).decode(errors="replace")
            encoding, _ = tokenize.detect_encoding(io.BytesIO(start.encode()).readline)
        # The codecs for host names take quadratic time.
        if encoding.lower() not in ("idna", "punycode"):
            return io.TextIOWrapper(io.BytesIO(content), encoding).read()
    return None


def _shared_lines(one: str, other: str) -> float:
    first, second = ({line.strip() for line in text.splitlines()} - {""} for text in (one, other))
    return len(first & second) / max(len(first), len(second), 1)
