"""Tells whether a row's lines have been edited since the scan. The server imports this too."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable


def checksum_of(lines: Iterable[str]) -> int:
    """The `lines` must have no line endings."""
    return zlib.crc32("\n".join(lines).encode(errors="replace"))


def checksum_in(path: str, first: int, last: int) -> int:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return checksum_of(line.rstrip("\n") for line in itertools.islice(file, first - 1, last))
