"""Follows a lead: scans the dataset, and traces the samples that fail back to their rows and files.

This runs the dataset's code again, so it waits until the run is over.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import statistics
import time
from collections.abc import Iterable
from typing import Any

from ..inspection.summaries import number
from ..inspection.syntax import Json
from ..project import Project
from ..recording.data_files import DATA_FILES
from ..secrecy import names
from .checks import OutOfRange
from .checksums import checksum_in
from .leads import Lead
from .matching import Index, Match
from .pairing import may_be_paired
from .quoting import quoted
from .samples import Fetched, Witness
from .scanning import MOST_KEPT, Scan, bounded, fetched, reading_of
from .tables import rows_of
from .values import MISSING, Plain

_SECONDS = 5.0
_OTHER_SAMPLES = 12
_MOST_FILES = 4
_LEVELS_AT_EACH_END = 24


def scan_seconds() -> float:
    with contextlib.suppress(KeyError, ValueError):
        return min(max(0.0, float(os.environ["TORCHSLEUTH_SCAN_SECONDS"])), 1e6)
    return _SECONDS


class Survey:
    """Fills in `found` step by step, so that an interruption keeps the results so far.

    Files under `temporary` are deleted when the replay ends.
    """

    def __init__(
        self, lead: Lead, found: Json, witness: Witness, project: Project, temporary: str
    ) -> None:
        self._samples, self._check, self._keys = lead
        self._found, self._witness, self._project = found, witness, project
        self._temporary = temporary
        self._scan = Scan(lead.samples, lead.check)
        self._levels: dict[Plain, int] = {}
        self._own_files: list[str] = []

    def run(self, seconds: float) -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            with bounded(seconds) as deadline:
                self._scan_until(deadline)
            bad = self._scan.keys(are_bad=True)
            culprit = self._scan.culprit_among(self._keys or sorted(bad))
            if culprit is not None:
                self._count(culprit)
                with bounded(2 * seconds) as deadline:
                    self._trace([culprit, *sorted(set(bad) - {culprit})[:MOST_KEPT]], deadline)

    def _scan_until(self, deadline: float) -> None:
        batch = {key: fetched(self._samples, key) for key in self._keys}
        if self._check.prepare(self._samples, list(batch.values())):
            for key, item in batch.items():
                self._scan.add(key, item)
            # If the batch's samples are all fine, the fault arose later, as from padding.
            if not batch or any(reading is not None for reading in self._scan.counts):
                self._scan.go_on(batch, deadline)

    def _count(self, culprit: int) -> None:
        scan, check = self._scan, self._check
        self._levels = dict(check.levels) if isinstance(check, OutOfRange) else {}
        levels, end = sorted(self._levels.items()), _LEVELS_AT_EACH_END
        self._found.update(
            kind=check.kind,
            field=check.field,
            item=self._samples.innermost(culprit)[1],
            bad=scan.bad_count,
            scanned=sum(scan.counts.values()),
            total=self._samples.size,
            is_complete=scan.is_complete,
            usual=str(scan.usual or ""),
            levels=levels[:end] + levels[end:][-end:],
            is_two_tone=isinstance(check, OutOfRange) and check.is_two_tone,
            usual_count=int(statistics.median(self._levels.values())) if levels else 0,
        )

    def _trace(self, keys: list[int], deadline: float) -> None:
        samples, check = self._samples, self._check
        culprit = self._witness.fetch(samples, keys[0])
        reading = reading_of(samples, check, culprit.item)
        if not check.is_bad(reading, self._scan.usual):
            return  # The dataset is random, and this fetch gave another sample.
        self._found["value"] = str(number(reading))
        self._found["is_at_edge"] = self._is_at_edge(keys[0])
        others = self._others(keys[0])
        # The other bad samples are listed only if they are few.
        is_few = self._scan.bad_count <= MOST_KEPT
        fellows = [self._witness.fetch(samples, key) for key in keys[1:] if is_few]
        shared = {file for other in others for file in other.files}
        own = [[file for file in s.files if file not in shared] for s in (culprit, *fellows)]
        if others and not samples.is_stream:
            self._own_files = own[0][-_MOST_FILES:]
            self._found["files"] = [self._place(file) for file in self._own_files]
            self._found["other_files"] = [self._place(files[-1]) for files in own[1:] if files]
        self._find_rows(culprit, fellows, others, check.offending(reading), deadline)

    def _is_at_edge(self, key: int) -> bool:
        """Whether the first or last sample of the innermost dataset has the fault too."""
        if self._samples.is_stream:
            return False
        samples, check = self._samples.innermost(key)[0], self._check
        with contextlib.suppress(Exception):
            ends = (fetched(samples, end) for end in (0, (samples.size or 1) - 1))
            return any(check.is_bad(reading_of(samples, check, e), self._scan.usual) for e in ends)
        return False

    def _others(self, key: int) -> list[Fetched]:
        """Fetches other samples of the same dataset, for comparison."""
        if self._samples.is_stream:
            samples, keys = self._samples, sorted(self._scan.keys(are_bad=False))
        else:
            samples, key = self._samples.innermost(key)
            size = samples.size or 0
            keys = [k for k in range(0, size, max(1, size // _OTHER_SAMPLES)) if k != key]
        return [self._witness.fetch(samples, own) for own in keys[:_OTHER_SAMPLES]]

    def _find_rows(
        self,
        culprit: Fetched,
        fellows: list[Fetched],
        others: list[Fetched],
        offending: Plain | None,
        deadline: float,
    ) -> None:
        wanted = {value for s in (culprit, *fellows, *others) for value in s.clues.values()}
        index = Index({*wanted, MISSING if offending is None else offending})
        if not self._read_tables(index, deadline):
            return
        clues = [other.clues for other in others]
        match = index.locate(culprit.clues, clues, offending)
        if offending is not None and (match is None or match.column is None):
            match = self._by_value(index, offending) or match
        # In a stream, the clues may belong to another row that waits in a shuffle buffer.
        if match is None or (match.column is None and self._samples.is_stream):
            return
        column, alike = match.column, set()
        if column is not None and offending is not None:
            path = index.path_of(min(match.rows))
            alike = {
                row for row in index.rows_with(offending, column) if index.path_of(row) == path
            }
        for fellow in fellows:
            reading = reading_of(self._samples, self._check, fellow.item)
            other = index.locate(fellow.clues, clues, self._check.offending(reading))
            is_sure = other and len(other.rows) == 1 and bool(other.column) == bool(column)
            alike |= other.rows if other and is_sure else set()
        own, rest = sorted(match.rows)[:MOST_KEPT], sorted(alike - match.rows)
        rows = self._described(index, [*own, *rest[:MOST_KEPT]], column)
        is_identical = len(own) == len(match.rows) and len({rows[r]["digest"] for r in own}) == 1
        if is_identical or column is not None:
            self._found.update(
                rows=sorted((rows[row] for row in own), key=lambda row: row["is_made"]),
                candidates=len(match.rows),
                are_identical=is_identical,
                is_in_row=column is not None,
                other_rows=[rows[row] for row in rest[:MOST_KEPT]],
                other_row_count=len(rest),
            )

    def _by_value(self, index: Index, offending: Plain) -> Match | None:
        if offending != MISSING:
            return index.locate_label(offending, self._levels)
        return index.locate_gap(self._scan.bad_count) if self._scan.is_complete else None

    def _read_tables(self, index: Index, deadline: float) -> bool:
        """Indexes all tables. False if time ran out, since an unread row might match as well."""
        for path in list(DATA_FILES.tables):
            place = self._place(path)
            if names.holds_secrets(place["path"]) and os.path.getsize(path) < 2**16:
                continue
            try:
                for row in rows_of(path):
                    index.add(row)
                    if time.monotonic() > deadline:
                        self._found["trouble"] = f"{place['path']} is too long to search in time"
                        return False
            except Exception as error:
                why = getattr(error, "strerror", None) or str(error).partition("\n")[0][:80]
                self._found.setdefault("trouble", f"{place['path']} could not be read: {why}")
        return index.size > 0

    def _described(self, index: Index, rows: Iterable[int], column: str | None) -> dict[int, Json]:
        described: dict[int, Json] = {}
        for path, group in itertools.groupby(sorted(rows), index.path_of):
            start = index.starts[path]
            wanted = {row - start for row in group}
            for row in itertools.islice(rows_of(path), max(wanted) + 1):
                if row.number in wanted:
                    text, has_secret = quoted(row, column)
                    may_edit = row.owns_lines and not has_secret
                    described[start + row.number] = {
                        **self._place(path),
                        **{key: getattr(row, key) for key in ("number", "line", "last_line")},
                        "text": text,
                        "may_edit": may_edit,
                        "checksum": checksum_in(path, row.line, row.last_line) if may_edit else 0,
                        "is_paired": may_be_paired(row, column, index, self._own_files),
                        "digest": hash(repr(row.cells)),
                    }
        return described

    def _place(self, path: str) -> dict[str, Any]:
        """`is_made` means that the run itself made the file, so the user cannot open or edit it."""
        is_temporary = os.path.realpath(path).startswith(self._temporary)
        shown = self._project.locate(path) or (os.path.basename(path) if is_temporary else path)
        return {"path": shown, "is_made": is_temporary or path in DATA_FILES.written}
