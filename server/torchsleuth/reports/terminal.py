"""Findings as coloured code frames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise, starmap
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.text import Text

from torchsleuth.engine.report import Report
from torchsleuth.findings import Finding, Fix, Location, Stop
from torchsleuth.findings.phrases import counted, size_text
from torchsleuth.reports import answers, trails, wording
from torchsleuth.reports.json_report import Spell
from torchsleuth.reports.observed import telling_values
from torchsleuth.reports.previews import changes, marked_lines, quoted_lines
from torchsleuth.reports.wording import spelled
from torchsleuth.source.project import Project

if TYPE_CHECKING:
    from torchsleuth.rehearsal.gauges.memory import Memory
    from torchsleuth.rehearsal.result import Rehearsal
    from torchsleuth.replay.result import ReplayResult

BLOCK = "\u2588"

_COLOURS = {"error": "bold red", "warning": "bold yellow", "hint": "bold cyan"}
_TONES = {"good": "bold green", "bad": "bold red", "unsure": "bold yellow"}
_STATUSES = {"passed": "bold green", "failed": "bold red", "not-checked": "bold yellow"}
_KINDS = {
    "weights": "blue",
    "gradients": "magenta",
    "optimizer state": "cyan",
    "activations": "yellow",
}
_GUTTER = "bold blue"
_MOST_QUOTED_LINES = 4
_MOST_CHANGES = 6
_LONGEST_QUOTE = 240
_BAR_WIDTH = 30
_MOST_MEMORY_LINES = 6


def terminal_text(report: Report, project: Project, spell: Spell = str) -> Text:
    blocks = [
        Text("\n").join(_finding(finding, fallout, project, spell, bool(report.rehearsal)))
        for finding, fallout in wording.with_fallout(report.findings)
    ]
    if report.replay:
        blocks.append(Text("\n").join(_verdict(report.replay, report.findings, spell)))
    if report.rehearsal:
        blocks += (Text("\n").join(lines) for lines in _rehearsal(report.rehearsal, spell))
    return Text("\n\n").join(blocks)


def _line(*parts: str | tuple[str, str]) -> Text:
    """Builds a styled line, indenting continuations so that quoted text cannot pose as ours."""
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(
        *((wording.printable(text).replace("\n", "\n    "), style) for text, style in styled)
    )


def _finding(
    finding: Finding, fallout: Sequence[Finding], project: Project, spell: Spell, is_rehearsed: bool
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
        yield from _fix(fix, finding.location, project, spell, is_rehearsed)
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


def _fix(
    fix: Fix, blamed: Location | None, project: Project, spell: Spell, is_rehearsed: bool
) -> Iterator[Text]:
    yield _line(("help", "bold green"), f": {wording.fix_headline(fix)}")
    changed = list(changes(fix, project))
    for change in changed[:_MOST_CHANGES]:
        if len(changed) > 1 or not (blamed and blamed.touches(change.location)):
            yield _line("  ", (spelled(change.location, spell), "cyan"))
        for line in marked_lines(change):
            sign, colour = ("-", "red") if line.is_removed else ("+", "green")
            pieces = (
                (text[:_LONGEST_QUOTE], f"bold underline {colour}" if is_changed else colour)
                for text, is_changed in line.pieces
            )
            yield _line((f"   {sign} ", colour), *pieces)
    if len(changed) > _MOST_CHANGES:
        yield _line(f"  and {counted(len(changed) - _MOST_CHANGES, 'more place')}")
    if fix.assumption:
        yield _line(("  assumption: ", "dim"), fix.assumption)
    if fix.outcome:
        colour = _TONES[wording.tone(fix.outcome)]
        lead = wording.trial_lead(is_rehearsed).lower()
        outcome = wording.trial(fix.outcome, got_further=fix.got_further)
        yield _line((f"  {lead}", "dim"), (outcome, colour))


def _verdict(replay: ReplayResult, findings: Sequence[Finding], spell: Spell) -> Iterator[Text]:
    headline, *details = wording.verdict(replay, findings)
    colour = _TONES[wording.tone(replay.outcome, replay.edit_worked)]
    yield _line((f"replay[{replay.outcome}]", colour), (f": {headline}", "bold"))
    for detail in (*details, wording.replay_particulars(replay), *replay.notes):
        yield _line(f"  {detail}")
    # Around a failure, the evidence above already has the values that matter.
    for place, text in () if replay.failures else telling_values(replay):
        yield _line("  ", (spelled(place, spell), "cyan"), f"  {text}")


def _rehearsal(rehearsal: Rehearsal, spell: Spell) -> Iterator[Iterator[Text]]:
    if memory := answers.memory_of(rehearsal):
        yield _memory(memory, rehearsal.gpu_memory, spell)
    yield _answers(rehearsal, spell)


def _answers(rehearsal: Rehearsal, spell: Spell) -> Iterator[Text]:
    yield _line(("rehearsed", "bold"), f" {answers.particulars(rehearsal)}")
    yield from (_line(f"  {note}") for note in answers.remarks(rehearsal))
    width = max(map(len, answers.QUESTIONS.values()))
    yield Text()
    for answer in rehearsal.answers:
        culprits = answers.culprits(answer, lambda place: spelled(place, spell))
        yield _line(
            (_padded(answers.QUESTIONS[answer.question], width), "bold"),
            (answers.status_text(answer), _STATUSES[answer.status]),
            f": {culprits}" if culprits else "",
        )
        yield _line(f"  {answer.text}")
        yield from (_line((f"  {detail}", "dim")) for detail in answer.details)


def _memory(memory: Memory, card: int | None, spell: Spell) -> Iterator[Text]:
    kinds = [(kind, {kind: size}, "") for kind, size in memory.split.items()]
    lines = [
        (spelled(share.place, spell) if share.place else "elsewhere", share.kinds, share.kinds_text)
        for share in answers.shares(memory, _MOST_MEMORY_LINES)
    ]
    width = max((cell_len(wording.printable(row[0])) for row in (*kinds, *lines)), default=0)

    def drawn(name: str, sizes: dict[str, int], remark: str) -> Text:
        ends = [round(_BAR_WIDTH * end / memory.peak) for end in accumulate(sizes.values())]
        bar = [
            (BLOCK * (end - start), _KINDS.get(kind, "green"))
            for kind, (start, end) in zip(sizes, pairwise([0, *ends]), strict=True)
        ]
        size = f"  {_padded(name, width)}{size_text(sum(sizes.values())):>10}  "
        line = _line(size, *bar, (f" {remark}" if ends[-1] else remark, "dim"))
        line.rstrip()
        return line

    yield _line(("memory", "bold"), f": {answers.peak_text(memory, card)}")
    yield from starmap(drawn, kinds)
    if lines:
        yield _line(("by line", "bold"), ":")
    yield from starmap(drawn, lines)
    for place, text in answers.growths(memory):
        yield _line(f"  {spelled(place, spell) if place else 'it'} {text}")
