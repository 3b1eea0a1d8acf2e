"""Code lenses: the next steps above a run's cause, and a rehearsal above a training script."""

from __future__ import annotations

from collections.abc import Iterator

from lsprotocol import types

from torchsleuth.lsp.features.diagnostics import underlined
from torchsleuth.lsp.features.offers import can_replay, devices_for, offer, replay_offers
from torchsleuth.lsp.features.scripts import training_start
from torchsleuth.lsp.marks import Mark
from torchsleuth.lsp.session import Session


def code_lenses(session: Session, params: types.CodeLensParams) -> list[types.CodeLens]:
    found = session.workspace.place_at(params.text_document.uri, types.Position(0, 0))
    if found is None or not session.workspace.options.code_lens:
        return []
    folder, start = found
    by_line: dict[int, list[types.CodeLens]] = {}
    for mark in sorted(session.marks, key=lambda mark: not mark.is_shown):
        if mark.is_in(folder, start) and mark.run and (at := underlined(mark, session.workspace)):
            lenses = [types.CodeLens(at.range, command) for command in _offers(session, mark)]
            by_line.setdefault(at.range.start.line, lenses)
    text = session.workspace.content(folder, start.path)
    can_run = session.workspace.options.trusted and params.text_document.uri.endswith(".py")
    line = training_start(start.path, text) if can_run and isinstance(text, str) else None
    if line is not None:
        top = types.Range(types.Position(line, 0), types.Position(line, 0))
        script = {"uri": params.text_document.uri}
        command = types.Command("Rehearse", command="torchsleuth.rehearse", arguments=[script])
        by_line.setdefault(line, [types.CodeLens(top, command)])
    return [lens for lenses in by_line.values() for lens in lenses]


def _offers(session: Session, mark: Mark) -> Iterator[types.Command]:
    assert mark.run is not None
    if mark.run.is_replaying:
        yield offer(f"{mark.run.doing}… (cancel)", "cancel", mark)
        return
    if mark.is_rehearsed and session.workspace.options.trusted:
        title = "Edited since: rehearse to verify" if mark.is_edited else "Rehearse Again"
        yield offer(title, "rehearse", mark)
    elif can_replay(session, mark) and mark.is_edited:
        device = mark.run.replay.device if mark.run.replay else devices_for(session, mark)[0]
        yield offer("Edited since the failure: replay to verify", "replay", mark, device=device)
    elif can_replay(session, mark):
        yield from replay_offers(session, mark)
        if session.client.adds("debug") and mark.run.kind != "notebook":
            yield offer("Debug Failing Step", "debugFailingStep", mark)
    elif mark.is_edited:
        return
    yield offer("Show Report", "showReport", mark)
    yield offer("Dismiss", "dismiss", mark, findingId=mark.id)
