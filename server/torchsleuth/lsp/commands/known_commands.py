"""The commands that a folder has been run with, and which of them reach a file."""

from __future__ import annotations

import asyncio
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from torchsleuth.findings import Finding, Location
from torchsleuth.lsp.commands.context import Call
from torchsleuth.lsp.commands.recordings import recordings_in
from torchsleuth.lsp.runs.command_lines import starts_python
from torchsleuth.lsp.runs.run import Run
from torchsleuth.lsp.runs.secrets import shown_line
from torchsleuth.lsp.workspace.folders import Folder
from torchsleuth.source.project import Project

if TYPE_CHECKING:
    from torchsleuth.logs import Incident
    from torchsleuth.replay.recordings import Recording


@dataclass
class KnownCommand:
    """A command, with its failed run or else its latest, and the `files` that its runs loaded."""

    run: Run
    files: set[str]

    @property
    def line(self) -> str:
        """The command as it is offered, without its secrets."""
        return self.run.shown_command

    @property
    def script(self) -> str | None:
        """The script that the command starts, by path from the folder's root."""
        file = self.run.invocation.script if self.run.invocation else None
        root = Path(os.path.realpath(self.run.folder.root))
        return file.relative_to(root).as_posix() if file and file.is_relative_to(root) else None


async def known_commands(call: Call, folder: Folder) -> list[KnownCommand]:
    """Returns the commands of the folder's runs, newest first, then those of its recordings."""
    runs = call.session.runs
    own = [run for run in (*runs.commands(folder), *runs) if run.folder is folder]
    own.sort(key=lambda run: -run.started_at)
    seen = [(run, _files_seen(run)) for run in own if _is_training(run)]
    for recording in await asyncio.to_thread(recordings_in, folder):
        is_script = not recording.command[-1].endswith(".ipynb")
        if is_script and is_usable(recording) and os.path.isdir(recording.cwd):
            seen.append((run_of_recording(call, folder, recording), set(recording.run.files)))
    known: list[KnownCommand] = []
    for run, files in seen:
        if same := next((each for each in known if each.run.has_command_of(run)), None):
            same.files.update(files)
            same.run = run if has_failed(run) and not has_failed(same.run) else same.run
        else:
            known.append(KnownCommand(run, files))
    return known


async def reaching(known: Sequence[KnownCommand], folder: Folder, path: str) -> list[KnownCommand]:
    """Returns the commands that start the file or, if there are none, those that load it."""
    starting = [each for each in known if each.script == path]
    return starting or await asyncio.to_thread(_loading, known, folder, path)


def run_started_by(typed: str, known: Sequence[KnownCommand]) -> Run | None:
    return next((each.run for each in known if each.run.is_started_by(typed)), None)


def run_of_command(call: Call, folder: Folder, line: str, cwd: Path | None = None) -> Run:
    run = call.follower.new_run("terminal", shown_line(line), folder)
    run.is_running, run.command_line, run.cwd = False, line, cwd
    run.identity = run.invocation
    return run


def run_of_recording(call: Call, folder: Folder, recording: Recording) -> Run:
    run = run_of_command(call, folder, shlex.join(recording.command), recording.cwd)
    run.kind, run.argv, run.started_at = "recording", recording.command, recording.started
    run.title = run.recorded_line = shlex.join(recording.shown_command)
    return run


def has_failed(run: Run) -> bool:
    return bool(run.causes) and run.kind != "rehearsal"


def never_started(incidents: Sequence[Incident], steps: int) -> bool:
    """Whether the program only exited with an error before any step, as for a mistyped option."""
    exits = (
        each.exception == "SystemExit" or (each.key == "exit" and "exit code" in each.message)
        for each in incidents
    )
    return bool(incidents) and all(exits) and not steps


def is_usable(recording: Recording) -> bool:
    return not never_started([each.incident for each in recording.run.failures], recording.steps)


def failing_place(finding: Finding) -> Location | None:
    return finding.raised_at or finding.location


def _is_training(run: Run) -> bool:
    line = run.command_line
    has_shown_it = run.causes or run.replay
    return bool(line and run.kind != "notebook" and (has_shown_it or starts_python(line)))


def _files_seen(run: Run) -> set[str]:
    """Returns the files known to have run. A finding's other places need not have run."""
    raised = (failing_place(cause.finding) for cause in run.causes)
    read = run.replay.files_read if run.replay else ()
    return {*(place.path for place in raised if place), *read}


def _loading(known: Sequence[KnownCommand], folder: Folder, path: str) -> list[KnownCommand]:
    from torchsleuth.source.imported import imported_by

    project = Project(folder.root, paths=() if folder.is_loose else None)
    return [
        each
        for each in known
        if path in each.files or (each.script and path in imported_by(each.script, project))
    ]
