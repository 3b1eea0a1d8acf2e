"""Chooses the run that a command replays."""

from __future__ import annotations

import asyncio
from urllib.parse import unquote

from torchsleuth.findings import InputError, Location
from torchsleuth.lsp.commands.context import Call
from torchsleuth.lsp.commands.recordings import recordings_in
from torchsleuth.lsp.marks import Mark
from torchsleuth.lsp.runs.command_lines import essence
from torchsleuth.lsp.runs.run import Run
from torchsleuth.lsp.workspace.folders import Folder


class NoCommandError(Exception):
    """Nothing says what to run, and a log's text is never taken for a command."""


async def run_to_replay(call: Call) -> Run:
    return await _choose(call, call.named_folder(), None)


async def run_to_try(call: Call, mark: Mark) -> Run:
    return await _choose(call, mark.folder, mark.run)


async def run_to_cursor(call: Call, folder: Folder, place: Location, uri: str) -> Run:
    latest = call.session.runs.last_command(folder)
    if place.cell:
        latest = _ended_run(call, "notebook", place.path, folder)
        call.follower.place_in_notebook(latest, unquote(uri))
    return await _choose(call, folder, latest)


async def _choose(call: Call, folder: Folder | None, preferred: Run | None) -> Run:
    call.require_trust()
    runs, typed = call.session.runs, call.arguments.optional("commandLine", str)
    if recording := call.arguments.optional("recording", str):
        return await _recorded_run(call, folder, recording)
    run = call.named_run() or preferred or runs.latest_failure(folder)
    if run and run.kind == "rehearsal":
        # In a replay, what it found might take hours to come up, or never raise.
        raise InputError("what a rehearsal found is tested by rehearsing again")
    if typed and run and run.can_replay and call.named_run() is None:
        run = None
    if run and run.kind == "notebook":
        if not run.can_replay:
            raise InputError("only a notebook that has a file can be replayed; save it first")
        return run
    if typed:
        run = run or _ended_run(call, "terminal", typed, folder or call.folder())
        run.command_line, run.argv, run.recording = typed, None, None
        run.identity = run.identity or (run.folder.root, *essence(typed))
        call.session.runs.remember_command(run)
    elif run is None:
        run = runs.last_command(folder or call.folder()) or await _recorded_run(call, folder, None)
    elif not run.can_replay:
        run.recording = await _recording_of(run)
    return run


async def _recorded_run(call: Call, folder: Folder | None, name: str | None) -> Run:
    """The recording of that name, or with none, the last one that failed."""
    for each in [folder] if folder else list(call.session.workspace):
        for recording in await asyncio.to_thread(recordings_in, each):
            if recording.id == name or (name is None and recording.failed):
                known = (run for run in call.session.runs if run.recording == recording.id)
                title = " ".join(recording.command)
                run = next(known, None) or _ended_run(call, "recording", title, each)
                run.recording = recording.id
                return run
    raise InputError(f"there is no recording named {name}") if name else NoCommandError


async def _recording_of(run: Run) -> str:
    """A run in a nested shell or a log file may have been recorded, and then needs no command."""
    headlines = {incident.headline for incident in run.incidents}
    for recording in await asyncio.to_thread(recordings_in, run.folder):
        if recording.failed and recording.headline in headlines:
            return recording.id
    raise NoCommandError


def _ended_run(call: Call, kind: str, title: str, folder: Folder) -> Run:
    run = call.follower.new_run(kind, title, folder)
    run.is_running = False
    return run
