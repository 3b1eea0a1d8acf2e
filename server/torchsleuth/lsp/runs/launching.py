"""Runs replays and rehearsals for the editor: asks what must be asked, and shows progress."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from lsprotocol import types

from torchsleuth.findings import InputError, Location
from torchsleuth.lsp.options import DEVICE_NAMES
from torchsleuth.lsp.runs.run import Run
from torchsleuth.lsp.session import Session
from torchsleuth.lsp.workspace.positions import lines_of
from torchsleuth.source.notebook import Notebook
from torchsleuth.source.project import Project

if TYPE_CHECKING:
    from torchsleuth.rehearsal.rehearsing import Means
    from torchsleuth.rehearsal.result import Rehearsal
    from torchsleuth.replay.request import ReplayRequest
    from torchsleuth.replay.result import ReplayResult
    from torchsleuth.replay.trials import Trials

Investigate = Callable[["ReplayResult", "Trials", threading.Event], None]
Examine = Callable[["Rehearsal", "Means", threading.Event], None]


class DeclinedError(Exception):
    """The user cancelled, or did not answer a question."""


@dataclass(frozen=True)
class Plan:
    """One replay of a run. `token` is the client's progress token, if it sent one.

    `investigate` is called on the replay's thread if it shows a failure, with the event that
    cancels it. `examine` makes it a rehearsal, which needs no `device`, and is called whatever that
    shows. With a `stand_in`, that run's command is used in place of the run's own.
    """

    run: Run
    title: str
    device: str | None
    token: types.ProgressToken | None = None
    replacements: Mapping[str, str] = field(default_factory=dict)
    notebooks: Mapping[str, Notebook] = field(default_factory=dict)
    cursor: Location | None = None
    debug: bool = False
    allow_network: bool = False
    investigate: Investigate | None = None
    examine: Examine | None = None
    gpu_memory: int | None = None
    stand_in: Run | None = None

    @property
    def source(self) -> Run:
        """The run whose command, folder, interpreter and variables are used."""
        return self.stand_in or self.run


class Launcher:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._client = session.client
        self._stops: dict[Run, threading.Event] = {}
        # Replays that have shown their failure and are trying edits, each with an event for its
        # end.
        self._trying: dict[Run, asyncio.Event] = {}
        self._threads = ThreadPoolExecutor(thread_name_prefix="replay")

    async def ask_to_save(self, run: Run) -> None:
        """Offers to save edited files, as a replay runs those on disk. Notebooks need no saving."""
        workspace = self._session.workspace
        saved, opened = workspace.saved_texts(run.folder), workspace.open_in(run.folder)
        unsaved = {
            path: opened[path].uri
            for path, text in saved.items()
            if _differs(text, str(workspace.content(run.folder, path)))
        }
        if not unsaved:
            return
        names = ", ".join(sorted(unsaved))
        can_save = self._client.adds("saveFiles")
        question = (
            f"A {run.noun} runs the saved files. Save {names} first{'?' if can_save else '.'}"
        )
        save, as_saved = f"Save and {run.verb}", f"{run.verb} Without Saving"
        answer = await self._client.ask(question, [save if can_save else "Cancel", as_saved])
        if answer == save:
            if not await self._client.request(
                "torchsleuth/saveFiles", {"uris": [*unsaved.values()]}
            ):
                raise InputError(f"{names} could not be saved")
        elif answer != as_saved:
            raise DeclinedError(f"The {run.noun} was cancelled.")

    async def replay(self, plan: Plan) -> ReplayResult:
        run = plan.run
        if ended := self._trying.get(run):
            self._stops[run].set()
            await ended.wait()
        if run in self._stops:
            raise InputError(f"a {run.noun} of {run.title} is already running")
        stop = self._stops[run] = threading.Event()
        run.is_replaying = True
        self._session.refresh()
        try:
            return await self._on_some_device(plan, stop)
        finally:
            stop.set()
            del self._stops[run]
            if ended := self._trying.pop(run, None):
                ended.set()
            run.is_replaying = False
            self._session.refresh()

    def cancel(self, run_id: str | None = None) -> None:
        for run, stop in self._stops.items():
            if run_id in (None, run.id):
                stop.set()

    def close(self) -> None:
        """Returns once no replay's process is left."""
        self.cancel()
        self._threads.shutdown()

    async def _on_some_device(self, plan: Plan, stop: threading.Event) -> ReplayResult:
        try:
            return await self._with_progress(plan, stop)
        except InputError as error:
            others = [name for name in getattr(error, "alternatives", ()) if name != plan.device]
            if not others:
                raise
            offers = {f"{plan.run.verb} on {DEVICE_NAMES[name]}": name for name in others}
            answer = await self._client.ask(str(error), list(offers))
            if answer not in offers:
                raise DeclinedError(str(error)) from error
        return await self._with_progress(replace(plan, device=offers[answer], token=None), stop)

    async def _with_progress(self, plan: Plan, stop: threading.Event) -> ReplayResult:
        loop = asyncio.get_running_loop()
        title = f"{plan.title} on {DEVICE_NAMES[plan.device]}" if plan.device else plan.title
        title = f"{title} ({plan.source.shown_command})"

        def on_loop(callback: Callable[[Any], None]) -> Callable[[Any], None]:
            def call(value: object) -> None:
                if not stop.is_set():
                    loop.call_soon_threadsafe(callback, value)

            return call

        def note_trying(run: Run) -> None:
            if self._stops.get(run) is stop:
                self._trying[run] = asyncio.Event()

        def investigate(result: ReplayResult, trials: Trials) -> None:
            loop.call_soon_threadsafe(note_trying, plan.run)
            if plan.investigate:
                plan.investigate(result, trials, stop)

        def examine(rehearsal: Rehearsal, means: Means) -> ReplayResult:
            if plan.examine and (rehearsal.readings.gauges or not stop.is_set()):
                loop.call_soon_threadsafe(note_trying, plan.run)
                plan.examine(rehearsal, means, stop)
            return rehearsal.run

        def perform(report: Callable[[str], None]) -> ReplayResult:
            # Imported here, off the event loop and out of the server's start.
            from torchsleuth.rehearsal.recounting import replay_or_count
            from torchsleuth.rehearsal.rehearsing import BUDGET, run_rehearsal

            listening = on_loop(lambda port: self._debugger_waits(plan, port))
            request = _request(plan, python, listening)
            if plan.examine:
                request = replace(request, budget=BUDGET)
                return run_rehearsal(request, examine, plan.gpu_memory, report, stop.is_set)
            return replay_or_count(request, report, stop.is_set, plan.investigate and investigate)

        options = self._session.workspace.options
        python = plan.source.python or options.python_for(plan.run.folder.root)
        async with self._client.progress(title, plan.token, stop.set) as report:
            result = await loop.run_in_executor(self._threads, perform, on_loop(report))
        if stop.is_set() and plan.run not in self._trying:
            raise DeclinedError(f"The {plan.run.noun} was cancelled.")
        return result

    def _debugger_waits(self, plan: Plan, port: int) -> None:
        cwd = str(plan.source.cwd or plan.run.folder.root)
        address = {"runId": plan.run.id, "host": "127.0.0.1", "port": port, "cwd": cwd}
        self._client.notify("torchsleuth/debugReady", address)
        if not self._client.adds("debug"):
            self._client.tell(f"The replay waits for a debugpy client on 127.0.0.1:{port}.")


