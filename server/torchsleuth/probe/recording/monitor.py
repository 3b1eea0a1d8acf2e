"""Follows one process's steps, losses and failures, and takes its snapshots.

Both a recording and a replay use a monitor. An error in it turns snapshots off, and never reaches
the program.
"""

from __future__ import annotations

import ast
import atexit
import functools
import os
import sys
import time
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from threading import get_ident
from typing import Any, Callable, TypeVar, cast

from .. import storage, writers
from ..collectives.job import Job
from ..collectives.whereabouts import Whereabouts
from ..interception import Patches, after_import, hide_own_frames
from ..project import Project
from ..tracking import hooks
from ..tracking.entry import MainScript
from ..tracking.failures import AT_RISK, LOST, Failure, Failures, is_failure
from ..tracking.feeds import Feeds
from ..tracking.importing import Importer
from ..tracking.loops import BOOKKEEPING, Followed, Listener, Loop, LoopTracker
from ..tracking.portability import Originals
from ..tracking.randomness import Seeding
from . import uncompiled
from .capturing import TooLargeError
from .inputs import Inputs
from .losses import Losses
from .ranks import Peers, current_rank
from .report import ReportWriter
from .snapshots import Snapshots
from .stillness import Stillness

Method = TypeVar("Method", bound=Callable[..., None])

NON_FINITE = "non-finite loss"
_DISK_BYTES_PER_SECOND = 100e6
# A killed run keeps only what it last wrote, so the recording is saved periodically.
_SAVE_SECONDS = 60.0
_SAVE_SPACING = 500
_LARGEST_UNASKED = 256 * 2**20


def guarded(method: Method) -> Method:
    """Times a method of the monitor, and turns any exception in it into a note."""

    @functools.wraps(method)
    def safely(self: Monitor, *args: Any) -> None:
        start, spent = time.perf_counter(), self.seconds
        try:
            method(self, *args)
        except Exception as error:
            self._on_fault(error)
        self.seconds = spent + time.perf_counter() - start

    return cast(Method, safely)


class Driver(Listener, ABC):
    """The base of `Recorder` and `Replayer`, which pass the loops' events on to their monitor.

    The monitor calls the methods below wherever the two behave differently.
    """

    @abstractmethod
    def on_torch(self, torch: Any) -> None:
        """The program has imported torch."""

    @abstractmethod
    def on_survived(self, failure: Failure) -> None:
        """The program goes on after a failure that it had not hit before."""

    @abstractmethod
    def on_hang(self, failure: Failure) -> None:
        """The ranks are deadlocked. This is called from another thread."""

    @abstractmethod
    def on_end(self, error: BaseException) -> None:
        """The main script has ended, with `SystemExit` if it ran to its end."""

    @abstractmethod
    def on_still_weights(self, remark: str) -> None:
        """Called at the end of the run. The `remark` is empty if the weights have changed."""

    @abstractmethod
    def finish(self) -> None:
        """The process is about to exit."""

    @abstractmethod
    def is_worth_keeping(self) -> bool:
        """Whether the process leaves a report as it exits."""

    @abstractmethod
    def save(self, status: str, with_snapshots: bool) -> None:
        """Writes the report as it stands."""

    def on_note(self, note: str) -> None:
        """The monitor has added a note to the report."""

    def describe(self, error: BaseException) -> Any:
        """The observation of a failure, if the driver inspects the program."""


