"""Adds the failing sample to a finding, and blames its row if it is one of a few bad ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from torchsleuth.blame.experiments import Trials, texts_after
from torchsleuth.findings import Edit, Evidence, Finding, Fix, Location, Related, Stop
from torchsleuth.findings.phrases import counted
from torchsleuth.probe.data.checksums import checksum_of
from torchsleuth.source.project import Project

if TYPE_CHECKING:
    from torchsleuth.replay.observations import BadSamples, DataFile, Row

_MOST_LISTED = 5
_ABOUT_VALUES = ("range", "nan")
_AT_EDGE = "the first or last sample has it, as when a window or an index runs past the data"


def _guilty_row(data: BadSamples, project: Project) -> Row | None:
    """The sample's row, if that is itself at fault, and can be opened and edited."""
    row = next(iter(data.rows), None)
    is_at_fault = data.is_in_row or (data.kind not in _ABOUT_VALUES and not data.files)
    if row is None or not (is_at_fault and row.may_edit and not row.is_made):
        return None
    if data.has_foreign_rows and data.candidates > 1 and not data.are_identical:
        return None
    # A file that is too large to be read has no lines here, and gets no edit.
    is_edited = bool(project.lines(row.path)) and not _is_unchanged(row, project)
    return row if project.exists(row.path) and not is_edited else None


def _is_unchanged(row: Row, project: Project) -> bool:
    """The file may have been saved since the scan."""
    return checksum_of(project.lines(row.path)[row.line - 1 : row.last_line]) == row.checksum


def _stray_rows(data: BadSamples) -> list[Row]:
    return [*data.rows, *(() if data.has_foreign_rows else data.other_rows)]


def outweighs_code(data: BadSamples) -> bool:
    """Whether an edit to the code would only make room for a wrong value."""
    return data.is_stray and data.kind in _ABOUT_VALUES and data.is_in_row


def with_samples(
    finding: Finding, data: BadSamples, project: Project, trials: Trials | None
) -> Finding:
    """Moves the finding from the likeliest line of code to a guilty row, unless it is proven."""
    is_stray = data.is_stray and finding.certainty != "proven"
    row = _guilty_row(data, project) if is_stray else None
    removal = tuple(_removal(data, project, trials)) if row else ()
    # A window, a lag or an index that is off by one fails at an end of any data.
    may_be_code = data.is_at_edge and not (data.is_in_row or data.files)
    if may_be_code and not any(fix.outcome == "passed" for fix in removal):
        is_stray, row = False, None
    related = [r for r in _related(data) if row is None or r.location != row.location]
    evidence = [Evidence("replay", line) for line in _evidence(data)]
    if may_be_code and not is_stray and not data.is_widespread:
        evidence.append(Evidence("replay", _AT_EDGE))
    fixes = () if is_stray and outweighs_code(data) else finding.fixes
    finding = replace(
        finding,
        evidence=(*finding.evidence, *evidence),
        related=(*related, *finding.related),
        fixes=fixes,
        advice=(*(_advice(data) if is_stray else ()), *finding.advice),
    )
    if row is None:
        return finding
    place, code = Location(row.path, row.line), finding.location
    reading = [Related(code, "the likeliest line, if the row is right")] if code else []
    return replace(
        finding,
        location=place,
        certainty="likely",
        label=f"this row {_fault(data)}",
        related=(*related, *reading, *(r for r in finding.related if r not in related)),
        fixes=(*removal, *fixes),
        trail=(Stop(place, row.text, data.value), *finding.trail) if finding.trail else (),
    )


def _code(text: str) -> str:
    return "`" + " ".join(text.split()).replace("`", "'") + "`"


def _fault(data: BadSamples) -> str:
    field = f" in {_code(data.field)}" if data.field else ""
    if data.kind == "error":
        return f"raises {data.value or 'the error'} when it is loaded"
    if data.kind == "form":
        return f"gives {data.value or 'another form'}{field}, where the commonest is {data.usual}"
    if data.kind == "length":
        return f"gives length {data.value}{field}"
    return f"gives {data.value or 'an invalid value'}{field}"


def _where(row: Row) -> str:
    return f"{row.path}:{row.line}" if row.line else f"row {row.number} (from 0) of {row.path}"


