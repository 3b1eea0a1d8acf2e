"""Reads one of the user's files as Python or Jupyter would, unless it is past a limit."""

from __future__ import annotations

import codecs
import stat
import tokenize
from pathlib import Path
from typing import BinaryIO

from torchsleuth.findings import InputError
from torchsleuth.source.limits import MAX_FILE_BYTES, MAX_NOTEBOOK_BYTES, check_size
from torchsleuth.source.notebook import Notebook

Content = str | Notebook

_LONGEST_DECLARATION = 2**16
_HOST_NAME_CODECS = ("idna", "punycode")  # They take quadratic time.


def read_file(file: Path) -> Content:
    return decode(file.name, read_bytes(file))


def read_bytes(file: Path) -> bytes:
    try:
        status = file.stat()
        # Opening a pipe would block for ever, and so may reading a kernel file of size 0.
        if not stat.S_ISREG(status.st_mode):
            raise InputError("not a regular file")
        check_size(status.st_size, _limit_for(file.name))
        return file.read_bytes() if status.st_size else b""
    except (FileNotFoundError, ValueError) as error:
        raise InputError("no such file") from error
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from error


def read_stream(name: str, stream: BinaryIO) -> Content:
    data = stream.read(_limit_for(name) + 1)
    check_size(len(data), _limit_for(name))
    return decode(name, data)


def decode(name: str, data: bytes) -> Content:
    if name.endswith(".ipynb"):
        return Notebook.parse(data)
    if b"\0" in data:
        raise InputError("a binary or UTF-16 file, not Python source")
    try:
        return data.decode(source_encoding(data))
    except (SyntaxError, ValueError, LookupError) as error:
        raise InputError(f"cannot be decoded: {error}") from error


def source_encoding(data: bytes) -> str:
    """The encoding that Python would read these bytes in."""
    # `tokenize` needs the first two lines in UTF-8, whatever they declare, but Python itself does
    # not.
    lines = data[:_LONGEST_DECLARATION].splitlines(keepends=True)[:2]
    as_utf8 = (line.decode("utf-8", "replace").encode() for line in lines)
    encoding = tokenize.detect_encoding(as_utf8.__next__)[0]
    if codecs.lookup(encoding).name in _HOST_NAME_CODECS:
        raise LookupError(f"{encoding} is not an encoding for files")
    return encoding


def _limit_for(name: str) -> int:
    return MAX_NOTEBOOK_BYTES if name.endswith(".ipynb") else MAX_FILE_BYTES
