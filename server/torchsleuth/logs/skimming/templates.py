"""Reduces lines to templates, without their numbers. Even a huge log has only a few."""

from __future__ import annotations

import string
from collections.abc import Collection
from functools import cached_property

_KEPT = (string.ascii_letters + "\n :,.='\"[>_/").encode()
_DROPPED = bytes(set(range(256)) - set(_KEPT))
_LOWER_CASE = bytes(range(256)).lower()
_COLOUR = b"[m"  # What is left of a colour code.
_SAMPLE_BYTES = 2**13


def reduced(text: str) -> bytes:
    """The templates of its lines: lower-case ASCII letters and a little punctuation."""
    templates = text.encode("ascii", "ignore").translate(_LOWER_CASE, _DROPPED)
    return templates.replace(_COLOUR, b"") if b"[" in templates else templates


class Block:
    """Whole lines, each ended by a line feed. They are split only if that is needed."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._reduced = reduced(text)

    @cached_property
    def lines(self) -> list[str]:
        return self._text.split("\n")[:-1]

    @cached_property
    def templates(self) -> list[bytes]:
        return self._reduced.split(b"\n")[:-1]

    @cached_property
    def searchable(self) -> bytes:
        """The text to search for clues: every template, without repeats if there are many."""
        sample = self._reduced[:_SAMPLE_BYTES].split(b"\n")
        if sum(map(len, set(sample))) > _SAMPLE_BYTES * 3 // 4:
            return self._reduced
        return b"\n".join([*set(self.templates), b""])

    def last_indexes(self, templates: Collection[bytes], most: int) -> dict[bytes, list[int]]:
        """Returns the last `most` line indexes of each template, latest first."""
        found: dict[bytes, list[int]] = {template: [] for template in templates}
        wanted = set(templates)
        for back, template in enumerate(reversed(self.templates) if wanted else (), 1):
            if template in wanted:
                found[template].append(len(self.templates) - back)
                if len(found[template]) == most:
                    wanted.remove(template)
                    if not wanted:
                        break
        return found
