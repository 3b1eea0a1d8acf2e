"""Keeps a folder's source findings up to date as it changes."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from torchsleuth.engine.workers.process import WorkerError
from torchsleuth.findings import InputError
from torchsleuth.lsp.client import Client
from torchsleuth.lsp.worker.handle import Worker
from torchsleuth.lsp.worker.jobs import Analysis, Check, FindTensors, JudgeUnits, Sighting
from torchsleuth.lsp.workspace.documents import Content
from torchsleuth.lsp.workspace.folders import Folder, Workspace

DEBOUNCE_SECONDS = 0.1
_QUICK_INDEXING_SECONDS = 0.5
_LULL_SECONDS = 0.2
_IDLE_SECONDS = 60.0


class Checker:
    """Checks one folder. Until it is fully indexed, its open files are checked on their own.

    The open files come first, and an edit during a long indexing is checked by a second worker.
    Later, that worker judges the units which a check has postponed, so that typing never waits.
    """

    def __init__(
        self,
        folder: Folder,
        workspace: Workspace,
        client: Client,
        analyst: Worker,
        wanted: Callable[[], frozenset[str]],
        on_result: Callable[[], None],
    ) -> None:
        self.is_indexed = False
        self.error: str | None = None
        self.checked_version = -1
        self.checked_buffers: Mapping[str, Content] = {}
        self._folder = folder
        self._workspace = workspace
        self._client = client
        self._analyst = analyst
        self._wanted = wanted
        self._on_result = on_result
        self._due = asyncio.Event()
        self._current = asyncio.Event()
        self._settled = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._helper = Worker("analysis")
        self._helping: asyncio.Task[object] | None = None
        self._task = client.in_background(self._keep_checking())
        self.changed()

    def changed(self, *, at_once: bool = False) -> None:
        self._folder.version += 1
        self._current.clear()
        self._settled.clear()
        if self._helping:
            self._helping.cancel()
        if self._timer:
            self._timer.cancel()
        delay = 0 if at_once else DEBOUNCE_SECONDS
        self._timer = asyncio.get_running_loop().call_later(delay, self._due.set)

    async def caught_up(self, patience: float) -> bool:
        """Checks now, without the debounce. Returns whether that took under `patience` seconds."""
        if self._timer and not self._current.is_set():
            self._timer.cancel()
            self._due.set()
        return await _comes(self._current, patience)

    async def settle(self, patience: float) -> None:
        """Waits, without hurrying it, until the whole folder is checked or patience runs out."""
        await _comes(self._settled, patience)

    async def tensors(self, path: str, patience: float) -> tuple[Sighting, ...]:
        """Returns a file's tensors, or none if `patience` runs out or the text changes."""
        if self._task.done():
            return ()
        snapshot = self._workspace.snapshot(self._folder)
        job = FindTensors(snapshot, path)
        with suppress(asyncio.TimeoutError, WorkerError, InputError):
            sightings = await asyncio.wait_for(self._analyst.do(job), patience)
            if snapshot.version == self._folder.version:
                return sightings
        return ()

    def close(self) -> None:
        self._task.cancel()
        if self._helping:
            self._helping.cancel()
        self._helper.close()

    async def _keep_checking(self) -> None:
        await self._next_change()
        if not self._folder.is_loose:
            await self._check(self._analyst, is_whole=False)
        scouting = self._client.in_background(self._scout_ahead())
        try:
            version = await self._check(self._analyst)
        finally:
            scouting.cancel()
            self._helper.rest()
        self._due.set()  # The scouting may have consumed a change that the indexing did not see.
        while True:
            if version == self._folder.version:
                self._helping = self._client.in_background(self._catch_up_afar())
            while version == self._folder.version or not self._due.is_set():
                self._due.clear()
                await self._due.wait()
            self._due.clear()
            version = await self._check(self._analyst)

    async def _catch_up_afar(self) -> None:
        """Has the helper judge the postponed units. The next change cancels this."""
        if self._folder.analysis.postponed:
            await asyncio.sleep(_LULL_SECONDS)
        while units := self._folder.analysis.postponed:
            job = JudgeUnits(self._workspace.snapshot(self._folder), units)
            try:
                assessments = await self._helper.do(job)
            except (WorkerError, InputError) as error:
                self._fail(error)
                self._on_result()
                break
            await self._check(self._analyst, assessments=assessments)
        self._settled.set()
        await asyncio.sleep(_IDLE_SECONDS)
        self._helper.rest()

    async def _scout_ahead(self) -> None:
        await asyncio.sleep(_QUICK_INDEXING_SECONDS)
        while not self._folder.is_loose:
            await self._next_change()
            await self._check(self._helper, is_whole=False)

    async def _next_change(self) -> None:
        await self._due.wait()
        self._due.clear()

    async def _check(
        self, worker: Worker, *, is_whole: bool = True, assessments: bytes = b""
    ) -> int:
        """Checks the folder and returns the version checked. An outdated result is dropped."""
        snapshot = self._workspace.snapshot(self._folder, is_whole=is_whole)
        if not is_whole and not snapshot.buffers:
            return snapshot.version
        wanted = self._wanted()
        try:
            analysis = await worker.do(Check(snapshot, wanted, assessments))
        except (WorkerError, InputError) as error:
            self._fail(error)
            analysis = replace(self._folder.analysis, postponed=b"")
        else:
            self._set_error(analysis.settings_error)
            for deleted in wanted - analysis.contents.keys():
                self._folder.contents.pop(deleted, None)
        if analysis.postponed or not is_whole:
            analysis = _without_unused_suppressions(analysis)
        if snapshot.version == self._folder.version:
            self._report_problems(analysis)
            self.checked_version, self.checked_buffers = snapshot.version, snapshot.buffers
            self._folder.analysis = analysis
            self._folder.contents.update(analysis.contents)
            if is_whole:
                self.is_indexed = True
                self._current.set()
            self._on_result()
        return snapshot.version

    def _fail(self, error: Exception) -> None:
        self._set_error(f"{self._folder.root.name} could not be checked: {error}")

    def _set_error(self, error: str | None) -> None:
        if error and error != self.error:
            self._client.warn(error)
        self.error = error

    def _report_problems(self, analysis: Analysis) -> None:
        """Logs new problems, and warns of them unless they are syntax errors or in closed files."""
        opened = self._workspace.open_in(self._folder)
        known = set(self._folder.analysis.problems)
        new = [problem for problem in analysis.problems if problem not in known]
        for problem in new:
            self._client.log(str(problem))
        pressing = [p for p in new if not p.path or (p.path in opened and not p.line)]
        if pressing:
            more = f" The log has {len(pressing) - 1} more." if pressing[1:] else ""
            self._client.warn_once(f"torchsleuth: {pressing[0]}.{more}")


def _without_unused_suppressions(analysis: Analysis) -> Analysis:
    """Drops `unused-suppression`, as a comment may silence a finding that is yet to come."""
    kept = tuple(finding for finding in analysis.findings if finding.rule != "unused-suppression")
    return replace(analysis, findings=kept)


async def _comes(event: asyncio.Event, patience: float) -> bool:
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(event.wait(), patience)
    return event.is_set()
