"""Marks as diagnostics."""

from __future__ import annotations

from collections.abc import Iterator

from lsprotocol import types

from torchsleuth.findings import Related
from torchsleuth.lsp.marks import Mark
from torchsleuth.lsp.text import one_line
from torchsleuth.lsp.workspace.folders import Workspace
from torchsleuth.reports.wording import headline

_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "hint": types.DiagnosticSeverity.Hint,
}


def underlined(mark: Mark, workspace: Workspace) -> types.Location | None:
    """Returns where to underline a mark, or None, as for a notebook that is not open."""
    place = mark.place
    if place is None or (place.cell and not workspace.documents.at(mark.folder.root / place.path)):
        return None
    return workspace.locate(mark.folder, place)


def diagnostic(mark: Mark, at: types.Location, workspace: Workspace) -> types.Diagnostic:
    finding = mark.finding
    related = [
        types.DiagnosticRelatedInformation(location, one_line(each.message))
        for each in related_places(mark)
        if (location := workspace.locate(mark.folder, each.location))
    ]
    for fallout in mark.fallout:
        location = workspace.locate(mark.folder, fallout.raised_at or fallout.location) or at
        message = one_line(f"fallout: {headline(fallout)}")
        related.append(types.DiagnosticRelatedInformation(location, message))
    is_unused = finding.rule == "unused-suppression"
    return types.Diagnostic(
        range=at.range,
        message=one_line(headline(finding)),
        severity=_SEVERITIES[finding.severity],
        code=finding.rule,
        source="torchsleuth",
        tags=[types.DiagnosticTag.Unnecessary] if is_unused else None,
        related_information=related or None,
        data={"findingId": mark.id, "runId": mark.run.id if mark.run else None},
    )


def related_places(mark: Mark) -> Iterator[Related]:
    """Yields the finding's related places, plus the raising line if it is not among them."""
    finding = mark.finding
    yield from finding.related
    named = [mark.place, *(related.location for related in finding.related)]
    raised_at = finding.raised_at
    if raised_at and not any(place and place.touches(raised_at) for place in named):
        yield Related(raised_at, f"the error {'was' if mark.run else 'would be'} raised here")
