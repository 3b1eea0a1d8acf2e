"""Runs one process of a rehearsal: a replay from the start that is shortened and measured."""

from __future__ import annotations

from typing import Any

from ..recording.failures import is_failure
from ..resuming.goal import MARGIN
from ..resuming.replayer import Replayer
from ..tracking.importing import Importer
from ..tracking.loops import Loop
from ..trials.compiling import CachingImporter
from ..trials.trial import Trial
from .gauges import all_gauges
from .pacing.pacer import Pacer
from .pacing.rewriting import FRAMEWORKS
from .stage import Stage


class Rehearser(Replayer):
    """Only a run with no failure to aim at is measured, and only one with is inspected."""

    stand_in = "simulated-cuda"

    def __init__(self, plan: dict[str, Any], arguments: list[str]) -> None:
        super().__init__(plan, arguments)
        self._stage = Stage(self.project, self.tracker, plan["rehearsal"])
        self._pacer = Pacer(self._stage, self._folder, self._give_up)

    def install(self) -> None:
        self._pacer.publish()
        super().install()

    def watch_inputs(self) -> Importer:
        return self._paced(super().watch_inputs())

    def _paced(self, importer: Importer) -> Importer:
        importer.frameworks, importer.after_prepare = FRAMEWORKS, self._pacer.prepare
        return importer

    def install_inspector(self) -> None:
        if self._target:
            super().install_inspector()

    def on_torch(self, torch: Any) -> None:
        super().on_torch(torch)
        is_measured = not self._target and self._stage.options.get("measures", True)
        self._stage.install(torch, all_gauges() if is_measured else ())
        self._pacer.install(torch)

    def on_enter(self, loop: Loop) -> None:
        super().on_enter(loop)
        self._pacer.on_enter(loop)

    def on_turn(self, loop: Loop) -> None:
        super().on_turn(loop)
        self._pacer.on_turn(loop)

    def on_exit(self, loop: Loop, error: BaseException | None) -> None:
        super().on_exit(loop, error)
        self._pacer.on_exit(loop)

    def on_step(self) -> None:
        self._stage.tell("on_step")
        super().on_step()
        self._pacer.on_step()

    def on_end(self, error: BaseException) -> None:
        if not self._stage.has_values and is_failure(error) and self.is_own_process:
            self._give_up("hollow")
        super().on_end(error)

    def _stop_if_done(self) -> None:
        if self._target:
            super()._stop_if_done()
        elif self.losses.non_finite and self.tracker.step > self.losses.non_finite[0].step + MARGIN:
            self._give_up("non-finite" if self._stage.has_values else "hollow")

    def _give_up(self, reason: str) -> None:
        self._stop(stopped=True, gave_up=reason)

    def finish(self) -> None:
        super().finish()
        if "gave_up" in self._facts and not self.failures.counted:
            self._pacer.accord.part()

    def report(self, status: str) -> dict[str, Any]:
        report, stage = super().report(status), self._stage
        readings = stage.readings() if status == "ended" else {}
        report["replay"].update(readings=readings, faults=stage.faults, updates=stage.updates)
        report["replay"]["pacing"] = self._pacer.facts()
        if not stage.has_values:
            # Made-up values may be all that is wrong, and a closer look would need true ones.
            report.update(failures=[], losses=[])
        return report


class RehearsedTrial(Trial, Rehearser):
    """An edit is tried against a rehearsal's failure at the same pace."""

    def watch_inputs(self) -> Importer:
        # Nothing is kept compiled, as the pacer learns from each file's source.
        self._importer = CachingImporter(self.project, self.prepare, self._variant, None)
        return self._paced(self._importer)