def _listed(places: Sequence[str], count: int) -> str:
    rest = count - len(places[:_MOST_LISTED])
    return ", ".join(places[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def _evidence(data: BadSamples) -> Iterator[str]:
    subject = "a sample" if data.rows or data.files else f"item {data.item} of the dataset"
    yield f"{subject} {_fault(data)}"
    if data.candidates == 1 and data.rows:
        yield f"it is {_where(data.rows[0])}: {_code(data.rows[0].text)}"
    elif data.rows:
        alike = "identical rows" if data.are_identical else "rows with that value"
        places = _listed([*map(_where, data.rows)], data.candidates)
        yield f"it is one of {data.candidates:,} {alike}: {places}"
        yield f"{_where(data.rows[0])} is {_code(data.rows[0].text)}"
    elif data.trouble:
        yield f"its row is not known, as {data.trouble}"
    if data.files:
        yield f"it is read from {' and '.join(file.path for file in data.files)}"
    yield _tally(data)
    if data.other_rows and not data.is_widespread:
        places = _listed([*map(_where, data.other_rows)], data.other_row_count)
        yield f"{counted(data.other_row_count, 'more row')} like it: {places}"
    elif data.other_files and not data.is_widespread:
        yield f"more like it: {_listed([f.path for f in data.other_files], data.bad - 1)}"


def _tally(data: BadSamples) -> str:
    whole = f"the dataset's {counted(data.scanned, 'sample')}"
    if not data.is_complete:
        total = f", out of {data.total:,}" if data.total else ""
        whole = f"the {counted(data.scanned, 'sample')} that there was time to scan{total}"
    if data.bad == 1:
        return f"it is the only one of {whole} with this fault"
    share = data.bad / max(1, data.scanned)
    percent = f" ({share:.0%})" if share >= 0.01 else ""
    verdict = ": too many to be mistakes, so mend the code" if data.is_widespread else ""
    return f"this fault is in {data.bad:,}{percent} of {whole}{verdict}"


def _related(data: BadSamples) -> Iterator[Related]:
    rows = _stray_rows(data)[: 1 if data.is_widespread else _MOST_LISTED]
    places: list[tuple[DataFile, str]] = [
        (row, f"a bad sample{'' if row.line else f', in row {row.number}'}: {_code(row.text)}")
        for row in rows
    ]
    places += [(file, "a bad sample is read from this file") for file in data.files]
    return (Related(file.location, note) for file, note in places if file.location)


def _advice(data: BadSamples) -> Iterator[str]:
    if data.rows or data.files:
        place = _where(data.rows[0]) if data.rows else " or ".join(f.path for f in data.files)
        has_others = data.bad > 1 or len(_stray_rows(data)) > len(data.rows)
        others = " and those like it" if has_others else ""
        is_paired = any(row.is_paired for row in data.rows[:1])
        what = "correct" if is_paired else "correct or remove"
        yield f"Mend the data: {what} {place}{others}. The other samples are sound."
        if is_paired:
            yield "If rows go with other data by position, removing one shifts all later samples."
        if data.kind == "form":
            yield "If such samples are to be expected, have the dataset bring them to one form."


def _removal(data: BadSamples, project: Project, trials: Trials | None) -> Iterator[Fix]:
    """Offers to remove the stray rows, if that removes every known bad sample and no other."""
    rows = _stray_rows(data)
    if data.has_foreign_rows:
        is_every = len(rows) == data.candidates == data.bad
    else:
        is_every = len(rows) == data.candidates + data.other_row_count >= data.bad
    if not is_every or rows[0].is_paired or not all(r.may_edit and not r.is_made for r in rows):
        return
    edits = tuple(Edit(Location(row.path, row.line, 1, row.last_line + 1, 1), "") for row in rows)
    is_inside = all(
        (project.root / r.path).resolve().is_relative_to(project.root.resolve()) for r in rows
    )
    texts = texts_after(edits, project) if is_inside else None
    if texts is None or not all(_is_unchanged(row, project) for row in rows):
        return
    outcome = None
    if trials is not None and trials.may_judge():
        trials.report(f"Testing the data without {_where(rows[0])}")
        outcome = trials.judge(texts)
    if outcome not in ("reproduced", "hidden"):
        first, last = rows[0].line, rows[0].last_line
        what = f"line {first}" if first == last else f"lines {first} to {last}"
        what = what if len(rows) == 1 else f"the {len(rows)} stray rows"
        files = " and ".join(dict.fromkeys(row.path for row in rows))
        assumption = "the data is wrong and the code is right; correct it instead if you know how"
        yield Fix(f"Mend the data: remove {what} from {files}", edits, assumption, outcome)
