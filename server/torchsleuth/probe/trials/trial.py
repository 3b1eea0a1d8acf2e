"""Runs one process of a trial: a replay of which only the outcome is wanted."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import sys
from typing import Any, NoReturn

from ..resuming.messages import tell
from ..resuming.replayer import Replayer
from ..secrecy.known import KNOWN
from ..secrecy.reports import without_secrets
from ..tracking.failures import is_failure
from ..tracking.importing import Importer
from .compiling import CachingImporter

_DATA_LIMIT = 2


class Trial(Replayer):
    """The plan's `trial` has its `memory` in bytes, and in a warm process a `compiled` folder."""

    def __init__(self, plan: dict[str, Any], arguments: list[str], is_fork: bool) -> None:
        super().__init__(plan, arguments)
        self._is_fork = is_fork
        self._has_reported = self._has_ended_well = False
        compiled = plan["trial"].get("compiled")
        self._importer = CachingImporter(self.project, self.prepare, self._variant, compiled)

    def install(self) -> None:
        if sys.platform == "linux":
            _bound_memory(self._plan["trial"]["memory"])
        if self._is_fork:
            atexit.register(self._skip_teardown)
        super().install()

    def install_inspector(self) -> None:
        """Installs no inspector, since a trial's values are never shown."""

    def watch_inputs(self) -> Importer:
        return self._importer

    def _variant(self, path: str) -> object:
        watch, guards = self._plan["watch"], (self._target or {}).get("guards", {})
        return watch if watch.get("path") == path else None, guards.get(path) or None

    def tell_needs(self) -> None:
        """Saves only the user's module locations: the warm process knows the other needs."""
        if self._is_fork and self.monitor.is_own_process:
            self._importer.keep_what_was_found()

    def save(self, status: str, with_snapshots: bool) -> None:
        """Writes the last report, and the first in case the process dies without warning."""
        if status == "ended" or not self._has_reported:
            self._has_reported = True
            report = {**self.report(status), "files": {}, "created": [], "snapshots": []}
            # Secrets are removed as in the recorded failure, so that the two compare equal.
            tell(self._folder, f"process-{os.getpid()}.json", without_secrets(report, KNOWN))

    def print_error(self, error: BaseException) -> None:
        """Prints nothing, since the error is in the report."""

    def on_end(self, error: BaseException) -> None:
        self._has_ended_well = isinstance(error, SystemExit) and not is_failure(error)
        super().on_end(error)

    def await_end(self) -> NoReturn:
        if self._is_fork:
            os._exit(0)
        super().await_end()

    def _skip_teardown(self) -> None:
        """Exits at once, since shutting torch down takes longer than most trials do."""
        if self._has_ended_well and self.monitor.is_own_process:
            os._exit(0)


def _bound_memory(size: int) -> None:
    """Limits memory so a huge allocation fails at once, and has the OOM killer pick this first."""
    # Not `import resource`, which may find a module of the project's.
    libc, limits = ctypes.CDLL(None), (ctypes.c_ulong * 2)()
    if libc.getrlimit(_DATA_LIMIT, limits) == 0:
        limits[0] = min(limits[0], size)
        libc.setrlimit(_DATA_LIMIT, limits)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", 0) as file:
        file.write(b"1000")
