"""How far a growing log has been read, for `explain --follow` and for the editor."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import IO

_HEAD_BYTES = 256


@dataclass
class Tail:
    """A position in a log. Its first bytes, `head`, show whether it has been rewritten.

    The file may be reopened for each call. If it stays open, it must be unbuffered.
    """

    offset: int = 0
    head: bytes = b""

    def read_on(self, file: IO[bytes], most: int) -> bytes | None:
        """What has been added, up to `most` bytes; None if the file was truncated or rewritten."""
        file.seek(0)
        head = file.read(_HEAD_BYTES)
        size = os.fstat(file.fileno()).st_size
        if size < self.offset or not head.startswith(self.head):
            return None
        self.head = head
        file.seek(self.offset)
        # If the head was empty, read nothing until the next call: the head decides the decoding.
        data = file.read(min(most, size - self.offset)) if head else b""
        self.offset += len(data)
        return data