def _differs(saved: str, edited: str) -> bool:
    """Compares two texts, ignoring line ends and trailing space, which editors vary."""
    return lines_of(saved.rstrip()) != lines_of(edited.rstrip())


def _request(plan: Plan, python: str | None, listening: Callable[[int], None]) -> ReplayRequest:
    from torchsleuth.replay.commands import parse_command_line
    from torchsleuth.replay.request import ReplayRequest, device_named

    run, source, disk = plan.run, plan.source, Project(plan.run.folder.root)
    line = source.command_line
    command = source.argv or (parse_command_line(line) if line else None)
    return ReplayRequest(
        root=run.folder.root,
        cwd=None if source.recording else source.cwd or run.folder.root,
        command=None if source.recording else command,
        environment=source.environment,
        python=python,
        device=device_named(plan.device),
        recording=source.recording,
        earlier=run.earlier,
        earlier_texts={
            path: text
            for path, text in run.earlier_texts.items()
            if path in plan.replacements or disk.lines(path) != lines_of(text)
        },
        replacements=plan.replacements,
        notebooks=plan.notebooks,
        earlier_notebooks=run.earlier_notebooks,
        cell=run.cell.cell if run.cell and run.earlier else None,
        cursor=plan.cursor,
        debug=listening if plan.debug else None,
        allow_network=plan.allow_network,
    )
