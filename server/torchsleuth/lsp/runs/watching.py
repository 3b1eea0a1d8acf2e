"""Follows log files, such as nohup.out, as runs."""

from __future__ import annotations

import asyncio
import codecs
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from torchsleuth.logs.decoding import decoder_for
from torchsleuth.logs.tail import Tail
from torchsleuth.lsp.runs.following import RunFollower
from torchsleuth.lsp.runs.intake import Stream
from torchsleuth.lsp.workspace.folders import Folder, Workspace

MAX_FOLLOWED_LOGS = 16
_POLL_SECONDS = 1.0
_FRESH_SECONDS = 24 * 3600
_TAIL_BYTES = 4 * 2**20
_MOST_BYTES_A_POLL = 16 * 2**20


@dataclass
class _Log:
    stream: Stream
    tail: Tail
    decoder: codecs.IncrementalDecoder | None = None


class LogWatcher:
    """Polls log files, as a cluster's file system sends no events for other machines' writes.

    A log that was written within the last day is read from its tail, so that last night's crash
    shows in the morning. An older one is followed from where it ends once it grows again.
    """

    def __init__(self, workspace: Workspace, follower: RunFollower) -> None:
        self._workspace = workspace
        self._follower = follower
        self._logs: dict[Path, _Log] = {}
        self._idle_sizes: dict[Path, int] = {}

    async def watch(self) -> None:
        while True:
            began = time.monotonic()
            patterns = self._workspace.options.log_files
            found = await asyncio.to_thread(_newest_first, self._workspace.projects, patterns)
            searched = time.monotonic() - began
            await self._catch_up(found)
            await asyncio.sleep(max(_POLL_SECONDS, 10 * searched))

    async def _catch_up(self, found: Sequence[tuple[Folder, Path, os.stat_result]]) -> None:
        fresh_since = time.time() - _FRESH_SECONDS
        fresh = [entry for entry in found[:MAX_FOLLOWED_LOGS] if entry[2].st_mtime > fresh_since]
        followed = {file for _, file, _ in fresh}
        for file in self._logs.keys() - followed:
            self._logs.pop(file).stream.close()
        for folder, file, status in reversed(fresh):
            with suppress(OSError):
                await self._read_on(folder, file, status)
        self._idle_sizes = {f: status.st_size for _, f, status in found if f not in followed}

    async def _read_on(self, folder: Folder, file: Path, status: os.stat_result) -> None:
        log, size = self._logs.get(file), status.st_size
        # While the reader is behind, leave the new text in the file rather than buffer it.
        most = 0 if log and log.stream.backlog.is_long else _MOST_BYTES_A_POLL
        data = await asyncio.to_thread(_read, file, log.tail, most) if log else None
        if log is None or data is None:
            seen = self._idle_sizes.get(file, 0)
            tail = Tail(max(seen if seen <= size else 0, _tail_of(size)))
            data = await asyncio.to_thread(_read, file, tail, _MOST_BYTES_A_POLL)
            log = self._start(folder, file, tail)
        log.stream.run.written_at = status.st_mtime
        if data:
            log.decoder = log.decoder or decoder_for(log.tail.head)
            log.stream.write(log.decoder.decode(data))

    def _start(self, folder: Folder, file: Path, tail: Tail) -> _Log:
        if earlier := self._logs.get(file):
            earlier.stream.run.dismiss(lambda cause: True)
            earlier.stream.close()
        run = self._follower.new_run("log", folder.path_of(file), folder)
        run.cwd = file.parent
        self._logs[file] = _Log(self._follower.follow(run), tail)
        return self._logs[file]


def _tail_of(size: int) -> int:
    """Returns where the tail starts: an even offset, so as not to split a UTF-16 code unit."""
    return max(0, size - _TAIL_BYTES) // 2 * 2


def _newest_first(
    folders: Sequence[Folder], patterns: Sequence[str]
) -> list[tuple[Folder, Path, os.stat_result]]:
    found = {}
    for folder in folders:
        for file in _matches(folder.root, patterns):
            with suppress(OSError):
                status = file.stat()
                if stat.S_ISREG(status.st_mode):  # Opening a named pipe would block.
                    found[file] = (folder, file, status)
    return sorted(found.values(), key=lambda entry: -entry[2].st_mtime)


def _matches(root: Path, patterns: Sequence[str]) -> Iterator[Path]:
    for pattern in patterns:
        with suppress(OSError, ValueError, NotImplementedError):
            yield from root.glob(pattern)


def _read(file: Path, tail: Tail, most: int) -> bytes | None:
    with file.open("rb") as opened:
        return tail.read_on(opened, most)
