"""How far a growing log has been read, for `explain --follow` and for the editor."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import IO

_HEAD_BYTES = 256


@dataclass
class Tail:
    """`head` is how the file began, which tells a rewritten log from one that grew.

    The file may be opened anew for each call. One that stays open must have no buffer.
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
        # A file that was empty a moment ago waits, since its head decides how it is decoded.
        data = file.read(min(most, size - self.offset)) if head else b""
        self.offset += len(data)
        return data
