"""Reads the rows of a data file, each with its place in it."""

from __future__ import annotations

import csv
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..recording.data_files import suffix_of
from .values import plain

_LARGEST_DOCUMENT = 64 * 2**20
_LONGEST_CELL = 2**24
_LONGEST_HEADING = 64
_RECORDS = re.compile(r"\A\s*\[|\[(?=\s*\{)")
_GAP = re.compile(r"[\s,]*")
WHOLE_LINE = "<line>"


class Row(NamedTuple):
    """`number` counts from 0. `line` is 0 if the file has no lines, as when it is compressed.

    `owns_lines` means that the row's lines can be deleted without damaging the rest of the file.
    """

    path: str
    number: int
    cells: dict[str, Any]
    line: int = 0
    last_line: int = 0
    owns_lines: bool = False


def rows_of(path: str) -> Iterator[Row]:
    """Errors from reading the file are passed on."""
    if not os.path.isfile(path):  # Opening a pipe would wait for ever.
        raise OSError("it is gone, or is no regular file")
    suffix, is_packed = suffix_of(path), path.lower().endswith(".gz")
    if suffix == ".parquet":
        yield from (Row(path, number, cells) for number, cells in enumerate(_parquet(path)))
        return
    opener = sys.modules["gzip"].open if is_packed and "gzip" in sys.modules else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="") as file:
        first = file.readline(_LONGEST_CELL)
        file.seek(0)
        if suffix == ".json" and not _is_record(first):
            found = _document(file.read(_LARGEST_DOCUMENT))
        elif "json" in suffix or _is_record(first):
            found = _json_lines(file)
        elif suffix in (".csv", ".tsv"):
            found = _delimited(file, max(",\t;|", key=first.count))
        else:
            found = _lines(file)
        for number, (cells, *place) in enumerate(found):
            yield Row(path, number, cells, *(() if is_packed else place))


def _parquet(path: str) -> Iterator[dict[str, Any]]:
    """Uses pyarrow only as the program has already imported it."""
    for batch in sys.modules["pyarrow.parquet"].ParquetFile(path).iter_batches(1024):
        yield from batch.to_pylist()


def _is_record(line: str) -> bool:
    """Whether the line is a JSON Lines record, and not a whole document or the start of one."""
    try:
        record = json.loads(line)
    except ValueError:
        return False
    return isinstance(record, dict) and any(plain(v) is not None for v in record.values())


def _cells(record: Any) -> dict[str, Any]:
    if isinstance(record, dict):
        return record
    return {str(at): cell for at, cell in enumerate(record if type(record) is list else [record])}


def _json_lines(file: Any) -> Iterator[Any]:
    for number, line in enumerate(file, 1):
        try:
            yield _cells(json.loads(line)), number, number, True
        except ValueError:
            if line.strip():
                yield {WHOLE_LINE: line}, number, number, True


def _document(text: str) -> Iterator[Any]:
    """The items of the outermost list, or else of the first list of objects."""
    opening, decoder = _RECORDS.search(text), json.JSONDecoder()
    end, counted, line = opening.end() if opening else len(text), 0, 1
    while True:
        gap = _GAP.match(text, end)
        start = gap.end() if gap else end
        if text[start : start + 1] in ("", "]"):
            return
        is_first_on_line = "\n" in text[end:start]
        record, end = decoder.raw_decode(text, start)
        line, counted = line + text.count("\n", counted, start), start
        owns_lines = is_first_on_line and text.startswith((",\n", ",\r\n"), end)
        yield _cells(record), line, line + text.count("\n", start, end), owns_lines


def _delimited(file: Any, delimiter: str) -> Iterator[Any]:
    headings = None
    for cells, *place in _records(file, delimiter):
        if headings is None and cells:
            headings = cells if _are_headings(cells) else []
            if headings:
                continue
        if cells:
            names = itertools.chain(
                headings or (), map(str, range(len(headings or ()), len(cells)))
            )
            yield (dict(itertools.zip_longest(names, cells)), *place)


def _records(file: Any, delimiter: str) -> Iterator[Any]:
    """Parses rows, allowing for a stray quote that makes `csv` join rows up to the next quote."""
    csv.field_size_limit(_LONGEST_CELL)
    parsed, raw = itertools.tee(file)
    reader, last, gaps = csv.reader(parsed, delimiter=delimiter), 0, 0
    for cells in reader:
        first, last = last + 1, reader.line_num
        lines = list(itertools.islice(raw, last - first + 1))
        gaps = gaps or len(cells) - 1
        may_be_rows = len(lines) > 1 and all(own.count(delimiter) >= gaps for own in lines)
        if may_be_rows and delimiter == "\t":
            for number, line in enumerate(lines, first):
                yield line.rstrip("\r\n").split(delimiter), number, number, True
        else:
            yield cells, first, last, not may_be_rows


def _are_headings(cells: list[str]) -> bool:
    is_name = (type(plain(cell)) is str and len(cell) <= _LONGEST_HEADING for cell in cells)
    return all(is_name) and len(set(cells)) == len(cells)


def _lines(file: Any) -> Iterator[Any]:
    for number, line in enumerate(file, 1):
        words = line.split("\t") if "\t" in line else re.split(r"::|[,;\s]+", line.strip())
        if line.strip():
            whole = {WHOLE_LINE: line} if len(words) > 1 else {}
            yield {**whole, **_cells(words)}, number, number, True
