"""Chooses the run that a command replays, and the command that replays it.

Nothing runs unless the user chose it, or it is the one command known to reach the file.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import unquote

from torchsleuth.findings import InputError, Location
from torchsleuth.lsp.commands.context import Call
from torchsleuth.lsp.commands.known_commands import (
    KnownCommand,
    failing_place,
    has_failed,
    is_usable,
    known_commands,
    never_started,
    reaching,
    run_of_command,
    run_of_recording,
    run_started_by,
)
from torchsleuth.lsp.commands.recordings import recordings_in
from torchsleuth.lsp.features.scripts import training_start
from torchsleuth.lsp.marks import Mark
from torchsleuth.lsp.runs.run import Run
from torchsleuth.lsp.runs.secrets import runnable
from torchsleuth.lsp.text import notice
from torchsleuth.lsp.workspace.folders import Folder
from torchsleuth.lsp.workspace.positions import lines_of

if TYPE_CHECKING:
    from torchsleuth.lsp.runs.launching import Plan
    from torchsleuth.replay.recordings import Recording
    from torchsleuth.replay.result import ReplayResult

_MOST_BUTTONS = 4
_FAILURE_MET = ("reproduced", "passed", "next-failure", "hidden")


class NoCommandError(Exception):
    """The user has to say what to run. `likely` are the known commands that reach the file."""

    def __init__(self, likely: Sequence[str] = ()) -> None:
        super().__init__()
        self.likely = list(likely)


@dataclass(frozen=True)
class Choice:
    """The run to replay, and a `stand_in` that holds a newly given command for it.

    The run adopts that command if it reaches the failure.
    """

    run: Run
    stand_in: Run | None = None


async def run_to_replay(call: Call) -> Choice:
    call.require_trust()
    folder = call.named_folder()
    if name := call.arguments.optional("recording", str):
        if recorded := await _recorded_run(call, folder, name):
            return Choice(recorded)
        raise InputError(f"there is no recording named {name}")
    if run := call.named_run():
        return await _for_run(call, run)
    if mark := call.session.mark(call.arguments.optional("findingId", str) or ""):
        return await run_to_try(call, mark)
    run, typed = call.session.runs.latest_failure(folder), _typed(call)
    if run and not (typed and run.can_replay):
        return await _for_run(call, run)
    if not typed and (recorded := await _recorded_run(call, folder, None)):
        return Choice(recorded)
    return await _for_file(call, call.folder(), None)


async def run_to_try(call: Call, mark: Mark) -> Choice:
    call.require_trust()
    if run := call.named_run() or mark.run:
        return await _for_run(call, run)
    place = failing_place(mark.finding)
    return await _for_file(call, mark.folder, place.path if place else None)


async def run_to_cursor(call: Call, folder: Folder, place: Location, uri: str) -> Choice:
    call.require_trust()
    if run := call.named_run():
        choice = await _for_run(call, run)
        return Choice(choice.stand_in or run)
    if place.cell:
        run = call.follower.new_run("notebook", place.path, folder)
        run.is_running = False
        call.follower.place_in_notebook(run, unquote(uri))
        return await _for_run(call, run)
    line = "".join(lines_of(_text(call, folder, place.path))[place.line - 1 : place.line])
    if line.strip()[:1] in ("", "#"):
        raise InputError(f"{place} has no code to run; put the cursor on a statement")
    return await _for_file(call, folder, place.path)


async def owner_of(call: Call, plan: Plan, result: ReplayResult) -> Run:
    """The run that a replay's result belongs to. Raises if its command was a wrong one.

    A run takes a stand-in's command only if that reached its failure. Any other crash is listed
    under the stand-in.
    """
    run, stand_in, runs = plan.run, plan.stand_in, call.session.runs
    incidents = [failure.incident for failure in result.failures]
    was_rejected = never_started(incidents, result.steps_executed)
    has_crashed = any(incident.frames for incident in incidents) and not was_rejected
    is_met = stand_in is not None and await asyncio.to_thread(_met_failure_of, run, result)
    if stand_in and is_met:
        run.take_command(stand_in)
    elif stand_in and has_crashed and not plan.replacements:
        run = stand_in
        runs.replace_earlier(run)
    elif was_rejected and (stand_in or not (run.causes or run.recording)):
        raise InputError(f"`{plan.source.shown_command}` did not start: {_last_words(result)}")
    elif stand_in:
        raise InputError(f"`{stand_in.title}` did not reach this failure, so it was not kept")
    if run.command_line and run.kind != "notebook":
        runs.remember_command(run)
    return run


def _last_words(result: ReplayResult) -> str:
    return result.output.strip().rpartition("\n")[2] or result.failures[0].incident.message


def _met_failure_of(run: Run, result: ReplayResult) -> bool:
    """Whether the replay met this run's failure, and not some other failure of its command."""
    from torchsleuth.replay.judging.sameness import may_lie_behind, reads_alike
    from torchsleuth.replay.recordings import Store

    earlier = run.earlier
    if earlier and result.recording:
        with suppress(InputError):
            failures = Store(run.folder.root).get(result.recording).run.failures
            tests = (reads_alike, may_lie_behind)
            return any(test(earlier, each.incident) for test in tests for each in failures)
    return result.outcome in _FAILURE_MET and bool(result.failures or result.recording)


