"""Judges many units on several cores."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from torchsleuth.engine.assessments import Assessment
from torchsleuth.engine.workers.process import WorkerDiedError, WorkerProcess
from torchsleuth.findings import Problem
from torchsleuth.source.project import Project
from torchsleuth.source.units import Unit
from torchsleuth.source.workspace import Reader, Workspace

_ATTEMPTS = 2
_POLL_SECONDS = 0.2


class Pool:
    """Processes for one snapshot. They keep their parses from one batch of units to the next."""

    def __init__(self, project: Project, count: int) -> None:
        self._workers = [_Worker(project) for _ in range(count)]
        self._threads = ThreadPoolExecutor(count)
        self._parsed_by: dict[str, int] = {}

    def judge(self, units: Sequence[Unit], blames: bool) -> list[Assessment]:
        """Judges the units. Each worker gets neighbouring files, as they share imports."""
        shares: list[deque[Unit]] = [deque() for _ in self._workers]
        for index, unit in enumerate(units):
            shares[self._parsed_by.get(unit.path, index * len(shares) // len(units))].append(unit)
        batches = [
            self._threads.submit(self._work_off, n, shares, blames) for n in range(len(shares))
        ]
        while wait(batches, _POLL_SECONDS).not_done:
            pass  # On Windows, Ctrl-C does not interrupt a wait with no timeout.
        return [assessment for batch in batches for assessment in batch.result()]

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()
        self._threads.shutdown()
        for worker in self._workers:
            worker.process.close()

    def _work_off(self, number: int, shares: list[deque[Unit]], blames: bool) -> list[Assessment]:
        """Judges one worker's share, and then takes units from the end of the longest other."""
        own, assessments = shares[number], []
        while any(shares):
            try:
                unit = own.popleft() if own else max(shares, key=len).pop()
            except IndexError:  # Another thread took the last one.
                continue
            self._parsed_by[unit.path] = number
            assessments.append(self._workers[number].judge(unit, blames))
        return assessments


class _Worker:
    """A worker process. It is replaced when it grows, which costs less than collecting."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.process = WorkerProcess("judging")
        self._has_project = False
        self._is_stopped = False

    def judge(self, unit: Unit, blames: bool) -> Assessment:
        for _ in range(_ATTEMPTS):
            if self._is_stopped:
                raise WorkerDiedError("the check was stopped")
            try:
                if not self._has_project:
                    self.process.exchange(self._project)
                    self._has_project = True
                answer: tuple[Assessment, bool] = self.process.exchange((unit, blames))
            except WorkerDiedError:
                self._replace()
                continue
            assessment, is_full = answer
            if is_full:
                self._replace()
            return assessment
        message = "could not be analysed: its process ended, perhaps for lack of memory"
        # Keep this result until the file changes. Otherwise the next check would analyse the file
        # in the main process.
        reader = Reader(Workspace(self._project, {}), {})
        reader.ask(Workspace.text, unit.path)
        problems = (Problem(message, unit.path),)
        return Assessment(unit, problems=problems, inputs=reader.digests(), is_final=True)

    def stop(self) -> None:
        self._is_stopped = True
        self.process.kill()

    def _replace(self) -> None:
        self.process.close()
        if not self._is_stopped:
            self.process, self._has_project = WorkerProcess("judging"), False
