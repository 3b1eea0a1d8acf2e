"""Follows each run from its start, through its output, to its causes."""

from __future__ import annotations

import asyncio
import os
import re
import shlex
import uuid
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import quote, unquote

from lsprotocol import types

from torchsleuth.engine.workers.process import WorkerError
from torchsleuth.findings import InputError, Location
from torchsleuth.logs import Incident
from torchsleuth.lsp.arguments import Arguments
from torchsleuth.lsp.runs.command_lines import can_be_replayed, starts_python
from torchsleuth.lsp.runs.intake import Intake, Stream
from torchsleuth.lsp.runs.run import Cause, Run
from torchsleuth.lsp.runs.secrets import shown_line
from torchsleuth.lsp.session import Session
from torchsleuth.lsp.worker.jobs import UNSAVED_ROOT, Analysis, ExplainIncidents
from torchsleuth.lsp.workspace.documents import Content, Document
from torchsleuth.lsp.workspace.folders import Folder

_CLIENT_KINDS = ("terminal", "task", "debug", "notebook")
_SEPARATORS = re.compile(r"[/\\]")


class RunFollower:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._workspace = session.workspace
        self._intake = Intake(session.client, self.explain, self.end)

    def started(self, arguments: Arguments) -> None:
        run_id = arguments.run_id or arguments.required("runId", str)
        self.ended(Arguments({"runId": run_id, "exitCode": 1}))  # In case the id is used again.
        cwd = Path(spelled) if (spelled := arguments.optional("cwd", str)) else None
        argv = tuple(map(str, arguments.optional("argv", list) or ()))
        command = arguments.optional("commandLine", str) or shlex.join(argv)
        kind = arguments.optional("kind", str)
        title = arguments.optional("title", str) or command or "terminal"
        kind = kind if kind in _CLIENT_KINDS else "terminal"
        run = Run(run_id, kind, shown_line(title), self.folder_at(cwd))
        run.cwd, run.python = cwd, arguments.optional("python", str)
        run.identity = (cwd, command or title)
        if cell := arguments.optional("cell", str):
            self.place_in_notebook(run, unquote(cell))
        elif can_be_replayed(command):
            run.command_line, run.argv = command, argv or None
            run.identity = run.invocation
            variables = arguments.optional("env", dict) or {}
            run.environment = {name: str(value) for name, value in variables.items()}
            run.started_with = self._workspace.saved_texts(run.folder)
            if starts_python(command):
                self._session.runs.remember_command(run)
        self.follow(run)

    def output(self, arguments: Arguments) -> None:
        if stream := self._intake.stream(arguments.run_id or ""):
            stream.write(arguments.required("text", str))

    def ended(self, arguments: Arguments) -> None:
        stream = self._intake.stream(arguments.run_id or "")
        if stream and not stream.is_closed:
            stream.run.exit_code = arguments.optional("exitCode", int)
            stream.close()

    def follow(self, run: Run) -> Stream:
        self._session.runs.add(run)
        return self._intake.open(run)

    def new_run(self, kind: str, title: str, folder: Folder) -> Run:
        return Run(f"{kind}-{uuid.uuid4().hex[:12]}", kind, title, folder)

    def folder_at(self, cwd: Path | None) -> Folder:
        """Returns the folder that a run belongs to, until its traceback points to another."""
        workspace = self._workspace
        found = cwd and workspace.through_links(cwd)
        known = [folder for folder in workspace if folder.root == cwd]
        fallback = [*known, *workspace.projects] or ([] if cwd else list(workspace))
        return found or next(iter(fallback), None) or workspace.loose(cwd or UNSAVED_ROOT)

    def opened(self, document: Document) -> None:
        """Notes a newly opened file's text for the runs, which most likely loaded it as it is."""
        folder = self._workspace.owner(document)
        runs = [run for run in self._session.runs if run.folder is folder]
        saved = self._workspace.saved_texts(folder) if folder and runs else {}
        for run in runs:
            if run.is_running and run.can_replay:
                run.started_with = {**saved, **run.started_with}
            if run.earlier:
                run.earlier_texts = {**saved, **run.earlier_texts}

    def close(self) -> None:
        self._intake.close()

    def place_in_notebook(self, run: Run, cell: str) -> None:
        """Takes the notebook as it is now for the one that ran."""
        run.kind, run.identity = "notebook", cell
        if found := self._workspace.place_at(quote(cell), types.Position(0, 0)):
            run.folder, run.cell = found[0], Location(found[1].path, 1, cell=found[1].cell)
            file, path = run.folder.root / run.cell.path, run.cell.path
            notebook = self._workspace.notebooks(run.folder).get(path)
            if notebook and os.path.isfile(file):
                run.argv, run.cwd, run.earlier_notebooks = (
                    (file.name,),
                    file.parent,
                    {path: notebook},
                )

    async def explain(self, run: Run) -> None:
        session = self._session
        if not run.causes and not run.cell:
            self._settle_folder(run)
        folder = run.folder
        if run.cell and not run.replay:
            # A client may report the cell's execution count only after it has reported the run.
            self.place_in_notebook(run, str(run.identity))
        buffers: dict[str, Content] = {**self._workspace.notebooks(folder), **run.started_with}
        # List the files again: the run's script may be new, with no watcher event yet.
        folder.listing += not run.causes
        snapshot = session.snapshot_of(folder, buffers)
        job = ExplainIncidents(snapshot, _with_command(run), run.cell, frozenset(run.paths))
        try:
            analysis = await session.analyse(folder, job)
        except (WorkerError, InputError) as error:
            session.client.warn(f"The failure of {run.title} could not be explained: {error}")
            return
        if run.kind == "text" or _concerns_project(analysis):
            run.take_explanation(analysis, self._workspace.saved_texts(folder))
            if run.written_at:
                run.dismiss(partial(_was_saved_since, run.written_at, folder))
            session.refresh()

    def _settle_folder(self, run: Run) -> None:
        """Moves the run to the folder that holds most of its traceback's files."""
        folders = [run.folder, *(each for each in self._workspace if each is not run.folder)]
        if len(folders) == 1:
            return
        paths = {f.path for each in run.incidents for f in each.frames if f.is_user}

        def share(folder: Folder) -> tuple[int, int]:
            inside = sum(Path(path).is_relative_to(folder.root) for path in paths)
            names = (_SEPARATORS.split(path)[-1] for path in paths)
            is_known = run.cwd is not None and run.cwd.is_relative_to(folder.root)
            return inside, len(paths) if is_known else sum(_holds(folder, n) for n in names)

        best = max(folders, key=share)
        if best is not run.folder:
            run.folder, run.started_with = best, {}
            run.identity = run.invocation or run.identity

    def end(self, run: Run) -> None:
        run.started_with = {}
        self._session.runs.end(run)
        self._session.forget_if_unused(run.folder)
        self._session.refresh()
        if run.can_replay and self._workspace.options.trusted:
            self._session.client.in_background(asyncio.to_thread(_prune_recordings, run.folder))


