"""Code actions: what can be done about a mark."""

from __future__ import annotations

from collections.abc import Iterator

from lsprotocol import types

from torchsleuth.findings import Fix, Location
from torchsleuth.lsp.features.diagnostics import diagnostic, underlined
from torchsleuth.lsp.features.edits import (
    edited_files,
    main_edit,
    project_as_edited,
    workspace_edit,
)
from torchsleuth.lsp.features.offers import can_replay, offer, replay_offers
from torchsleuth.lsp.features.verdicts import fix_label
from torchsleuth.lsp.marks import Mark
from torchsleuth.lsp.session import Session
from torchsleuth.lsp.text import notice, one_line, plain
from torchsleuth.lsp.workspace.folders import Folder

QUICK_FIX = types.CodeActionKind.QuickFix.value
FIX_ALL = "source.fixAll.torchsleuth"
_PATIENCE_SECONDS = 10.0


async def code_actions(session: Session, params: types.CodeActionParams) -> list[types.CodeAction]:
    found = session.workspace.place_at(params.text_document.uri, params.range.start)
    if found is None:
        return []
    folder, start = found
    only = params.context.only
    actions: list[types.CodeAction] = []
    if _is_asked_for(QUICK_FIX, only):
        chosen = Location(start.path, start.line, 0, params.range.end.line + 1, cell=start.cell)
        for mark in session.marks:
            if (
                mark.folder is folder
                and mark.is_shown
                and mark.place
                and mark.place.touches(chosen)
            ):
                actions += _quick_fixes(session, mark)
    # On save, the last keystroke may not have been checked yet.
    if _is_asked_for(FIX_ALL, only) and (
        not only or await session.checker(folder).caught_up(_PATIENCE_SECONDS)
    ):
        actions += _fix_all(session, folder, start)
    return actions


def _is_asked_for(kind: str, only: object) -> bool:
    wanted = (
        [getattr(each, "value", each) for each in only] if isinstance(only, list | tuple) else []
    )
    return not wanted or any(f"{kind}.".startswith(f"{each}.") for each in wanted)


def _quick_fixes(session: Session, mark: Mark) -> Iterator[types.CodeAction]:
    at = underlined(mark, session.workspace)
    about = [diagnostic(mark, at, session.workspace)] if at else None
    fixes = mark.finding.fixes
    ranked = sorted(fixes, key=lambda fix: _standing(fix, mark))
    for fix in ranked:
        if action := _applying(session, mark, fix):
            action.diagnostics = about
            action.is_preferred = fix is ranked[0] and _standing(fix, mark) <= 0
            yield action
    commands = []
    if can_replay(session, mark):
        commands += replay_offers(session, mark)
        for fix in ranked:
            verb = "Try again" if fix.title in mark.tried else "Try in a replay"
            commands.append(offer(f"{verb}: {fix.title}", "tryFix", mark, **_naming(fix, mark)))
    if mark.is_rehearsed and session.workspace.options.trusted:
        commands.append(offer("Rehearse again", "rehearse", mark))
    if mark.run:
        commands.append(offer("Dismiss this failure", "dismiss", mark, findingId=mark.id))
    for command in commands:
        yield types.CodeAction(command.title, QUICK_FIX, about, command=command)
    if (silencer := _suppression(session, mark)) and (
        edit := workspace_edit(session, mark.folder, silencer.edits)
    ):
        yield types.CodeAction(silencer.title, QUICK_FIX, about, edit=edit)


def _standing(fix: Fix, mark: Mark) -> int:
    """Below 0 for a fix that worked, and above for one that failed."""
    tried = mark.tried.get(fix.title)
    return tried.failed - tried.worked if tried else 0


def _naming(fix: Fix, mark: Mark) -> dict[str, object]:
    return {"findingId": mark.id, "fix": mark.finding.fixes.index(fix), "title": plain(fix.title)}


def _applying(session: Session, mark: Mark, fix: Fix) -> types.CodeAction | None:
    edit = workspace_edit(session, mark.folder, fix.edits)
    if edit is None:
        return None
    title = _title(fix, mark)
    files = (mark.folder.root / each.location.path for each in fix.edits)
    if session.client.adds("saveFiles") and not all(map(session.workspace.documents.at, files)):
        # The client may hold unsaved changes to a file that the server has not been sent. A command
        # lets it refuse the edit.
        apply = offer(fix.title, "applyFix", mark, **_naming(fix, mark))
        return types.CodeAction(title, QUICK_FIX, command=apply)
    finish = offer(fix.title, "finishFix", mark, files=edited_files(session, mark, fix))
    return types.CodeAction(title, QUICK_FIX, edit=edit, command=finish)


def _title(fix: Fix, mark: Mark) -> str:
    place = main_edit(fix.edits, mark).location
    elsewhere = "" if mark.place and mark.place.touches(place) else f" ({place})"
    assumption = f" (unsafe, assumes: {fix.assumption})" if fix.assumption else ""
    return notice(one_line(f"{fix_label(mark, fix)}{elsewhere}{assumption}"))


def _suppression(session: Session, mark: Mark) -> Fix | None:
    """Returns the fix that adds an ignore comment. A crash alone cannot be silenced."""
    from torchsleuth.engine.suppression import UNUSED_SUPPRESSION, suppression_fix

    is_sourced = not (mark.cause and mark.finding.incident) or mark.cause.source_backed
    if not is_sourced or mark.finding.rule == UNUSED_SUPPRESSION:
        return None
    return suppression_fix(mark.finding, project_as_edited(session, mark.folder))


def _fix_all(session: Session, folder: Folder, start: Location) -> Iterator[types.CodeAction]:
    """Offers the safe fixes that stay in this file, as saving it must not change another."""
    from torchsleuth.engine.fixing import choose_fixes

    here = [
        mark.finding
        for mark in session.marks
        if mark.is_shown and mark.is_in(folder, start)
        if any(fix.safety == "safe" for fix in mark.finding.fixes)
    ]
    chosen = choose_fixes(here, project_as_edited(session, folder)) if here else []
    local = [f for _, f in chosen if all(edit.location.path == start.path for edit in f.edits)]
    if edit := workspace_edit(session, folder, (edit for fix in local for edit in fix.edits)):
        yield types.CodeAction("Apply torchsleuth's safe fixes", FIX_ALL, edit=edit)
