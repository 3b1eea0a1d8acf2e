"""Jupyter notebooks, seen as one Python module with a way back to the cells."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from torchsleuth.findings import InputError, Location, split_lines
from torchsleuth.source.limits import MAX_NOTEBOOK_VALUES, check_size
from torchsleuth.source.magics import python_lines


@dataclass(frozen=True)
class Execution:
    """What is known of a cell's last run. `error` names the exception that ended it."""

    count: int | None = None
    error: str | None = None
    traceback: str = ""


@dataclass(frozen=True)
class Notebook:
    """The source of every cell, in order; None stands for a cell that holds no code.

    `executions` are keyed by cell, counted from 1. They are ignored when notebooks are compared.
    """

    cells: tuple[str | None, ...]
    executions: Mapping[int, Execution] = field(default_factory=dict, compare=False)
    language: str = "python"

    @classmethod
    def parse(cls, data: bytes) -> Notebook:
        if sum(map(data.count, (b",", b"[", b"{"))) > MAX_NOTEBOOK_VALUES:
            raise InputError(f"holds more values than the limit of {MAX_NOTEBOOK_VALUES:,}")
        try:
            document = json.loads(data)
            language = _language(document.get("metadata", {}))
            is_python = "python" in language.lower()
            cells = tuple(
                "".join(cell["source"]) if is_python and cell["cell_type"] == "code" else None
                for cell in document["cells"]
            )
            executions = {n: _execution(cell) for n, cell in enumerate(document["cells"], 1)}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError("not a Jupyter notebook of format 4") from error
        check_size(sum(len(cell) + 1 for cell in cells if cell is not None))
        return cls(cells, executions, "python" if is_python else language)

    @cached_property
    def text(self) -> str:
        """The code cells in order, with each magic replaced by a harmless line."""
        return "".join(line + "\n" for lines in self._python_lines for line in lines)

    def only(self, numbers: Collection[int]) -> Notebook:
        """A copy with all other cells blanked. Line numbers are unchanged."""
        cells = (
            cell if cell is None or number in numbers else "\n" * len(split_lines(cell))
            for number, cell in enumerate(self.cells, 1)
        )
        return replace(self, cells=tuple(cells))

    def to_cell(self, place: Location) -> Location:
        """A place in `text` as a cell, counted from 1 among all cells, and a line within it."""
        index = min(bisect_right(self._starts, place.line - 1), len(self.cells)) - 1
        shift = self._starts[index]
        end_line = place.end_line and place.end_line - shift
        return replace(place, cell=index + 1, line=place.line - shift, end_line=end_line)

    def from_cell(self, place: Location) -> Location:
        shift = self._starts[place.cell - 1]
        end_line = place.end_line and place.end_line + shift
        return replace(place, cell=0, line=place.line + shift, end_line=end_line)

    def with_cells_named(self, sentence: str, path: str) -> str:
        """Rewrites each `path:line` in the sentence, a line of `text`, as a cell and line."""
        place = re.compile(rf"(?<![\w/]){re.escape(path)}:(\d{{1,9}})")
        return place.sub(lambda found: str(self.to_cell(Location(path, int(found[1])))), sentence)

    @cached_property
    def _python_lines(self) -> list[list[str]]:
        return [[] if cell is None else python_lines(cell) for cell in self.cells]

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map(len, self._python_lines))]


def _language(metadata: dict[str, Any]) -> str:
    """The notebook's language. One that has never run has no `language_info`."""
    kernel = metadata.get("kernelspec") or {}
    return str(metadata.get("language_info", {}).get("name") or kernel.get("language") or "python")


def _execution(cell: dict[str, Any]) -> Execution:
    count = cell.get("execution_count")
    count = count if isinstance(count, int) else None
    for output in cell.get("outputs") or ():
        if output.get("output_type") == "error":
            name = str(output.get("ename") or "Error")
            lines = output.get("traceback") or [f"{name}: {output.get('evalue', '')}"]
            return Execution(count, name, "\n".join(lines))
    return Execution(count)
