"""Records one process of a real run, at as little cost to it as possible."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from .. import storage
from ..tracking.failures import Failure
from ..tracking.loops import Loop
from .monitor import Driver, Monitor
from .snapshots import FEWEST_STEPS_APART


class Recorder(Driver):
    def __init__(self, manifest: dict[str, Any], folder: str, arguments: list[str]) -> None:
        self._monitor = Monitor(self, manifest, folder, arguments)
        self._device, self._folder = manifest["device"], folder
        self._has_remarked = False

    def install(self) -> None:
        if self._device:
            from .. import devices

            devices.install(self._device)
        self._monitor.install(self._monitor.watch_inputs(lambda path, tree: None))

    def on_torch(self, torch: Any) -> None:
        self._monitor.on_torch(torch)

    def on_start(self, loop: Loop) -> None:
        self._monitor.on_start(loop)

    def on_turn(self, loop: Loop) -> None:
        self._monitor.take_snapshot()
        self.wants_turns = self._monitor.is_snapshot_due

    def on_step(self) -> None:
        monitor = self._monitor
        monitor.failures.escaped = None
        # The CPU's caches are cold between steps, so even a little Python here is measurable.
        if not monitor.has_trained or monitor.tracker.step % FEWEST_STEPS_APART == 0:
            monitor.take_stock()
            self.wants_turns = monitor.is_snapshot_due

    def on_exit(self, loop: Loop, error: BaseException | None) -> None:
        self._monitor.on_exit(loop, error)

    def on_caught(self, error: BaseException, guards_step: bool, is_named: bool) -> None:
        self._monitor.on_caught(error, guards_step, is_named)

    def on_lost_turn(self) -> None:
        self._monitor.on_lost_turn()

    def on_survived(self, failure: Failure) -> None:
        self._monitor.keep_run_up(failure)

    def on_hang(self, failure: Failure) -> None:
        self._monitor.guard(lambda: self._save_hang(failure))

    def _save_hang(self, failure: Failure) -> None:
        """Saves at once, since the hung run is not stopped and may be killed at any time."""
        monitor = self._monitor
        monitor.note_hang(failure)
        monitor.save("running", with_snapshots=False)
        monitor.note(f"{failure['exception']}: {failure['message']}")
        monitor.alarm_peers()
        monitor.save("running", with_snapshots=True)

    def on_end(self, error: BaseException) -> None:
        self._monitor.on_end(error)

    def finish(self) -> None:
        self._monitor.finish()

    def on_note(self, note: str) -> None:
        _print(note)

    def on_still_weights(self, remark: str) -> None:
        """Only prints the remark. A replay would repeat a note even after the fault was fixed."""
        if remark and not self._has_remarked:
            self._has_remarked = True
            _print(remark)

    def is_worth_keeping(self) -> bool:
        monitor, has_torch = self._monitor, "torch" in sys.modules
        was_asked = os.path.exists(os.path.join(self._folder, storage.MANIFEST))
        has_failed = bool(monitor.failures.counted) and (was_asked or has_torch)
        return has_failed or monitor.has_trained or (was_asked and has_torch)

    def save(self, status: str, with_snapshots: bool) -> None:
        monitor = self._monitor
        report = monitor.report(status)
        try:
            monitor.writer.write_report(report)
        except OSError:
            if status == "ended" and not report["failures"]:
                # A report left as `running` would make this healthy run look killed.
                monitor.writer.withdraw()
            raise
        if with_snapshots:
            monitor.write_snapshots(report)


def _print(note: str) -> None:
    # Unbuffered, since a flush that fails at exit on a full disk would change the exit code.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        stream: Any = sys.__stderr__
        os.write(stream.fileno(), f"torchsleuth: {note}\n".encode(errors="replace"))
