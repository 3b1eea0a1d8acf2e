"""Commands that list fixes and apply them. An applied fix is shown, and saved for the next run."""

from __future__ import annotations

from contextlib import suppress

from lsprotocol import types

from torchsleuth.findings import InputError
from torchsleuth.lsp.arguments import Arguments
from torchsleuth.lsp.client import Client
from torchsleuth.lsp.commands.context import Call
from torchsleuth.lsp.features.edits import edited_files, fingerprint, workspace_edit
from torchsleuth.lsp.features.offers import can_replay
from torchsleuth.lsp.features.payloads import Json, fix_payload
from torchsleuth.lsp.workspace.uris import file_of
from torchsleuth.source.reading import read_file


async def list_fixes(call: Call) -> Json:
    """Lists the fixes: first those of runs, and then those that the source check found."""
    session = call.session
    marks = sorted((mark for mark in session.marks if mark.is_shown), key=lambda m: not m.run)
    return {
        "fixes": [
            {
                **fix_payload(fix, mark, session.workspace),
                "findingId": mark.id,
                "fix": rank,
                "runId": mark.run and mark.run.id,
                "folder": mark.folder.uri,
                "canTry": can_replay(session, mark),
            }
            for mark in marks
            for rank, fix in enumerate(mark.finding.fixes)
        ]
    }


async def apply_fix(call: Call) -> Json:
    mark, fix = call.fix()
    if fix.command:
        raise InputError(f"that fix changes your command, and no file: {fix.title}")
    edit = workspace_edit(call.session, mark.folder, fix.edits)
    if edit is None:
        raise InputError("that fix cannot be applied until its files are open and checked again")
    files = edited_files(call.session, mark, fix)
    params = types.ApplyWorkspaceEditParams(edit, label="torchsleuth fix")
    answer = await call.session.client.request(types.WORKSPACE_APPLY_EDIT, params)
    is_applied = bool(answer and answer.applied)
    if is_applied:
        await _show_and_save(call.session.client, files)
    return {"applied": is_applied}


async def finish_fix(call: Call) -> None:
    """Shows and saves the files after the client has applied a code action's edit."""
    await _show_and_save(call.session.client, call.arguments.required("files", list))


async def _show_and_save(client: Client, sent: list[Json]) -> None:
    """Shows and saves the edited files, asking first if one had other unsaved changes."""
    clean: list[str] = []
    unsaved: dict[str, str] = {}
    for edited in map(Arguments, sent):
        await _show(client, edited)
        uri = edited.required("uri", str)
        if file := file_of(uri):
            with suppress(InputError):
                if fingerprint(read_file(file)) == edited.required("before", str):
                    clean.append(uri)
                    continue
            unsaved[uri] = file.name
    if not client.adds("saveFiles"):
        return
    if unsaved:
        # Half of a fix on disk could be worse than none of it.
        client.in_background(_offer_to_save(client, [*clean, *unsaved], [*unsaved.values()]))
    elif clean:
        await _save(client, clean)


async def _show(client: Client, edited: Arguments) -> None:
    if client.can("window.show_document.support"):
        start, end = (types.Position(edited.required(name, int), 0) for name in ("line", "endLine"))
        params = types.ShowDocumentParams(
            edited.required("textUri", str), take_focus=True, selection=types.Range(start, end)
        )
        await client.request(types.WINDOW_SHOW_DOCUMENT, params)


async def _offer_to_save(client: Client, uris: list[str], names: list[str]) -> None:
    question = (
        f"The fix is not saved yet, because you have other unsaved changes in {', '.join(names)}."
    )
    if await client.ask(question, ["Save with My Changes"]):
        await _save(client, uris)


async def _save(client: Client, uris: list[str]) -> None:
    if not await client.request("torchsleuth/saveFiles", {"uris": uris}):
        client.warn("The fix could not be saved, so the next run will not have it.")
