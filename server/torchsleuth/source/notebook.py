"""Jupyter notebooks, seen as one Python module with a way back to the cells."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from torchsleuth.findings import InputError, Location, split_lines
from torchsleuth.source.limits import MAX_NOTEBOOK_VALUES, check_size

# `% (x, y)` and `!= 3` may start a continuation line, and are no magics.
_MAGIC = re.compile(
    r"(?:(?P<target>\w+(?:, *\w+)*) *= *)?(?:%[A-Za-z]|![^=]|\?)"
    r"|[\w.]+\?{1,2}\s*$"
    r"|(?:pip|conda|cd|ls|mkdir|cat) +(?:[\w~/]|\.\.|-\w)"  # IPython does without the `%`.
)
_CELL_MAGIC = re.compile(r"\s*%%(\w+)")
_MAGICS_OF_PYTHON_CELLS = {"time", "timeit", "capture", "prun"}


@dataclass(frozen=True)
class Notebook:
    """The source of every cell, in order; None stands for a cell that holds no code."""

    cells: tuple[str | None, ...]

    @classmethod
    def parse(cls, data: bytes) -> Notebook:
        if sum(map(data.count, (b",", b"[", b"{"))) > MAX_NOTEBOOK_VALUES:
            raise InputError(f"holds more values than the limit of {MAX_NOTEBOOK_VALUES:,}")
        try:
            document = json.loads(data)
            language = document.get("metadata", {}).get("language_info", {}).get("name", "python")
            is_python = "python" in language.lower()
            cells = tuple(
                "".join(cell["source"]) if is_python and cell["cell_type"] == "code" else None
                for cell in document["cells"]
            )
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError("not a Jupyter notebook of format 4") from error
        check_size(sum(len(cell) + 1 for cell in cells if cell is not None))
        return cls(cells)

    @cached_property
    def text(self) -> str:
        """The code cells in order, with each magic replaced by a harmless line."""
        return "".join(line + "\n" for lines in self._python_lines for line in lines)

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

    @cached_property
    def _python_lines(self) -> list[list[str]]:
        return [[] if cell is None else _without_magics(cell) for cell in self.cells]

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map(len, self._python_lines))]


def _without_magics(cell: str) -> list[str]:
    # The blank last line keeps an insertion after the cell's last statement inside the cell.
    lines = [*(line.rstrip("\r\n") for line in split_lines(cell)), ""]
    if cell_magic := _CELL_MAGIC.match(cell):
        if cell_magic[1] not in _MAGICS_OF_PYTHON_CELLS:
            return [""] * len(lines)
        lines = ["" if _CELL_MAGIC.match(line) else line for line in lines]
    if not any(_MAGIC.match(line.lstrip()) for line in lines) or _is_python(lines):
        return lines
    continued = False
    for index, line in enumerate(lines):
        command = line.lstrip()
        magic = _MAGIC.match(command)
        if continued:
            lines[index] = ""
        elif magic:
            statement = f"{magic['target']} = get_ipython()" if magic["target"] else "pass"
            lines[index] = line.removesuffix(command) + statement
        continued = bool(continued or magic) and line.endswith("\\")
    return lines


def _is_python(lines: list[str]) -> bool:
    """If so, what looks like a magic is part of a string or of a longer expression."""
    # Imported late, because it loads much that the language server does not need to start.
    from torchsleuth.source.parsing import parses_as_it_is

    return parses_as_it_is("\n".join(lines))
