"""Output that waits to be read, in bounded memory."""

from __future__ import annotations

import tempfile
from collections import deque
from typing import IO

MAX_HELD_CHARACTERS = 4 * 2**20
MAX_SPILLED_BYTES = 2**30
_PIECE = 2**20


class Backlog:
    """The newest text is held, and older text spills into a temporary file that has no name.

    Where that file is full or cannot be written, the text is dropped, and `has_lost_text` says so.
    """

    def __init__(self) -> None:
        self.has_lost_text = False
        self._held: deque[str] = deque()
        self._size = 0
        self._file: IO[bytes] | None = None
        self._spilled: deque[tuple[int, int]] = deque()  # The start and end of each record.

    def __bool__(self) -> bool:
        return bool(self._held or self._spilled)

    @property
    def is_long(self) -> bool:
        return bool(self._spilled) or self._size >= _PIECE

    def write(self, text: str) -> None:
        for start in range(0, len(text), _PIECE):
            self._held.append(text[start : start + _PIECE])
            self._size += len(self._held[-1])
            if self._size > MAX_HELD_CHARACTERS:
                self._spill(self._oldest_held(_PIECE))

    def take(self) -> str:
        """Removes and returns the oldest text, which is all of it unless the backlog is long."""
        if not self._spilled or self._file is None:
            return self._oldest_held(MAX_HELD_CHARACTERS)
        start, end = self._spilled.popleft()
        self._file.seek(start)
        text = self._file.read(end - start).decode(errors="surrogatepass")
        if not self._spilled:
            self._file.close()
            self._file = None
        return text

    def _oldest_held(self, at_least: int) -> str:
        parts, rest = [], self._size - at_least
        while self._held and self._size > rest:
            parts.append(self._held.popleft())
            self._size -= len(parts[-1])
        return "".join(parts)

    def _spill(self, text: str) -> None:
        if not self._store(text.encode(errors="surrogatepass")):
            self.has_lost_text = True
            self._held[0] = "\n" + self._held[0]
            self._size += 1

    def _store(self, data: bytes) -> bool:
        start = self._spilled[-1][1] if self._spilled else 0
        if start + len(data) > MAX_SPILLED_BYTES:
            return False
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._file.seek(start)
            is_whole = self._file.write(data) == len(data)
        except OSError:
            return False
        if is_whole:
            self._spilled.append((start, start + len(data)))
        return is_whole
