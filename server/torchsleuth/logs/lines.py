"""Gathers text, however it was split, into blocks of whole lines that end in line feeds."""

from __future__ import annotations

from collections.abc import Iterator

LONGEST_LINE = 2**18  # Also the size of a block, which then stays in the processor's cache.


class LineBuffer:
    """Splits text into lines. A progress bar's carriage return ends a line too."""

    def __init__(self) -> None:
        self.has_broken_a_line = False
        self._parts: list[str] = []
        self._size = 0
        self._has_line_end = False
        self._ended_with_return = False

    def write(self, text: str) -> Iterator[str]:
        """Adds text, and yields each block that it fills."""
        start = 0
        while start < len(text):
            end = start + LONGEST_LINE - self._size
            self._add(text[start:end])
            start = end
            if self._size >= LONGEST_LINE:
                self.has_broken_a_line |= not self._has_line_end
                yield self.take(is_last=not self._has_line_end)

    def take(self, *, is_last: bool = False) -> str:
        """Removes and returns the whole lines so far. With `is_last`, also the unfinished one."""
        if not (self._has_line_end or is_last):
            return ""
        text = "".join(self._parts)
        end = len(text) if is_last else text.rfind("\n") + 1
        self._parts, self._size, self._has_line_end = [text[end:]], len(text) - end, False
        block = text[:end]
        return block if block[-1:] in "\n" else block + "\n"

    def _add(self, text: str) -> None:
        if self._ended_with_return:
            text = text.removeprefix("\n")
        self._ended_with_return = text.endswith("\r")
        if "\r" in text:
            text = (text.replace("\r\n", "\n") if "\n" in text else text).replace("\r", "\n")
        self._parts.append(text)
        self._size += len(text)
        self._has_line_end |= "\n" in text
