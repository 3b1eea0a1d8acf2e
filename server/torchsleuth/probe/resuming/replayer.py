"""Runs one process of a replay, by the plan that the server wrote."""

from __future__ import annotations

import ast
import contextlib
import functools
import os
import sys
import time
from typing import Any, Callable, NoReturn

from .. import devices, inspection, inspector, protection, storage
from ..collecting import spare_imports
from ..interception import hide_own_frames
from ..recording.monitor import NON_FINITE, Driver, Monitor
from ..recording.ranks import current_rank
from ..tracking import hooks
from ..tracking.failures import Failure, is_failure
from ..tracking.importing import Importer
from ..tracking.loops import Loop
from . import eager
from .debugging import wait_for_debugger
from .focus import Focus
from .goal import MARGIN, Goal
from .learning import Learning
from .messages import tell
from .needs import Needs
from .passes import Passes
from .restoring import ResumeError
from .resumer import Resumer
from .sweep import Sweep
from .watching import StatementWatch

_PROGRESS_SECONDS = 0.5


class Replayer(Driver):
    # The device to use if none is named and there is no GPU.
    stand_in = "cpu"

    def __init__(self, plan: dict[str, Any], arguments: list[str]) -> None:
        self._folder: str = plan["folder"]
        self._gaps = protection.install(plan["scratch"], [self._folder])
        monitor = Monitor(
            self,
            plan["manifest"],
            self._folder,
            arguments,
            is_exact=True,
            unobserved=inspection.paused,
        )
        self.monitor, self.project = monitor, monitor.project
        self.tracker, self.failures = monitor.tracker, monitor.failures
        self._plan, self._target = plan, plan["target"]
        monitor.seed = plan["seeds"].get(monitor.role, monitor.seed)
        monitor.takes_snapshots = plan["records"]
        self._goal = Goal(plan["until"], self._target, self.tracker)
        self._watch = StatementWatch(
            plan["watch"], self.tracker, self._goal, self._folder, self._on_watched_error
        )
        self._resumer: Resumer | None = None
        self._facts: dict[str, Any] = {"steps_executed": 0}
        self._focus = Focus(plan, self.project, self.tracker, self._goal)
        self._learning = Learning()
        self._passes = Passes(self.tracker, (self._target or {}).get("guards", {}))
        self._sweep: Sweep | None = None
        self._told_at = 0.0
        announce = functools.partial(tell, self._folder, "imports")
        self._needs = Needs(self.project, announce if plan["announces_imports"] else None)
        if self._target:
            self.failures.awaited = self._target["exception"]
        if self._target and self._target["patience"] is not None:
            data_loop = self._target["data_loop"]
            self._sweep = Sweep(
                data_loop, self.tracker, self._goal, self._focus, self._stop_quietly
            )
            self._sweep.may_skim = self._target["is_about_data"]

    def install(self) -> None:
        tell(self._folder, "handshake", sys.executable)
        hooks.watch, hooks.passes = self._watch, self._passes
        self.tracker.keeps_items = self.wants_turns = True
        spare_imports()
        self._install_device()
        self.monitor.install(self.watch_inputs())
        self.install_inspector()
        self._needs.install()

    def watch_inputs(self) -> Importer:
        return self.monitor.watch_inputs(self.prepare)

    def install_inspector(self) -> None:
        self._focus.inspector = inspector.install(self.project.root, self._plan["device"] or "cpu")
        self._focus.inspect(True)

    def _install_device(self) -> None:
        eager.install()
        if self._plan["device"] == "any":
            os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
        elif self._plan["device"]:
            devices.install(self._plan["device"], self._plan["had_gpu"])

    def prepare(self, path: str, tree: ast.Module) -> None:
        self._passes.prepare(path, tree)
        self._watch.prepare(path, tree)

    def on_torch(self, torch: Any) -> None:
        self._needs.on_torch()
        self.monitor.on_torch(torch)
        if self._target:
            self._learning.install(torch)
        if self._sweep:
            self._sweep.install(torch)
            self._passes.install(torch)
        device = self._plan["device"]
        problem = devices.cuda_problem() if device in ("cuda", "any") else None
        if device == "cuda" and problem:
            self._stop(device_problem=problem)
        if device == "any" and problem:
            devices.install(self.stand_in)
            self._plan["device"] = "any" if self.stand_in == "cpu" else self.stand_in
        debug = self._plan["debug"]
        if debug and debug["role"] in (None, self.monitor.role):
            self._attach(debug)
        self._focus.on_torch()

    def _attach(self, debug: dict[str, Any]) -> None:
        try:
            wait_for_debugger(self._folder, debug["package"])
        except (ImportError, RuntimeError, SyntaxError) as error:
            self._stop(debug_problem=str(error))
        if debug["line"]:
            self._focus.inspector.stop_before(self.project.absolute(debug["path"]), debug["line"])

    def on_still_weights(self, remark: str) -> None:
        # A rehearsal has rules that report this in more detail.
        if self._plan.get("rehearsal") is None:
            self._facts["still_weights"] = remark

    def describe(self, error: BaseException) -> Any:
        observation = self._focus.inspector and self._focus.inspector.describe(error)
        return observation and {**observation, "inspected": self._focus.has_seen_whole_step}

    def _resume(self, action: Callable[[Resumer], None]) -> None:
        if self._resumer is None or self._resumer.is_done:
            return
        try:
            with inspection.paused():
                action(self._resumer)
        except ResumeError as error:
            self._stop(resume_problem=str(error))
        except Exception as error:
            self._stop(resume_problem=f"resuming ran into {error!r}")
        if self._resumer.is_done:
            self._facts.update(resumed_at=self.tracker.step, changes=self._resumer.changes.places)
            self._focus.inspect(False)
            self._focus.steer()

    def on_enter(self, loop: Loop) -> None:
        if len(self.tracker.stack) == 1:
            self._learning.before_training()
        if self._resumer is None and self._plan["resume"]:
            rank = current_rank()
            entry = self._plan["resume"].get(self.monitor.role if rank is None else str(rank))
            if entry:
                self._resumer = Resumer(self.project, self.tracker, entry, self._plan["seeks"])
        self._resume(lambda resumer: resumer.enter(loop))

    def on_start(self, loop: Loop) -> None:
        self.monitor.on_start(loop)
        with inspection.paused():
            self._passes.start(loop)
        self._resume(lambda resumer: resumer.start(loop))
        if self._sweep:
            self._sweep.start(loop, self._passes)
        if self._focus.since is not None:
            self._focus.steer()

    def on_turn(self, loop: Loop) -> None:
        self._passes.turn(loop)
        if self._resumer and self._resumer.is_under_way:
            self._resume(lambda resumer: resumer.check(loop, is_leaving=False))
        elif self.monitor.is_snapshot_due:
            with inspection.paused():
                self.monitor.take_snapshot()
        elif self._sweep and self.tracker.step and not loop.trains:
            self._stop_if_done()
        elif self._focus.since == 0 and not loop.index % 64:
            self._focus.steer()

    def on_exit(self, loop: Loop, error: BaseException | None) -> None:
        self.monitor.on_exit(loop, error)
        if error is None:
            self._resume(lambda resumer: resumer.check(loop, is_leaving=True))
        self._note_exit(loop, is_left=error is None or not is_failure(error))
        if loop.trains and loop is self.tracker.stack[0]:
            self._learning.take_stock()

    def on_caught(self, error: BaseException, guards_step: bool, is_named: bool) -> None:
        self.monitor.on_caught(error, guards_step, is_named)

    def on_lost_turn(self) -> None:
        self.monitor.on_lost_turn()

    def _note_exit(self, loop: Loop, is_left: bool) -> None:
        if is_left:
            self._goal.note_exit(loop)
        self._passes.end(loop, is_left)
        if self._sweep:
            self._sweep.end(loop)

    def on_step(self) -> None:
        self.failures.escaped = None
        self.monitor.take_stock()
        self._facts["steps_executed"] += 1
        if self._resumer and self._resumer.is_under_way:
            return
        self._compare_input()
        self._focus.on_step()
        if time.monotonic() - self._told_at > _PROGRESS_SECONDS:
            self._told_at = time.monotonic()
            progress = {"step": self.tracker.step, "executed": self._facts["steps_executed"]}
            tell(self._folder, "progress", progress)
        if self._sweep and self.monitor.rank is not None:
            # Each rank would skip different batches, and the ranks would fall out of step.
            self._sweep.may_skim = False
        self._stop_if_done()

    def _stop_if_done(self) -> None:
        if self._decides() and self._goal.is_met() and not self.monitor.losses.is_in_doubt:
            self._stop_quietly()

    def _stop_quietly(self) -> None:
        self._stop(stopped=True)

    def _decides(self) -> bool:
        """Whether this process may end the replay. Of several, that is the one that had failed."""
        target = self._target
        if target is None or self.failures.counted:
            return True
        if self.monitor.rank is not None:
            return bool(target["rank"] in (None, self.monitor.rank))
        return target["role"] not in self._plan["seeds"] or self.monitor.role == target["role"]

    def _compare_input(self) -> None:
        target, watch = self._target, self._watch
        self._goal.rows = watch.rows
        failed_on = target and target["input"]
        if failed_on and watch.last_step == target["step"]:
            runs_once = failed_on["first"] and not target["position"] and watch.runs == 1
            self._goal.same_input |= runs_once or watch.saw(failed_on)

    def _on_watched_error(self, error: BaseException) -> None:
        if self._plan["until"] == "verdict":
            self.monitor.swallow(error)

    def on_survived(self, failure: Failure) -> None:
        if failure["key"] == NON_FINITE and self._focus.inspector:
            observation = self._focus.inspector.non_finite()
            failure["observation"] = observation and {**observation, "inspected": True}
        self._note_input()
        self._goal.note_failure(failure["step"])
        self.monitor.keep_run_up(failure)

    def _note_input(self) -> None:
        step = self.tracker.step
        is_at_target = self._target and abs(step - self._target["step"]) <= MARGIN
        if is_at_target and self._watch.inputs and self._watch.last_step >= step - 1:
            self._facts.setdefault("input", self._watch.inputs[-1])

    def on_end(self, error: BaseException) -> None:
        self.monitor.on_end(error)
        if is_failure(error) and self.monitor.is_own_process and "torch" in sys.modules:
            self.print_error(error)
            self._stop()

    def on_hang(self, failure: Failure) -> None:
        self.monitor.note_hang(failure)
        try:
            self.monitor.save_at_exit()
        finally:
            tell(self._folder, "done")

    def print_error(self, error: BaseException) -> None:
        hide_own_frames(error)
        sys.__excepthook__(type(error), error, error.__traceback__)

    def is_worth_keeping(self) -> bool:
        had_failed = bool(self._target) and self._target["role"] == self.monitor.role
        return had_failed or bool(self.failures.counted) or "torch" in sys.modules

    def finish(self) -> None:
        if self.monitor.is_own_process:
            for loop in self.tracker.stack:
                self._goal.note_exit(loop)
                self._note_exit(loop, is_left=False)
            self._learning.take_stock()
            self._compare_input()
            self._note_input()
            self._focus.end_capture()
            self._focus.inspect(False)
            self.monitor.guard(self._survey_data)
        self.monitor.finish()
        self.monitor.guard(self.tell_needs)

    def _survey_data(self) -> None:
        enquiries = self._focus.inspector and self._focus.inspector.enquiries
        if enquiries and self._plan["shows_values"]:
            observations = (failure.get("observation") for failure in self.failures.all())
            with hooks.suspended():
                enquiries.answer(filter(None, observations), self.project, self._plan["scratch"])

    def tell_needs(self) -> None:
        """Sends the needs apart from the report, which may be kept: variables can hold secrets."""
        if self.monitor.is_own_process and self.failures.counted and "torch" in sys.modules:
            tell(self._folder, f"needs-{os.getpid()}", self._needs.so_far())

    def _stop(self, **facts: Any) -> NoReturn:
        self._facts.update(facts)
        self.finish()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()
        tell(self._folder, "done")
        self.await_end()

    def await_end(self) -> NoReturn:
        """Waits for the server to kill all processes, so a shell script runs no more lines."""
        time.sleep(60)
        os._exit(1)

    def save(self, status: str, with_snapshots: bool) -> None:
        report = self.report(status)
        with storage.admitting_failure(self._folder):
            self.monitor.writer.write_report(report)
        if with_snapshots:
            self.monitor.write_snapshots(report)

    def report(self, status: str) -> dict[str, Any]:
        report, watch, goal = self.monitor.report(status), self._watch, self._goal
        if self._plan["device"] not in (None, "any"):
            report["device"] = self._plan["device"]
        elif devices.cuda_requested():
            report["device"] = "cpu"
        report["replay"] = {
            **self._facts,
            "same_input": goal.same_input,
            "whole_pass": goal.whole_pass,
            "has_loaders": self.tracker.feeds.has_loaders,
            "passes": self._passes.sites,
            "diversions": self._passes.diversions,
            "sweep": self._sweep and self._sweep.facts(),
            "last_turn": goal.last_turn,
            "watched_share": [watch.runs, watch.chances],
            "bad_losses_skipped": watch.bad_losses_skipped,
            "learning": self._learning.facts(),
            "values": self._focus.values,
            "watched_rows": watch.rows,
            "had_gpu": self._plan["had_gpu"],
            "cuda_requested": devices.cuda_requested(),
            "unprotected": self._gaps,
        }
        return report
