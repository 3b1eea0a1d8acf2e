"""Logs on disk, also while they are still growing."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import IO

from torchsleuth.findings import InputError
from torchsleuth.logs.decoding import CHUNK_BYTES, decoded, unpacked
from torchsleuth.logs.incident import Incident
from torchsleuth.logs.reader import LogReader
from torchsleuth.logs.tail import Tail

StrPath = str | os.PathLike[str]

_POLL_SECONDS = 0.2
_RANK = re.compile(r"rank[-_.]?(\d{1,6})", re.IGNORECASE)


def read_files(
    paths: Iterable[StrPath], is_known: Callable[[str], bool] | None = None
) -> tuple[Incident, ...]:
    reader = LogReader(is_known)
    feed_files(reader, paths)
    return reader.incidents()


def feed_files(reader: LogReader, paths: Iterable[StrPath]) -> None:
    """The whole of one run, whose ranks may each have a file. `-` is standard input."""
    for path in (os.fspath(each) for each in paths):
        ranks = _RANK.findall("/".join(re.split(r"[\\/]", path)[-2:]))
        reader.start_file(int(ranks[-1]) if ranks else None)
        with _opened(path) as file:
            for text in unpacked(_chunks(file), path):
                reader.feed(text)
    reader.finish()


def follow(path: StrPath) -> Iterator[str]:
    """The text of a file and whatever is appended to it, with an empty one whenever that is all.

    A file that is truncated or replaced is read again from its start.
    """
    while True:
        with _opened(path, buffering=0) as file:
            yield from decoded(_growing(file, path), os.fspath(path))


def _growing(file: IO[bytes], path: StrPath) -> Iterator[bytes]:
    """Yields the file's bytes as it grows, until it is rewritten or replaced.

    A file that was replaced is first read to its end.
    """
    tail = Tail()
    while True:
        is_last = _was_replaced(file, path)
        while data := tail.read_on(file, CHUNK_BYTES):
            yield data
        if is_last or data is None:
            return
        yield b""
        time.sleep(_POLL_SECONDS)


def _was_replaced(file: IO[bytes], path: StrPath) -> bool:
    try:
        return os.stat(path).st_ino != os.fstat(file.fileno()).st_ino
    except FileNotFoundError:
        return False


@contextmanager
def _opened(path: StrPath, buffering: int = -1) -> Iterator[IO[bytes]]:
    try:
        is_standard_input = os.fspath(path) == "-"
        with (
            nullcontext(sys.stdin.buffer)
            if is_standard_input
            else open(path, "rb", buffering) as file
        ):
            yield file
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK_BYTES), b"")
