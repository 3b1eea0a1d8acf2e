"""Tells whether a row is only part of its sample, joined to the rest by its position.

Removing such a row raises no error, but gives every later sample the wrong label.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from ..recording.data_files import DATA_FILES
from .matching import Index
from .tables import WHOLE_LINE, Row
from .values import plain


def may_be_paired(row: Row, column: str | None, index: Index, own_files: Sequence[str]) -> bool:
    """`column` has the offending value, and `own_files` were read for this sample alone."""
    if _has_twin(row.path, index):
        return True
    if own_files:
        return not all(_is_named(file, row) for file in own_files)
    rest = [plain(cell) for name, cell in row.cells.items() if name not in (column, WHOLE_LINE)]
    is_only_a_label = len(rest) < 2 and all(type(cell) is int for cell in rest)
    return (is_only_a_label and column is not None) or DATA_FILES.has_read_arrays


def _has_twin(path: str, index: Index) -> bool:
    """Whether another table has as many rows, give or take a header, and is not just a shard."""
    ends = [*index.starts.values(), index.size][1:]
    sizes = {own: end - start for (own, start), end in zip(index.starts.items(), ends)}
    names = index.columns[path]
    has_headings = not all(name.isdigit() or name == WHOLE_LINE for name in names)
    return any(
        abs(size - sizes[path]) <= 1 and not (has_headings and index.columns[other] == names)
        for other, size in sizes.items()
        if other != path and other not in DATA_FILES.written
    )


def _is_named(file: str, row: Row) -> bool:
    stem = os.path.basename(file).partition(".")[0]
    # A numeric name may be just the sample's index, so it must match with its extension.
    name = os.path.basename(file) if stem.isdigit() and int(stem) == row.number else stem
    cells = [str(cell) for cell in row.cells.values() if len(str(cell)) > 2]
    return any(name in cell or (cell in name and not cell.isdigit()) for cell in cells)
