"""Writes the script that the probe runs in a notebook's place; see `probe/notebooks/cells.py`.

A recording keeps this script, and so none of the notebook's outputs.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher

from torchsleuth.findings import InputError, Location
from torchsleuth.probe.notebooks.cells import END_OF_CELL, MAGIC
from torchsleuth.replay.notebooks.order import Order, carried_over
from torchsleuth.source.magics import python_lines
from torchsleuth.source.notebook import Notebook
from torchsleuth.source.parsing import parse

_END = re.compile(rf"^{END_OF_CELL}\((\d{{1,9}}), (True|False)\)\n", re.MULTILINE)
_NOT_RUN = "#| "
_INSTALLS = re.compile(
    r"(?:[!%]|(?=pip |conda ))(?!%).*?(?<![\w-])"
    r"(pip[\d.]*|uv|conda|mamba|micromamba|apt|apt-get)(?: +-\S+)* +"
    r"(install|uninstall|update|add)\b"
)
# These ask, show or wait for a person, or take hours to time what has been skipped.
_IDLE = re.compile(
    r"[\w.]*\?|%(?:debug|pdb|tensorboard|matplotlib|config|autosave|autoreload|aimport)\b"
    r"|%(?:re)?load_ext +(?:autoreload|tensorboard)\b|%%(?:time|timeit|prun)\b|%%capture$"
)
_BARE_MAGIC = re.compile(r"\s*(?:ls|ll|pwd|who|whos)(?: +-\w+)?\s*")


def script_of(path: str, notebook: Notebook, order: Order) -> str:
    lines: list[str] = []
    for number, code in _cells(notebook).items():
        turn = order.cells.index(number) + 1 if number in order.cells else 0
        if turn and (problem := parse(path, code)[1]):
            if number not in order.tolerated:
                place = Location(path, problem.line or 1, cell=number)
                raise InputError(f"{place}: {problem.message}")
            turn = 0
        lines += [line if turn else _NOT_RUN + line for line in code.split("\n")[:-1]]
        lines.append(f"{END_OF_CELL}({turn}, {number in order.tolerated})")
    # Python would read `coding` in a comment on the first two lines as an encoding declaration.
    lines[:2] = [
        line.replace("coding", "Coding") if line[:1] == "#" else line for line in lines[:2]
    ]
    return "".join(f"{line}\n" for line in lines)


def order_after(script: str, notebook: Notebook) -> Order | None:
    """Maps a script's cell order onto the notebook as it is now. None if it has no cells."""
    *parts, _ = _END.split(script)
    turns = {number: int(turn) for number, turn in enumerate(parts[1::3], 1) if int(turn)}
    if not turns:
        return None
    tolerated = frozenset(n for n, flag in enumerate(parts[2::3], 1) if flag == "True")
    old = [re.sub(rf"(?m)^{re.escape(_NOT_RUN)}", "", code) for code in parts[::3]]
    order = Order(tuple(sorted(turns, key=turns.__getitem__)), tolerated)
    return carried_over(order, old, notebook, _cells(notebook))


def edited_script(script: str, text: str, edited: str) -> str:
    """Applies to the script the edit that turned the notebook's `text` into `edited`."""
    own, old, new = script.split("\n"), text.split("\n"), edited.split("\n")
    lines: list[str] = []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, old, new, False).get_opcodes():
        if tag == "equal":
            lines += own[start:end]
            continue
        ending = next((line for line in own[start:] if line.startswith(END_OF_CELL)), "")
        prefix = _NOT_RUN if ending.startswith(f"{END_OF_CELL}(0,") else ""
        lines += [prefix + line for line in new[new_start:new_end]]
        lines += [line for line in own[start:end] if line.startswith(END_OF_CELL)]
    return "\n".join(lines)


def installs(notebook: Notebook, order: Order) -> Iterator[str]:
    """Yields commands such as `pip install`, without arguments, which may hold a password."""
    found: list[str] = []

    def note(magic: str, target: str | None) -> str:
        found.append(magic)
        return ""

    for cell in order.cells:
        python_lines(notebook.cells[cell - 1] or "", note)
    yield from (" ".join(m.groups()) for m in map(_INSTALLS.match, found) if m)


def code_in(saved: bytes) -> bytes:
    """Returns the cells of a saved notebook, written as they would be in a script."""
    with suppress(InputError):
        return "".join(_cells(Notebook.parse(saved)).values()).encode(errors="replace")
    return b""


def _cells(notebook: Notebook) -> dict[int, str]:
    return {n: _code(cell) for n, cell in enumerate(notebook.cells, 1) if cell is not None}


def _code(cell: str) -> str:
    lines = python_lines(cell, _call)
    if _BARE_MAGIC.fullmatch(cell):
        return "\n" * (len(lines) - 1)
    # IPython takes the first line's indentation off the whole cell.
    first = next((line for line in lines if line.strip() and "\f" not in line), "")
    indent = first.removesuffix(first.lstrip())
    return "\n".join(line.removeprefix(indent) for line in lines)


def _call(magic: str, target: str | None) -> str:
    """Translates a magic to Python. Installs are skipped, as the kernel has done them."""
    if _INSTALLS.match(magic) or _IDLE.match(magic):
        return f"{target} = []" if target else "pass"
    return f"{target} = {MAGIC}({magic!r}, True)" if target else f"{MAGIC}({magic!r})"
