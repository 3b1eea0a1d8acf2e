"""Inlay hints: inferred shapes after names, and observed values and memory at the ends of lines."""

from __future__ import annotations

from lsprotocol import types

from torchsleuth.findings import Location
from torchsleuth.lsp.features.held import held_lines
from torchsleuth.lsp.features.observed import observed_lines
from torchsleuth.lsp.session import Session
from torchsleuth.lsp.text import one_line

_PATIENCE_SECONDS = 10.0
_LULL_SECONDS = 2.0  # Working out shapes would hold up the next keystroke's check.


async def inlay_hints(session: Session, params: types.InlayHintParams) -> list[types.InlayHint]:
    workspace = session.workspace
    if not (found := workspace.place_at(params.text_document.uri, params.range.start)):
        return []
    folder, start = found
    last_line = params.range.end.line + 1
    visible = Location(start.path, start.line, end_line=last_line, cell=start.cell)
    hints = []
    if workspace.options.inferred_hints:
        checker = session.checker(folder)
        await checker.settle(_LULL_SECONDS)
        for sighting in await checker.tensors(start.path, _PATIENCE_SECONDS):
            is_wanted = sighting.hint and sighting.location.touches(visible)
            if is_wanted and (at := workspace.locate(folder, sighting.location)):
                label, tooltip = one_line(f": {sighting.hint}"), one_line(sighting.description)
                kind = types.InlayHintKind.Type
                hints.append(types.InlayHint(at.range.end, label, kind, tooltip=tooltip))
    for line in observed_lines(session) if workspace.options.observed_hints else ():
        is_wanted = line.run.folder is folder and line.place.touches(visible)
        whole_line = Location(line.place.path, line.place.last_line)
        if is_wanted and (at := workspace.locate(folder, whole_line)):
            label = f"{line.title}: {line.text}"
            hints.append(types.InlayHint(at.range.end, label, padding_left=True))
    for held in held_lines(session) if workspace.options.memory_hints else ():
        is_wanted = held.folder is folder and held.place.touches(visible)
        if is_wanted and (at := workspace.locate(folder, held.place)):
            end = at.range.end
            hints.append(types.InlayHint(end, held.label, tooltip=held.tooltip, padding_left=True))
    return hints
