"""Tells which branches the training reached but never took."""

from __future__ import annotations

from typing import Any

_MOST_LISTED = 200


class Coverage:
    """Rewritten code adds each block's mark to `marks`, or to `marks_in_training`, as it runs."""

    def __init__(self) -> None:
        self.blocks: list[dict[str, Any]] = []
        self.marks: dict[str, int] = {}
        self.marks_in_training: dict[str, int] = {}

    def has(self, mark: str) -> bool:
        return mark in self.marks or mark in self.marks_in_training

    def unreached(self) -> list[dict[str, Any]]:
        return [
            {name: block[name] for name in ("path", "first", "last")}
            for block in list(self.blocks)
            if block["other"] in self.marks_in_training and not self.has(block["mark"])
        ][:_MOST_LISTED]