def _typed(call: Call) -> str:
    return (call.arguments.optional("commandLine", str) or "").strip()


def _text(call: Call, folder: Folder, path: str) -> str:
    content = call.session.workspace.content(folder, path)
    return content if isinstance(content, str) else ""


async def _for_run(call: Call, run: Run) -> Choice:
    if run.kind == "rehearsal":
        # In a replay, what it found might take hours to come up, or never raise.
        raise InputError("what a rehearsal found is tested by rehearsing again")
    if run.kind == "notebook":
        if not run.can_replay:
            raise InputError("only a notebook that has a file can be replayed; save it first")
        return Choice(run)
    typed = _typed(call)
    if not (typed or run.can_replay):
        run.recording = await _recording_of(run)
    if run.can_replay and (not typed or run.is_started_by(typed)):
        return Choice(run)
    known = await known_commands(call, run.folder)
    place = failing_place(run.causes[0].finding) if run.causes else None
    likely = await reaching(known, run.folder, place.path) if place else []
    typed = typed or await _asked(call, known, likely)
    source = run_started_by(typed, [*likely, *known])
    stand_in = run_of_command(call, run.folder, typed if source else runnable(typed))
    if source:
        stand_in.take_command(source)
    elif run.command_line:
        stand_in.take_command(run.with_command(typed))
    return Choice(run, stand_in)


async def _for_file(call: Call, folder: Folder, path: str | None) -> Choice:
    known, typed = await known_commands(call, folder), _typed(call)
    likely = await reaching(known, folder, path) if path else []
    if not typed:
        if path and (chosen := _clear_choice(likely, path, _text(call, folder, path))):
            return Choice(_replayable(call, chosen.run))
        typed = await _asked(call, known, likely)
    run = run_started_by(typed, [*likely, *known])
    return Choice(_replayable(call, run) if run else run_of_command(call, folder, runnable(typed)))


def _replayable(call: Call, run: Run) -> Run:
    """Returns the run or, as a rehearsal cannot be replayed, a new run with its command."""
    if run.kind != "rehearsal":
        return run
    fresh = run_of_command(call, run.folder, run.shown_command)
    fresh.take_command(run)
    return fresh


def _clear_choice(likely: list[KnownCommand], path: str, text: str) -> KnownCommand | None:
    """The command to use without asking.

    That is the one last replayed into this file, or else the newest if all run the same script.
    Commands that failed take precedence over those that did not.
    """
    for each in likely:
        values = each.run.replay.values if each.run.replay else ()
        if any(line.location.path == path for line in values):
            return each
    if training_start(path, text) is not None:
        # Importing a script does not run its training.
        likely = [each for each in likely if each.script in (path, None)]
    failed = [each for each in likely if has_failed(each.run)]
    candidates = failed or likely
    is_one_program = len({each.script or each.line for each in candidates}) == 1
    return candidates[0] if is_one_program else None


async def _asked(call: Call, known: list[KnownCommand], likely: list[KnownCommand]) -> str:
    """Asks for a command with buttons if the client has no prompt; else `NoCommandError`."""
    client = call.session.client
    offers = {notice(each.line): each.line for each in (*likely, *known)}
    if offers and not client.adds("commandPrompt"):
        answer = await client.ask("Which command should run?", list(offers)[:_MOST_BUTTONS])
        if answer in offers:
            return offers[answer]
    raise NoCommandError([each.line for each in likely])


async def _recorded_run(call: Call, folder: Folder | None, name: str | None) -> Run | None:
    """Returns the run of the named recording or, with no name, of the last one that failed."""
    for each in [folder] if folder else list(call.session.workspace):
        for recording in await asyncio.to_thread(recordings_in, each):
            is_failure = recording.failed and is_usable(recording)
            if recording.id == name or (name is None and is_failure):
                fresh = run_of_recording(call, each, recording)
                known = (run for run in call.session.runs if _made(run, recording, fresh))
                run = next(known, fresh)
                run.recording = recording.id
                return run
    return None


def _made(run: Run, recording: Recording, recorded: Run) -> bool:
    """Whether the recording is of this run, so that the two are listed as one."""
    is_its_failure = recording.headline in {incident.headline for incident in run.incidents}
    return run.recording == recording.id or (is_its_failure and run.has_command_of(recorded))


async def _recording_of(run: Run) -> str | None:
    """Finds a recording of the run's failure, which can be replayed without a command.

    A run seen in a nested shell or a log file has no known command, but may have been recorded.
    """
    headlines = {incident.headline for incident in run.incidents}
    recordings = await asyncio.to_thread(recordings_in, run.folder)
    return next(
        (each.id for each in recordings if each.failed and each.headline in headlines), None
    )
