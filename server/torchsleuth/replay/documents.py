"""Reads a recording's files, which may be damaged, or have come with somebody's repository."""

from __future__ import annotations

import json
import math
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated, Any, TypeVar

from torchsleuth.findings import InputError
from torchsleuth.replay.decoding import MALFORMED, decode, exactly

T = TypeVar("T")
Json = dict[str, Any]

LARGEST_DOCUMENT = 64 * 2**20
FILE_NAME = re.compile(r"[\w-][\w.-]*")
_NO_SURPRISES = sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK"))


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns errors from reading the named recording into an `InputError`."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, *MALFORMED) as error:
        raise InputError(f"the recording {name} is damaged") from error
    except OSError as error:
        raise InputError(f"the recording {name} cannot be read: {reason(error)}") from error


def reason(error: OSError) -> str:
    return error.strerror or str(error)


def open_member(path: Path) -> IO[bytes]:
    """Opens only a regular file: a link could lead to a private file, and a pipe may not end."""
    if not stat.S_ISREG(path.lstat().st_mode) or path.parent.is_symlink():
        raise ValueError(path)
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | _NO_SURPRISES))


def read_member(path: Path) -> bytes:
    with open_member(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size > LARGEST_DOCUMENT:
            raise ValueError(path)
        return file.read(size)


def read_document(path: Path) -> Json:
    return exactly(json.loads(read_member(path)), dict)


def read_message(kind: type[T], path: Path) -> T:
    return decode(kind, read_document(path))


def count(value: object) -> int:
    number = exactly(value, int)
    if not 0 <= number < 2**63:
        raise ValueError(value)
    return number


def _moment(value: object) -> float:
    """Validates a time in seconds since 1970."""
    if not isinstance(value, int | float) or not math.isfinite(value) or not 0 <= value < 2**37:
        raise ValueError(value)
    return float(value)


def _system_text(value: object) -> str:
    """Validates text that is given to the system as a path, an argument or a variable."""
    text = exactly(value, str)
    if b"\0" in os.fsencode(text):
        raise ValueError(value)
    return text


def file_name(value: object) -> str:
    """Validates a file name, which must not lead out of its folder."""
    name = exactly(value, str)
    if not FILE_NAME.fullmatch(name):
        raise ValueError(value)
    return name


Count = Annotated[int, count]
Moment = Annotated[float, _moment]
SystemText = Annotated[str, _system_text]
FileName = Annotated[str, file_name]