class Monitor:
    """`unobserved` hides the monitor's own tensor operations from the inspector.

    With `is_exact`, it waits for each loss's value, and follows every collective and forked rank.
    """

    def __init__(
        self,
        driver: Driver,
        manifest: dict[str, Any],
        folder: str,
        arguments: list[str],
        is_exact: bool = False,
        unobserved: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self._driver, self._manifest = driver, manifest
        self._is_exact, self._unobserved = is_exact, unobserved
        self.project = Project(manifest["root"])
        self.tracker = LoopTracker(driver)
        self.failures = Failures(self.project, self.tracker, driver.describe)
        self.losses = Losses(self.tracker, self.failures.stack)
        self.inputs = Inputs(self.project)
        self.snapshots = Snapshots(self.project, self.tracker)
        self.stillness = Stillness(self.project)
        self.writer = ReportWriter(folder, manifest, self.inputs)
        self.whereabouts = Whereabouts(self.project, self.tracker)
        self.job = Job(folder, self.whereabouts, self.failures, driver.on_hang)
        self.job.is_exact = is_exact
        self.role = storage.role_of(self.project.root, arguments)
        self.seed = int.from_bytes(os.urandom(6), "big")
        self.takes_snapshots = True
        self.notes: list[str] = []
        self.seconds = 0.0
        self.rank: int | None = None
        self._process = os.getpid()
        self._peers: Peers | None = None
        self._suspect: Failure = None
        self.has_trained = False
        self.is_snapshot_due = False
        self._saved_at = time.monotonic()
        self._has_saved_escape = False

    def install(self, importer: Importer) -> None:
        """The `importer` will load the program's source."""
        hooks.tracker = self.tracker
        hooks.publish()
        Seeding(self.seed, self.project).install()
        importer.install()
        originals = Originals(importer.sources)
        originals.install()
        MainScript(self.project, importer, self._driver.on_end).install()
        after_import("torch", self._driver.on_torch)
        # These run in reverse order, after all of the program's own exit handlers.
        for action in (
            originals.lend_hooks,
            self.tracker.stop,
            self._driver.finish,
            self.job.leave,
        ):
            atexit.register(action)
        Patches().wrap(os, "_exit", self._exit_at_once)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.tracker.stop)

    def watch_inputs(self, prepare: Callable[[str, ast.Module], None]) -> Importer:
        """Follows the files that the run opens, and returns an importer that keeps its source."""
        self.inputs.install()
        return Importer(self.project, self.inputs.add_source, prepare)

    def _exit_at_once(self, original: Any, status: int) -> None:
        """Treats `os._exit(0)` as a normal end: programs use it to avoid waiting for threads."""
        if status == 0:
            self.job.leave()
            self._driver.finish()
        original(status)

    @property
    def is_own_process(self) -> bool:
        return os.getpid() == self._process

    @guarded
    def on_torch(self, torch: Any) -> None:
        passing = [*self.losses.install(torch), hooks, LoopTracker, Followed, Feeds]
        closed = [Losses.keep, Loop, Feeds.mark, Feeds.feed_of, hide_own_frames, *BOOKKEEPING]
        after_import("torch._dynamo", lambda dynamo: uncompiled.exempt(dynamo, passing, closed))
        self.inputs.watch_checkpoints(torch)
        self.tracker.feeds.watch_loaders(torch)
        self.job.install(torch, lambda: self.is_own_process or self._adopt_fork())
        compiler = getattr(torch, "compiler", None)
        if hasattr(compiler, "is_dynamo_compiling"):
            hooks.is_compiling = torch.compiler.is_dynamo_compiling
        else:
            after_import("torch._dynamo", _ask_dynamo)

    def _adopt_fork(self) -> bool:
        """Starts following a forked process that has become a rank. False if that is not wanted."""
        if self._is_exact:
            self._process = os.getpid()
            self.writer = ReportWriter(self.writer.folder, self._manifest, self.inputs)
            self.tracker.feeds.thread, self.tracker.listener = get_ident(), self._driver
        return self._is_exact

    @guarded
    def guard(self, action: Callable[[], None]) -> None:
        """Runs a driver's `action`, timed and with its exceptions turned into a note."""
        action()

    def _on_fault(self, error: Exception) -> None:
        self.takes_snapshots = self.is_snapshot_due = False
        if isinstance(error, TooLargeError):
            self.note(f"The run's state is not kept, as {error}; a replay will start from step 0.")
        elif isinstance(error, OSError):
            self.note(f"The recording could not be written in full: {error.strerror or error}.")
        else:
            self.note(f"Snapshots are off after a fault in the recorder: {error!r}.")

    def note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)
            self._driver.on_note(note)

    @guarded
    def take_stock(self) -> None:
        self.check_losses(now=False)
        if not self.has_trained:
            self.has_trained = True
            self._begin()
        elif self._has_saved_escape:
            self.save("running", with_snapshots=False)
        self.stillness.on_step(self.tracker.step)
        if self.takes_snapshots and self.snapshots.is_due(self.rank is not None):
            self.is_snapshot_due = True

    def _begin(self) -> None:
        self.rank = current_rank()
        self.save("running", with_snapshots=False)
        if self.rank is not None:
            self.job.open_ledger()
            self._peers = Peers(self.writer.folder, self.rank, self._save_for_peer)

    @guarded
    def take_snapshot(self) -> None:
        """Takes a snapshot if one is due and the program could be resumed from this point."""
        if self.is_snapshot_due and self.snapshots.can_take():
            self.is_snapshot_due = False
            self.check_losses(now=True)
            if self.losses.is_in_doubt:
                # A new snapshot would evict those from before the suspicious loss.
                return
            self.snapshots.take()
            size = sum(snapshot["size"] for snapshot in self.snapshots.recent)
            wait = max(_SAVE_SECONDS, _SAVE_SPACING * size / _DISK_BYTES_PER_SECOND)
            if time.monotonic() - self._saved_at > wait:
                self.save("running", with_snapshots=True)

    def check_losses(self, now: bool) -> None:
        with self._unobserved():
            self._check_losses(now or self._is_exact)

    def _check_losses(self, now: bool) -> None:
        self.losses.read(now)
        if self.failures.awaited == "":
            # A replay of a non-finite loss inspects only nearby steps, so it must decide early.
            self.losses.hurry()
        if self.losses.non_finite and NON_FINITE not in self.failures.counted:
            origin, loss = self.losses.non_finite
            step = origin.step
            message = f"the loss is {loss} at step {step}"
            failure = self.failures.new(NON_FINITE, "", message, origin.call.frames)
            failure.update(step=step, last_step=step, count=1)
            failure.update(position=origin.position, time=origin.time)
            self.failures.add(failure)
            self._driver.on_survived(failure)

    def on_start(self, loop: Loop) -> None:
        self.whereabouts.on_start(loop)

    def on_exit(self, loop: Loop, error: BaseException | None) -> None:
        if self.job.size > 1:
            self.whereabouts.on_exit(loop)
        if error is not None:
            self._on_escape(error)
        elif loop.trains and loop is self.tracker.stack[0]:
            self.stillness.on_loop_end(self.tracker.step)

    @guarded
    def _on_escape(self, error: BaseException) -> None:
        self.check_losses(now=True)
        self.failures.escape(error)
        if self.failures.escaped and self.has_trained and not self._has_saved_escape:
            # NCCL's watchdog may abort the process while the exception is still propagating.
            self.save("running", with_snapshots=False)

    @guarded
    def on_caught(self, error: BaseException, guards_step: bool, is_named: bool) -> None:
        tracker = self.tracker
        cost = self.failures.cost(error, guards_step, is_named)
        if cost == LOST:
            self.swallow(error)
            if guards_step and not tracker.has_turn_trained:
                tracker.count_backward()
        elif cost == AT_RISK and tracker.at_risk is None:
            self._suspect, tracker.at_risk = self.failures.entry(error), tracker.stack[-1]
        if self._has_saved_escape and not self.failures.escaped:
            self.save("running", with_snapshots=False)

    @guarded
    def on_lost_turn(self) -> None:
        self._count_swallowed(self._suspect)
        self.tracker.count_backward()

    def swallow(self, error: BaseException) -> None:
        known = len(self.failures.counted)
        failure = self.failures.count(error, swallowed=True)
        if len(self.failures.counted) > known:
            self._driver.on_survived(failure)

    def _count_swallowed(self, failure: Failure) -> None:
        known = len(self.failures.counted)
        failure.update(count=failure["count"] + 1, last_step=self.tracker.step, swallowed=True)
        self.failures.add(failure)
        if len(self.failures.counted) > known:
            self._driver.on_survived(failure)

    def keep_run_up(self, failure: Failure) -> None:
        """Saves the snapshots from before a failure, which later ones would evict."""
        self.snapshots.pin(failure["step"])
        self.save("running", with_snapshots=True)

    def note_hang(self, failure: Failure) -> None:
        self.failures.add(failure)
        self.rank = self.job.rank

    def alarm_peers(self) -> None:
        if self._peers:
            self._peers.alarm()

    @guarded
    def on_end(self, error: BaseException) -> None:
        if self.is_own_process:
            self.check_losses(now=True)
            if is_failure(error):
                self.losses.close(has_crashed=True)
                self.check_losses(now=False)
            self.failures.end_with(error)
            if is_failure(error) and self.has_trained:
                # Snapshots are written later, once the traceback has been printed.
                self.save("running", with_snapshots=False)

    @guarded
    def finish(self) -> None:
        if not self.is_own_process or _is_loader_worker():
            return
        self.check_losses(now=True)
        is_fatal = any(
            f["exception"] and not f["swallowed"] for f in self.failures.counted.values()
        )
        uncaught = getattr(sys, "last_value", None)
        if uncaught is not None and not is_fatal:
            self.failures.end_with(uncaught)
        # Counts an error that left a loop, which a launcher such as Hydra may print and swallow.
        self.failures.counted = {failure["key"]: failure for failure in self.failures.all()}
        self.losses.close(has_crashed=bool(self.failures.counted))
        self.check_losses(now=False)
        if self.rank in (None, 0):
            self._driver.on_still_weights(self.stillness.last_word(self.tracker.step))
        if self._driver.is_worth_keeping():
            self.save_at_exit()

    def save_at_exit(self) -> None:
        has_failed, start = bool(self.failures.counted), time.monotonic()
        if has_failed:
            self.alarm_peers()
        is_small = sum(kept["size"] for kept in self.snapshots.kept()) <= _LARGEST_UNASKED
        try:
            self.save("ended", with_snapshots=has_failed or is_small)
        finally:
            if self._peers:
                self._peers.leave()
        if self._peers and has_failed:
            self._peers.wait(time.monotonic() - start)

    @guarded
    def _save_for_peer(self) -> None:
        self.save("ended", with_snapshots=True)

    def save(self, status: str, with_snapshots: bool) -> None:
        self._saved_at = time.monotonic()
        self._has_saved_escape = self.failures.escaped is not None
        self._driver.save(status, with_snapshots)

    def write_snapshots(self, report: dict[str, Any]) -> None:
        self.writer.write_snapshots(report, self.snapshots.kept())

    def report(self, status: str) -> dict[str, Any]:
        torch: Any = sys.modules.get("torch")
        uses_cuda = hasattr(torch, "cuda") and torch.cuda.is_initialized()
        sites = [site for site in list(self.tracker.sites.values()) if site.trains]
        return {
            "status": status,
            "role": self.role,
            "rank": current_rank() if self.rank is None else self.rank,
            "pid": self._process,
            "born": writers.birth(self._process),
            "seed": self.seed,
            "python": sys.executable,
            "torch": getattr(torch, "__version__", None),
            "device": self._manifest["device"] or ("cuda" if uses_cuda else "cpu"),
            "steps": self.tracker.step,
            "data_loops": [site.name for site in sites if site.has_batches],
            "losses": self.losses.curve(),
            "failures": self.failures.all(),
            "notes": self.notes,
            "recorder_seconds": self.seconds,
            "snapshots_taken": self.snapshots.taken,
        }


def _ask_dynamo(dynamo: Any) -> None:
    hooks.is_compiling = getattr(dynamo, "is_compiling", hooks.is_compiling)


def _is_loader_worker() -> bool:
    data: Any = sys.modules.get("torch.utils.data")
    return hasattr(data, "get_worker_info") and data.get_worker_info() is not None
