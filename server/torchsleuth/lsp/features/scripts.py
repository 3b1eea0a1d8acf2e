"""Recognises a training script by its text, quickly enough to run on the event loop."""

from __future__ import annotations

import re

_TRAINS = re.compile(r"^[^#\n]{0,200}?(?:\.backward\(|[Tt]rainer\w{0,20}\.(?:fit|train)\()", re.M)
_LIBRARY = re.compile(
    r"^(?:import|from) (?:torch|(?:pytorch_)?lightning|transformers|accelerate|trl)\b", re.M
)
_GUARD = re.compile(r"^if __name__ ?== ?[\"']__main__[\"']", re.M)
_STATEMENT = re.compile(r"^(?:(def|class|async)\b|[A-Za-z_])", re.M)
_NAME = re.compile(r"(?:^|[/_-])(?:pre)?train(?:[_-][^/]*)?\.py$|fine_?tune[^/]*\.py$")


def training_start(path: str, text: str) -> int | None:
    """The line, from 0, of the `__main__` guard or else the outermost statement that trains."""
    trains = _TRAINS.search(text) if _LIBRARY.search(text) else None
    start = _GUARD.search(text) if trains or _NAME.search(path) else None
    if trains and not start:
        outer = list(_STATEMENT.finditer(text, 0, trains.end()))[-1]
        start = None if outer[1] else outer
    return text.count("\n", 0, start.start()) if start else None
