"""Makes a rehearsal's attempts, which differ in the probe's options."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from torchsleuth.probe.rehearsing.terms import UNREPORTED, WRAP_UP
from torchsleuth.replay.attempts import Attempt, Plan, Runner
from torchsleuth.replay.documents import Json
from torchsleuth.replay.records import RunRecord
from torchsleuth.replay.request import ReplayRequest

_WRAP_UP_SECONDS = 6.0


class RehearsalRunner(Runner):
    """Runs attempts with the first one's seeds, letting each report before it is cut short.

    Once `is_on_cpu` is set, attempts run there, whichever device was asked for.
    """

    def __init__(
        self, request: ReplayRequest, progress: Callable[[str], None], cancelled: Callable[[], bool]
    ) -> None:
        super().__init__(request, progress, cancelled)
        self.is_on_cpu = False
        self._options: Mapping[str, object] = {}
        self._seeds: dict[str, int] = {}
        self._latest: Path | None = None
        self._running: Path | None = None
        self._deadline = math.inf
        self._asked_at: float | None = None

    @property
    def seconds_left(self) -> float:
        return 0.0 if self.should_stop() else self._request.budget - self.seconds

    def new_work(self) -> Path:
        work = super().new_work()
        self._latest = work / "run"
        return work

    def rehearse(
        self, plan: Plan, options: Mapping[str, object], seconds: float = math.inf
    ) -> Attempt:
        self._options, self._asked_at = options, None
        self._deadline = time.monotonic() + seconds
        try:
            attempt = self.attempt(plan)
        finally:
            self._running, self._deadline = None, math.inf
        self._seeds = self._seeds or {p.role: p.seed for p in attempt.run.processes}
        return attempt

    def should_stop(self) -> bool:
        if not (super().should_stop() or time.monotonic() > self._deadline):
            return False
        if self._running is None:
            return True
        if self._asked_at is None:
            self._asked_at = time.monotonic()
            (self._running / WRAP_UP).touch()
        is_awaited = any(self._running.glob(f"{UNREPORTED}*"))
        return not is_awaited or time.monotonic() - self._asked_at > _WRAP_UP_SECONDS

    def _instructions(self, plan: Plan) -> Json:
        self._running = self._latest
        options = {**(self._request.rehearsal or {}), **self._options}
        given = {**super()._instructions(plan), "rehearsal": options, "seeds": self._seeds}
        return {**given, "device": "cpu"} if self.is_on_cpu else given


def without_failures(attempt: Attempt) -> Attempt:
    """Returns the attempt as if the probe had ended it where it failed."""
    processes = tuple(
        replace(process.as_if_stopped(), has_ended=True) for process in attempt.run.processes
    )
    ending = replace(attempt.ending, exit_code=None)
    return replace(attempt, run=RunRecord(processes), ending=ending)
