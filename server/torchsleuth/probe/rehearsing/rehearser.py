"""Runs one process of a rehearsal: a replay from the start that is shortened and measured."""

from __future__ import annotations

import ctypes
import sys
import threading
from types import FrameType
from typing import Any

from ..project import callers
from ..resuming.goal import MARGIN
from ..resuming.replayer import Replayer
from ..tracking import hooks
from ..tracking.failures import is_failure, is_fault
from ..tracking.importing import Importer
from ..tracking.loops import Loop
from ..trials.compiling import CachingImporter
from ..trials.trial import Trial
from .gauges import all_gauges
from .pacing.pacer import Pacer
from .pacing.rewriting import FRAMEWORKS
from .stage import Stage
from .waiting import Waiting

_MMAP_THRESHOLD, _LARGE_BYTES = -3, 2**18


class Rehearser(Replayer):
    """Without a target failure the gauges measure the run. With one, the inspector does instead."""

    stand_in = "simulated-cuda"

    def __init__(self, plan: dict[str, Any], arguments: list[str]) -> None:
        super().__init__(plan, arguments)
        self._stage = Stage(self.project, self.tracker, plan["rehearsal"])
        self._pacer = Pacer(self._stage, self._folder, self._give_up)
        self._pacer.accord.is_overtaken = self.monitor.job.is_overtaken
        self._waiting = Waiting(self._stage, self._folder, self._give_up)
        self._ending: dict[str, Any] = {}
        self._reporting = threading.Lock()
        self._ways_to_training: set[object] = set()
        # No sweep is needed, since the pacer gets through the data more reliably.
        self._sweep = None

    def install(self) -> None:
        _return_freed_tensors()
        self._pacer.publish()
        hooks.extend(reads_input=self._waiting.reads_input)
        self._waiting.install(self._report_now)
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
        self._passes.install(torch)

    def on_enter(self, loop: Loop) -> None:
        super().on_enter(loop)
        self._pacer.on_enter(loop)

    def on_turn(self, loop: Loop) -> None:
        super().on_turn(loop)
        self._pacer.on_turn(loop)
        self._heed_time()

    def on_exit(self, loop: Loop, error: BaseException | None) -> None:
        super().on_exit(loop, error)
        self._pacer.on_exit(loop)

    def on_step(self) -> None:
        self._ways_to_training = {(f.f_code, f.f_lineno) for f in callers(sys._getframe())}
        self._stage.tell("on_step")
        super().on_step()
        self._pacer.on_step()
        self._heed_time()

    def on_caught(self, error: BaseException, guards_step: bool, is_named: bool) -> None:
        """Counts an error after training that a catch-all around `main()` would hide."""
        super().on_caught(error, guards_step, is_named)
        head = error.__traceback__ if is_fault(error) else None
        is_after = not (is_named or self.tracker.stack or self.failures.counted)
        if head and is_after and (head.tb_frame.f_code, head.tb_lineno) in self._ways_to_training:
            self.failures.count(error, swallowed=False)

    def on_end(self, error: BaseException) -> None:
        if not self._stage.has_values and is_failure(error) and self.monitor.is_own_process:
            self._give_up("hollow")
        super().on_end(error)

    def _stop_if_done(self) -> None:
        has_failed, non_finite = bool(self.failures.counted), self.monitor.losses.non_finite
        # The test of an edit runs through every phase, so it stops early only on a failure.
        if self._target and (has_failed or self._target["patience"] is None):
            super()._stop_if_done()
        elif non_finite and self.tracker.step > non_finite[0].step + MARGIN:
            self._give_up("non-finite" if self._stage.has_values else "hollow")

    def _give_up(self, reason: str) -> None:
        if not self._ending:
            self._note_ending(reason, sys._getframe())
            self._stop(stopped=True, gave_up=reason)

    def _note_ending(self, reason: str, frame: FrameType | None) -> None:
        places = [(self.project.relative(f.f_code.co_filename), f.f_lineno) for f in callers(frame)]
        stack = [{"path": path, "line": line} for path, line in places if path]
        self._ending = {"gave_up": reason, "stack": stack}

    def _heed_time(self) -> None:
        if self._waiting.is_time_up:
            self._report_now()
            self.await_end()

    def _report_now(self) -> None:
        """Writes the report. The server ends all processes once each has reported."""
        with self._reporting:
            if not self._ending:
                self._note_ending("time", sys._current_frames().get(self.tracker.feeds.thread))
                self.finish()

    def is_worth_keeping(self) -> bool:
        return bool(self._ending or self._waiting.asked) or super().is_worth_keeping()

    def finish(self) -> None:
        super().finish()
        if self.monitor.is_own_process:
            self._waiting.has_reported()
            if self._ending.get("gave_up") in ("endless", "unfollowed"):
                self._pacer.accord.part()

    def save(self, status: str, with_snapshots: bool) -> None:
        if status == "ended" or not self._ending:
            super().save(status, with_snapshots)

    def report(self, status: str) -> dict[str, Any]:
        report, stage = super().report(status), self._stage
        readings = stage.readings() if status == "ended" else {}
        report["replay"].update(readings=readings, faults=stage.faults, updates=stage.updates)
        if not stage.has_values:
            # Hollow tensors' made-up values may be the only cause, so failures are not reported.
            report.update(failures=[], losses=[])
        course = {**self._pacer.facts(), **self._ending, "asked": self._waiting.asked}
        report["replay"]["course"] = course
        return report


class RehearsedTrial(Trial, Rehearser):
    """Tries an edit against a rehearsal's failure, with the same turns skipped."""

    def watch_inputs(self) -> Importer:
        # No compiled code is cached, as the pacer must see each file's source.
        self._importer = CachingImporter(self.project, self.prepare, self._variant, None)
        return self._paced(self._importer)


def _return_freed_tensors() -> None:
    """Makes glibc map large blocks apart, or what gauges keep would grow its heap every step."""
    if sys.platform == "linux" and hasattr(ctypes.CDLL(None), "mallopt"):
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, _LARGE_BYTES)
