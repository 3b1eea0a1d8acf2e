"""Hovers: the fault at a place, and what is known of the tensor there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from urllib.parse import quote

from lsprotocol import types

from torchsleuth.findings import Fix, Location, Related, Stop
from torchsleuth.lsp.features.diagnostics import related_places
from torchsleuth.lsp.features.observed import observed_lines
from torchsleuth.lsp.marks import Mark
from torchsleuth.lsp.session import Session
from torchsleuth.lsp.text import code_block, markdown
from torchsleuth.lsp.worker.jobs import Sighting
from torchsleuth.lsp.workspace.folders import Folder, Workspace
from torchsleuth.lsp.workspace.positions import line_of
from torchsleuth.reports import trails, wording

_PATIENCE_SECONDS = 5.0
_PATIENCE_WITH_A_FAULT_SECONDS = 0.5


async def hover(session: Session, params: types.HoverParams) -> types.Hover | None:
    workspace = session.workspace
    if not (found := workspace.place_at(params.text_document.uri, params.position)):
        return None
    folder, at = found
    sections = list(_faults(session, folder, at))
    patience = _PATIENCE_WITH_A_FAULT_SECONDS if sections else _PATIENCE_SECONDS
    sightings = await session.checker(folder).tensors(at.path, patience)
    around = [sighting for sighting in sightings if _covers(sighting.location, at)]
    sighting = min(around, key=lambda each: len(each.name), default=None)
    if sighting:
        sections.append(_tensor(sighting, folder, workspace))
    sections += _observed(session, folder, at)
    texts = ("\n\n".join(filter(None, blocks)) for blocks in sections)
    text = "\n\n---\n\n".join(filter(None, texts))
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text)) if text else None


def _faults(session: Session, folder: Folder, at: Location) -> Iterator[list[str]]:
    for mark in session.marks:
        if mark.folder is not folder or not mark.is_shown or not mark.place:
            continue
        raised_at = mark.finding.raised_at
        if _covers(mark.place, at):
            yield _fault(mark, session.workspace, is_brief=session.client.adds("diagnosticHover"))
        elif mark.run and raised_at and _covers(raised_at, at):
            link = _link(mark.place, folder, session.workspace)
            yield [f"The run failed here. See {link}: {markdown(mark.finding.message)}"]


def _fault(mark: Mark, workspace: Workspace, *, is_brief: bool) -> list[str]:
    """Describes a fault. `is_brief` omits what the editor's own diagnostic hover shows."""
    finding = mark.finding
    remarks = "; ".join(filter(None, [finding.label, wording.doubt(finding)]))
    replay = mark.run.replay if mark.run and not mark.is_rehearsed else None
    related = () if is_brief else _linked(related_places(mark), mark.folder, workspace)
    fallout = () if is_brief else (f"{f.rule}: {wording.headline(f)}" for f in mark.fallout)
    return [
        "" if is_brief else f"**{markdown(finding.rule)}**: {markdown(wording.headline(finding))}",
        remarks and f"Here: {markdown(remarks)}",
        _list("Trail", _trail(mark, workspace)),
        _list("Evidence", (f"{e.witness}: {markdown(e.message)}" for e in finding.evidence)),
        _list("Related", related),
        _list("Fallout", map(markdown, fallout)),
        _list("Fixes", _fixes(mark)),
        _list("Next steps", map(markdown, finding.advice)),
        f"**Replay** ({markdown(wording.replay_particulars(replay))}): {replay.outcome}"
        if replay
        else "",
    ]


def _trail(mark: Mark, workspace: Workspace) -> Iterator[str]:
    for row in trails.abridged(mark.finding.trail):
        if isinstance(row, Stop):
            yield f"{_link(row.location, mark.folder, workspace)} {markdown(trails.in_prose(row))}"
        else:
            yield f"({row})"


def _fixes(mark: Mark) -> Iterator[str]:
    for fix in mark.finding.fixes:
        notes = [
            wording.fix_headline(fix),
            fix.assumption and f"Assumption: {fix.assumption}",
            _trial(fix, mark),
        ]
        yield markdown(". ".join(note.rstrip(".") for note in notes if note))


def _tensor(sighting: Sighting, folder: Folder, workspace: Workspace) -> list[str]:
    return [
        code_block(f"{sighting.name}: {sighting.description}"),
        _list("Inferred from the source", _linked(sighting.origins, folder, workspace)),
    ]


def _observed(session: Session, folder: Folder, at: Location) -> Iterator[list[str]]:
    content = session.workspace.content(folder, at.path)
    text = line_of(content, at.line) if isinstance(content, str) else ""
    for line in observed_lines(session):
        if line.run.folder is folder and line.place.touches(at):
            values = [value for value in line.values if _is_under(value.label, text, at.column)]
            if value := min(values, key=lambda value: len(value.label), default=None):
                title = f"**{line.title.capitalize()}**, in a {line.run.noun}"
                yield [title, code_block(f"{value.label}: {value.text}")]


def _is_under(label: str, line: str, column: int) -> bool:
    """Whether the label is written at that column, and not as part of a longer name."""
    for start in range(max(column - 1 - len(label), 0), column):
        neighbours = line[start - 1 : start] + line[start + len(label) :][:1]
        if line.startswith(label, start) and not any(c.isalnum() or c == "_" for c in neighbours):
            return bool(label)
    return False


def _covers(place: Location, at: Location) -> bool:
    if not place.touches(at) or not place.column:
        return place.touches(at)
    return (place.line, place.column) <= (at.line, at.column) <= (place.end_line, place.end_column)


def _list(title: str, items: Iterable[str]) -> str:
    bullets = "\n".join(f"- {item}" for item in items)
    return bullets and f"**{title}**\n\n{bullets}"


def _linked(places: Iterable[Related], folder: Folder, workspace: Workspace) -> Iterator[str]:
    for related in places:
        yield f"{_link(related.location, folder, workspace)}: {markdown(related.message)}"


def _link(place: Location, folder: Folder, workspace: Workspace) -> str:
    label = markdown(str(place).replace("`", "'"))
    location = workspace.locate(folder, place)
    if location is None:
        return label
    target = quote(location.uri, safe="%/:#=")
    # A cell's URI already has its fragment.
    line = "" if "#" in target else f"#L{location.range.start.line + 1}"
    return f"[{label}]({target}{line})"


def _trial(fix: Fix, mark: Mark) -> str:
    tried = mark.tried.get(fix.title)
    if tried is None or tried.is_stale:
        return ""
    latest = replace(fix, outcome=tried.outcome, got_further=tried.got_further)
    return wording.fix_trial(latest, mark.is_rehearsed, tried.worked)
