"""Shows a row in one short line, without its secrets."""

from __future__ import annotations

import json
from typing import Any

from ..secrecy import names
from ..secrecy.known import KNOWN, Secrets, is_secret_value
from ..secrecy.spotting import REMOVED
from .tables import WHOLE_LINE, Row
from .values import plain

_MOST_CELLS = 8
_LONGEST_CELL, _LONGEST_LINE, _LONGEST_NAME = 60, 160, 30


def quoted(row: Row, column: str | None) -> tuple[str, bool]:
    """Returns the text, which always includes `column`, and whether the row holds a secret."""
    cells = {WHOLE_LINE: row.cells[WHOLE_LINE].strip()} if WHOLE_LINE in row.cells else row.cells
    cleaned = {name: _cleaned(name, cell) for name, cell in cells.items()}
    chosen = [n for at, n in enumerate(cells) if at < _MOST_CELLS or n == column]
    text = ", ".join(_cell(name, cleaned[name]) for name in chosen)
    has_secret = any(REMOVED in repr(cell) for cell in cleaned.values())
    return text + ", ..." * (len(chosen) < len(cells)), has_secret


def _cleaned(name: str, cell: Any) -> Any:
    """Removes secrets. It comes before shortening, as half a secret would not be recognised."""
    if isinstance(cell, dict):
        return {key: _cleaned(str(key), value) for key, value in cell.items()}
    if isinstance(cell, list):
        return [_cleaned(name, value) for value in cell]
    if isinstance(cell, bytes):
        return f"{len(cell)} bytes"
    text = "" if cell is None else str(cell)
    is_key = names.suspicion(name) and names.looks_generated(text)
    if is_key or is_secret_value(name, text):
        return REMOVED
    if not isinstance(cell, str):
        return cell
    text = KNOWN.without(text)
    return Secrets.spotted_in(text, is_code=False).without(text)


def _cell(name: str, cell: Any) -> str:
    is_number = isinstance(cell, str) and not isinstance(plain(cell), str)
    text = cell.strip() if is_number else json.dumps(cell, ensure_ascii=False, default=str)
    if name == WHOLE_LINE:
        return _short(text, _LONGEST_LINE)
    label = "" if name.isdigit() or not name else f"{_short(name, _LONGEST_NAME)}="
    return label + _short(text, _LONGEST_CELL)


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."
