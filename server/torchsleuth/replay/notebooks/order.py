"""Which of a notebook's cells a replay runs, and in what order. Cells count from 1."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache

from torchsleuth.source.magics import python_lines
from torchsleuth.source.notebook import Execution, Notebook
from torchsleuth.source.parsing import parse

_NO_FAILURES = (None, "KeyboardInterrupt")
_UNPARSED = ("SyntaxError", "IndentationError", "TabError", "UsageError")
_LEAST_LIKENESS = 0.3
_WORD = re.compile(r"\w+")


@dataclass(frozen=True)
class Order:
    """The cells to run. `tolerated` ones failed in the kernel too, which then went on."""

    cells: tuple[int, ...]
    tolerated: frozenset[int] = frozenset()


def failed_cell(notebook: Notebook) -> int | None:
    """Returns the cell that failed last.

    Syntax errors and `NameError` rank lower; a missing name often follows from another failure.
    """

    def rank(cell: int) -> tuple[bool, int, int]:
        execution = _execution(notebook, cell)
        return execution.error not in ("NameError", *_UNPARSED), execution.count or 0, cell

    return max(
        (c for c in _code_cells(notebook) if _has_failed(notebook, c)), key=rank, default=None
    )


def leading_to(notebook: Notebook, last: int | None) -> Order:
    """Returns the cells that ran up to and including `last`, or all cells if it is None."""
    code, counts = _code_cells(notebook), _counts(notebook, last)
    above = [cell for cell in code if last is None or cell < last]
    if last is not None and last not in counts:
        cells = [cell for cell in above if cell in counts] or above
    elif has_mixed_counts(notebook, last):
        cells = [cell for cell in above if _execution(notebook, cell).count is not None]
    else:
        cells = sorted(counts.keys() - {last}, key=counts.__getitem__)
    if last is None:
        cells += [cell for cell in code if cell > max(counts, default=0)]
    cells = [cell for cell in cells if _execution(notebook, cell).error not in _UNPARSED]
    cells = _with_definitions(notebook, [*cells, last] if last else cells)
    tolerated = (cell for cell in cells if cell != last and _has_failed(notebook, cell))
    return Order(tuple(cells), frozenset(tolerated))


def has_mixed_counts(notebook: Notebook, last: int | None) -> bool:
    """Whether an execution count repeats, which means that several kernels ran the cells."""
    counts = _counts(notebook, last).values()
    return len(set(counts)) < len(counts)


def carried_over(
    order: Order, old: Sequence[str], notebook: Notebook, new: dict[int, str]
) -> Order:
    """Returns the order after an edit. `old` and `new` are the code cells, as script text.

    The execution counts no longer give the order, as edited cells may have been run again.
    """
    now = _matched(old, new)
    cells = [now[cell] for cell in order.cells if cell in now]
    # If the last cell was rewritten beyond recognition, it may be any of the new cells.
    is_kept = order.cells[-1] in now
    end = max(cells) if is_kept else max(new, default=0) + 1
    lost = _lines(old[order.cells[-1] - 1]) - _lines(new.get(now.get(order.cells[-1], 0), ""))
    added = {c for c in new.keys() - now.values() if c < end or lost & _lines(new[c])}
    if cells and _execution(notebook, cells[-1]).count is not None:
        # A cell that had been left out may have been run since.
        added |= {c for c in leading_to(notebook, cells[-1]).cells if c < cells[-1]} - {*cells}
    added = {c for c in added if _execution(notebook, c).error not in _UNPARSED}
    for cell in sorted(added):
        before = max((other for other in cells if other < cell), default=None)
        cells.insert(cells.index(before) + 1 if before else 0, cell)
    counts = [_execution(notebook, cell).count or 0 for cell in sorted(cells)]
    if list(order.cells) == sorted(order.cells) or (all(counts) and counts == sorted({*counts})):
        cells.sort()
    tolerated = {now[cell] for cell in order.tolerated if cell in now}
    tolerated |= {cell for cell in added if is_kept and cell < end and _has_failed(notebook, cell)}
    return Order(tuple(_with_definitions(notebook, cells)), frozenset(tolerated))


def _matched(old: Sequence[str], new: dict[int, str]) -> dict[int, int]:
    """Maps each old cell to its new number, pairing the most alike first, then the nearest."""
    place = {cell: index for index, cell in enumerate(new, 1)}
    now: dict[int, int] = {}

    def pair(likenesses: Iterable[tuple[float, int, int]]) -> None:
        for likeness, a, b in sorted(likenesses, key=lambda p: (-p[0], abs(p[1] - place[p[2]]))):
            if likeness >= _LEAST_LIKENESS and a not in now and b not in now.values():
                now[a] = b

    pair((1, a, b) for a, text in enumerate(old, 1) for b in new if new[b] == text)
    left = new.keys() - now.values()
    pair(
        (SequenceMatcher(None, _WORD.findall(text), _WORD.findall(new[b])).ratio(), a, b)
        for a, text in enumerate(old, 1)
        if a not in now
        for b in left
    )
    return now


def _with_definitions(notebook: Notebook, cells: Sequence[int]) -> list[int]:
    """Puts the cells that define a name before the first cell that needs it.

    A cell keeps only its latest execution count, so one that ran again would come too late.
    """
    code = _code_cells(notebook)
    names = {cell: _names(notebook.cells[cell - 1] or "") for cell in code}
    placed: list[int] = []
    defined = set(vars(builtins))
    for wanted in cells:
        pending = [wanted]
        while pending and wanted not in placed:
            reads, binds = names.get(cell := pending[-1], (frozenset(), frozenset()))
            missing = reads - defined
            usable = [c for c in code if c < cell and c not in placed and c != cells[-1]]
            givers = [c for c in usable if missing & names[c][1]]
            givers = givers or [c for c in usable if missing and "*" in names[c][1]]
            if givers:
                pending.append(givers[0])
            else:
                placed.append(pending.pop())
                defined |= binds
    return placed


@lru_cache(maxsize=256)
def _names(cell: str) -> tuple[frozenset[str], frozenset[str]]:
    """Returns the globals that a cell needs from other cells, and those that it defines."""
    needs: set[str] = set()
    binds: set[str] = set()
    for statement in parse("", "\n".join(python_lines(cell)))[0].tree.body:
        reads, stores = _uses(statement)
        if isinstance(statement, ast.Assign | ast.AugAssign):
            needs |= reads - binds - _uses(statement.value)[1]
        else:
            needs |= reads - binds - stores
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            stores = {statement.name}
        binds |= stores
    return frozenset(needs), frozenset(binds)


def _uses(code: ast.AST) -> tuple[set[str], set[str]]:
    reads: set[str] = set()
    stores: set[str] = set()
    for node in ast.walk(code):
        match node:
            case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)):
                reads.add(name)
            case ast.Name(name) | ast.arg(name) | ast.FunctionDef(name) | ast.ClassDef(name):
                stores.add(name)
            case ast.alias(name, asname):
                stores.add(asname or name.partition(".")[0])
    return reads, stores


def _counts(notebook: Notebook, last: int | None) -> dict[int, int]:
    """Returns the cells' execution counts, up to the count of `last`."""
    counts = {cell: _execution(notebook, cell).count for cell in _code_cells(notebook)}
    most = counts.get(last or 0)
    return {c: n for c, n in counts.items() if n is not None and (most is None or n <= most)}


def _code_cells(notebook: Notebook) -> list[int]:
    return [number for number, cell in enumerate(notebook.cells, 1) if cell and cell.strip()]


def _execution(notebook: Notebook, cell: int) -> Execution:
    return notebook.executions.get(cell) or Execution()


def _has_failed(notebook: Notebook, cell: int) -> bool:
    return _execution(notebook, cell).error not in _NO_FAILURES


def _lines(cell: str) -> set[str]:
    return {line.strip() for line in cell.split("\n")} - {""}
