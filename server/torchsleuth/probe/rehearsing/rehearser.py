"""Runs one process of a rehearsal: a replay from the start that is shortened and measured."""

from __future__ import annotations

from typing import Any

from ..resuming.replayer import Replayer
from ..tracking.loops import Loop
from ..trials.trial import Trial
from .gauges import all_gauges
from .pacing import Pacer
from .stage import Stage


class Rehearser(Replayer):
    """Only a run with no failure to aim at is measured, and only one with is inspected."""

    stand_in = "simulated-cuda"

    def __init__(self, plan: dict[str, Any], arguments: list[str]) -> None:
        super().__init__(plan, arguments)
        self._stage = Stage(self.project, self.tracker, plan["rehearsal"])
        self._pacer = Pacer(self._stage)

    def install_inspector(self) -> None:
        if self._target:
            super().install_inspector()

    def on_torch(self, torch: Any) -> None:
        super().on_torch(torch)
        self._stage.install(torch, () if self._target else all_gauges())

    def on_start(self, loop: Loop) -> None:
        super().on_start(loop)
        self._pacer.start(loop)

    def on_step(self) -> None:
        self._stage.tell("on_step")
        super().on_step()
        if self._pacer.has_seen_enough:
            self._stop_quietly()

    def report(self, status: str) -> dict[str, Any]:
        report, stage = super().report(status), self._stage
        readings = stage.readings() if status == "ended" else {}
        report["replay"].update(readings=readings, faults=stage.faults, updates=stage.updates)
        return report


class RehearsedTrial(Trial, Rehearser):
    """An edit is tried against a rehearsal's failure at the same pace."""
