"""Lines that report progress, and the losses in them that are no longer numbers."""

from __future__ import annotations

import re
from collections.abc import Iterator

_LONGEST_LINE = 2000
_NUMBER = r"[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)"
_LOSS = re.compile(
    r"(?<![\w/.-])(?P<name>(?:(?:best|min|lowest|train\w{0,3}|val\w{0,7}) ){0,2}"
    r"[\w/.-]{0,30}loss[\w/.-]{0,30}?|grad[_ ]?norm)"
    rf"""['"]?(?: is| was| became)?[ :=(\[]{{1,12}}(?:tensor\()?['"]?"""
    rf"""(?P<value>{_NUMBER})(?![\w-])""",
    re.IGNORECASE,
)
_NOT_A_READING = re.compile(r"best|min|max|lowest|scale|prev|thresh|limit|clip", re.IGNORECASE)
_PROGRESS = re.compile(
    r"\b(?:epoch|step|iter(?:ation)?|batch|update|loss)['\"]?[ :=#\[]{1,4}\d|\d%\||\dit/s|\ds/it"
    r"|\b(?:training|run) (?:is )?(?:complete|finished|done)|\bsaved\b",
    re.IGNORECASE,
)
_NOT_STARTED = re.compile(r"\| 0/\d+ \[|\b0it \[")
_CELL = re.compile(rf"{_NUMBER}[%GMs]?|\d+/\d+|[\d:]+", re.IGNORECASE)
_ROW_WITH_NAN = re.compile(r"[^a-df-z]{0,200}(?:G[^a-df-z]{0,200})?nan\b", re.IGNORECASE)
_COLUMN_GAP = re.compile(r"[\t|,\u2502]|  ")
_FIRST_COLUMNS = 4  # Where a table whose header has scrolled away keeps its losses.


def shows_progress(text: str) -> bool:
    return bool(_PROGRESS.search(text, 0, _LONGEST_LINE))


def is_row_with_nan(text: str) -> bool:
    return bool(_ROW_WITH_NAN.match(text))


def reports_loss(text: str) -> bool:
    return bool(_LOSS.search(text, 0, _LONGEST_LINE))


class LossReadings:
    """Reads `loss: 0.3` and the rows of tables, whose header it remembers."""

    def __init__(self) -> None:
        self._columns: list[str] = []

    def read(self, text: str) -> Iterator[tuple[str, str]]:
        """The name and the value of each loss in the line."""
        text = text[:_LONGEST_LINE]
        if "loss" not in text.lower() and "norm" not in text:
            yield from self._read_row(text)
            return
        readings = [(found["name"], found["value"]) for found in _LOSS.finditer(text)]
        if not readings:
            columns = [name.strip() for name in _COLUMN_GAP.split(text) if name.strip()]
            self._columns = columns if len(columns) > 1 else text.split()
        elif not _NOT_STARTED.search(text):  # Lightning starts its bar with `loss=nan`.
            yield from (reading for reading in readings if not _NOT_A_READING.search(reading[0]))

    def _read_row(self, text: str) -> Iterator[tuple[str, str]]:
        cells = re.sub(r"[|,\u2502]", " ", text.partition(": ")[0]).split()
        if len(cells) < 2 or not cells[0][0].isdigit() or not all(map(_CELL.fullmatch, cells)):
            return
        if len(self._columns) == len(cells):
            pairs = zip(self._columns, cells, strict=True)
            yield from ((name, value) for name, value in pairs if "loss" in name.lower())
        elif len(cells) > 2 and cells[0].replace("/", "").isdigit():
            for index, value in enumerate(cells[1:_FIRST_COLUMNS], 2):
                yield f"column {index}, probably a loss", value


def is_finite(value: str) -> bool:
    return value.lstrip("+-")[:1].isdigit()