def _prune_recordings(folder: Folder) -> None:
    """Prunes old recordings, which nothing else does for a terminal that records its runs."""
    if (folder.root / ".torchsleuth").is_dir():
        from torchsleuth.replay.recordings import Store

        Store(folder.root).prune()


def _was_saved_since(moment: float, folder: Folder, cause: Cause) -> bool:
    """Whether a cause's files were saved after the log, so it may have been fixed since."""
    with suppress(OSError):
        return any((folder.root / path).stat().st_mtime > moment for path in cause.basis)
    return False


def _holds(folder: Folder, name: str) -> bool:
    try:
        return (folder.root / name).is_file()
    except (OSError, ValueError):
        return False


def _concerns_project(analysis: Analysis) -> bool:
    """Whether the failure is the project's, as any tool may print a traceback in a terminal."""
    return any(
        finding.rule != "unrecognized-error"
        or (finding.location and finding.location.path in analysis.contents)
        for finding in analysis.findings
    )


def _with_command(run: Run) -> tuple[Incident, ...]:
    """Gives the incidents the terminal's command, which is more reliable than the log's."""
    with suppress(ValueError):
        if words := run.argv or tuple(shlex.split(run.command_line or "")):
            return tuple(replace(incident, command=words) for incident in run.incidents)
    return run.incidents
