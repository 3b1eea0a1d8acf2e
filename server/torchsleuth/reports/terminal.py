"""Findings as coloured code frames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from textwrap import dedent
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.text import Text

from torchsleuth.engine.report import Report
from torchsleuth.findings import Finding, Fix, Location, Stop
from torchsleuth.findings.phrases import counted
from torchsleuth.reports import trails, wording
from torchsleuth.reports.json_report import Spell
from torchsleuth.reports.previews import changes, quoted_lines
from torchsleuth.reports.wording import spelled
from torchsleuth.source.project import Project

if TYPE_CHECKING:
    from torchsleuth.replay.result import ReplayResult

_COLOURS = {"error": "bold red", "warning": "bold yellow", "hint": "bold cyan"}
_VERDICTS = {"passed": "bold green", "completed": "bold green", "reproduced": "bold red"}
_GUTTER = "bold blue"
_MOST_QUOTED_LINES = 4
_MOST_CHANGES = 6
_LONGEST_QUOTE = 240


def terminal_text(report: Report, project: Project, spell: Spell = str) -> Text:
    blocks = [
        Text("\n").join(_finding(finding, fallout, project, spell))
        for finding, fallout in wording.with_fallout(report.findings)
    ]
    if report.replay:
        blocks.append(Text("\n").join(_verdict(report.replay, spell)))
    if report.rehearsal:
        lines = (
            f"{a.question}: {line}"
            for a in report.rehearsal.answers
            for line in (a.text, *a.details)
        )
        blocks.append(Text("\n").join(map(_line, lines)))
    return Text("\n\n").join(blocks)


def _line(*parts: str | tuple[str, str]) -> Text:
    """Further lines of a part are indented, so that foreign text cannot pose as our own."""
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(
        *((wording.printable(text).replace("\n", "\n    "), style) for text, style in styled)
    )


def _finding(
    finding: Finding, fallout: Sequence[Finding], project: Project, spell: Spell
) -> Iterator[Text]:
    colour = _COLOURS[finding.severity]
    title = f"{finding.severity}[{finding.rule}]"
    yield _line((title, colour), (f": {wording.headline(finding)}", "bold"))
    if place := finding.location:
        yield _line(("  --> ", _GUTTER), spelled(place, spell))
        yield from _code_frame(place, finding.label, colour, project)
    if doubt := wording.doubt(finding):
        yield _line(("note", "bold"), f": {doubt}")
    yield from _trail(finding.trail, spell)
    for witness, items in groupby(finding.evidence, key=lambda evidence: evidence.witness):
        yield _line(("evidence", "bold"), f" from the {witness}:")
        yield from (_line(f"  {evidence.message}") for evidence in items)
    if finding.related:
        yield _line(("related", "bold"), ":")
    for related in finding.related:
        yield _line("  ", (spelled(related.location, spell), "cyan"), f"  {related.message}")
    if fallout:
        yield _line(("fallout", "bold"), ":")
    for later in fallout:
        where = f"{spelled(later.location, spell)}  " if later.location else ""
        yield _line("  ", (where, "cyan"), (f"[{later.rule}] {wording.headline(later)}", "dim"))
    for fix in finding.fixes:
        yield from _fix(fix, finding.location, project, spell)
    for step in finding.advice:
        yield _line(("next", "bold green"), f": {step}")


def _code_frame(place: Location, label: str, colour: str, project: Project) -> Iterator[Text]:
    lines = quoted_lines(place, project)[:_MOST_QUOTED_LINES]
    if not lines:
        return
    width = max(2, len(str(place.line + len(lines) - 1)))
    margin = (" " * width + " |", _GUTTER)
    indent = min((len(line) - len(line.lstrip()) for line in lines if line.strip()), default=0)
    yield _line(margin)
    for number, line in enumerate(lines, place.line):
        start = place.column - 1 if number == place.line else len(line) - len(line.lstrip())
        end = place.end_column - 1 if number == place.last_line else len(line)
        left = max(min(indent, max(start, 0)), start - _LONGEST_QUOTE // 2)
        shown = line[left : left + _LONGEST_QUOTE].replace("\t", " ")
        yield _line((f"{number:>{width}} | ", _GUTTER), shown)
        if place.column:
            before, marked = shown[: start - left], shown[start - left : end - left]
            is_last = number == place.line + len(lines) - 1
            carets = "^" * max(1, cell_len(marked)) + (f" {label}" if is_last and label else "")
            yield _line(margin, " " * (1 + cell_len(before)), (carets, colour))
    yield _line(margin)


def _trail(trail: Sequence[Stop], spell: Spell) -> Iterator[Text]:
    rows = [
        (spelled(row.location, spell), row.expression, row.value)
        if isinstance(row, Stop)
        else ("...", row, "")
        for row in trails.abridged(trail)
    ]
    if not rows:
        return
    yield _line(("trail", "bold"), " from the cause to the failure:")
    left, middle = (max(cell_len(wording.printable(row[i])) for row in rows) for i in (0, 1))
    for place, expression, value in rows:
        line = _line(
            "  ",
            (_padded(place, left), "cyan"),
            (_padded(expression, middle), "dim" if place == "..." else ""),
            (value, "bold"),
        )
        line.rstrip()
        yield line


def _padded(text: str, width: int) -> str:
    return text + " " * (width + 2 - cell_len(wording.printable(text)))


def _fix(fix: Fix, blamed: Location | None, project: Project, spell: Spell) -> Iterator[Text]:
    yield _line(("help", "bold green"), f": {wording.fix_headline(fix)}")
    changed = list(changes(fix, project))
    for change in changed[:_MOST_CHANGES]:
        if len(changed) > 1 or not (blamed and blamed.touches(change.location)):
            yield _line("  ", (spelled(change.location, spell), "cyan"))
        lines = dedent("\n".join([*change.removed, *change.added])).split("\n")
        for index, line in enumerate(lines):
            sign, colour = ("-", "red") if index < len(change.removed) else ("+", "green")
            yield _line((f"   {sign} {line[:_LONGEST_QUOTE]}", colour))
    if len(changed) > _MOST_CHANGES:
        yield _line(f"  and {counted(len(changed) - _MOST_CHANGES, 'more place')}")
    if fix.assumption:
        yield _line(("  assumption: ", "dim"), fix.assumption)
    if fix.outcome:
        colour = _VERDICTS.get(fix.outcome, "bold yellow")
        yield _line(("  replayed with this edit: ", "dim"), (wording.trial(fix.outcome), colour))


def _verdict(replay: ReplayResult, spell: Spell) -> Iterator[Text]:
    colour = _VERDICTS.get(replay.outcome, "bold yellow")
    yield _line((f"replay[{replay.outcome}]", colour), (f": {replay.summary}", "bold"))
    yield _line(f"  {wording.replay_particulars(replay)}")
    yield from (_line(f"  {note}") for note in replay.notes)
    # Around a failure, the evidence above already has the values that matter.
    for place, text in () if replay.failures else wording.observed_values(replay):
        yield _line("  ", (spelled(place, spell), "cyan"), f"  {text}")
