"""Decides when to take a snapshot, and keeps the last two."""

from __future__ import annotations

import contextlib
import gc
import os
import time
from collections.abc import Iterator
from typing import Any

from ..project import Project
from ..tracking import randomness
from ..tracking.loops import FEW_STEPS, Tracker
from .capturing import Baseline, Capture
from .state import scopes

Snapshot = Any

_SPACING = 250.0
FEWEST_STEPS_APART = 4
_COPY_BYTES_PER_SECOND = 2e9
_LARGEST_BUDGET = 4096 * 2**20


def _setting(name: str, default: float) -> float:
    try:
        return max(0.0, float(os.environ[name]))
    except (KeyError, ValueError):
        return default


def _memory_budget() -> int:
    """For one snapshot. Two are held, and the ranks on a machine share its memory."""
    memory = 8 * _LARGEST_BUDGET
    with contextlib.suppress(AttributeError, OSError, ValueError):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError), open(limit, encoding="ascii") as file:
            memory = min(memory, int(file.read()))
    share = memory / 8 / max(1.0, _setting("LOCAL_WORLD_SIZE", 1))
    return int(_setting("TORCHSLEUTH_SNAPSHOT_MB", min(share, _LARGEST_BUDGET) / 2**20) * 2**20)


class Snapshots:
    """`pinned` are those from before a failure that the program survived."""

    def __init__(self, project: Project, tracker: Tracker) -> None:
        self._project, self._tracker = project, tracker
        self._spacing = _setting("TORCHSLEUTH_SNAPSHOT_SPACING", _SPACING)
        self._budget = _memory_budget()
        self._baseline = Baseline()
        self._outermost: object = None
        self._last_step, self._last_time, self._wait = 0, 0.0, 0.0
        self.recent: list[Snapshot] = []
        self.pinned: list[Snapshot] = []
        self.taken = 0

    def is_due(self, in_step_with_ranks: bool) -> bool:
        tracker = self._tracker
        if not tracker.stack or tracker.stack[0] is not self._outermost:
            return bool(tracker.stack)
        steps, waited = tracker.step - self._last_step, time.perf_counter() - self._last_time
        if not in_step_with_ranks:
            return waited >= self._wait and steps > 1
        # Ranks must resume from one step, but cannot confer. Multiples of powers of two coincide.
        wanted = max(FEWEST_STEPS_APART, int(self._wait * steps / max(waited, 1e-9)))
        return tracker.step % (1 << (wanted - 1).bit_length()) == 0

    def can_take(self) -> bool:
        stack = self._tracker.stack
        span = max(stack[-1].site.longest, self._tracker.step - stack[-1].first_step)
        is_long = len(stack) == 1 or span >= FEW_STEPS
        return stack[-1].trains and is_long and all(loop.feed for loop in stack)

    def take(self) -> None:
        start, start_busy = time.perf_counter(), time.process_time()
        with _no_collection():
            unpaid = self._capture()
            self._last_step, self._last_time = self._tracker.step, time.perf_counter()
            # Time spent waiting for a busy processor says nothing about the next snapshot.
            cost = min(self._last_time - start, time.process_time() - start_busy)
        self._wait = self._spacing * (cost + unpaid)

    def _capture(self) -> float:
        """The first time in a loop only measures, and returns how long copying would have taken."""
        tracker = self._tracker
        measuring = tracker.stack[0] is not self._outermost
        if measuring:
            self._outermost, self._baseline = tracker.stack[0], Baseline()
        del self.recent[:-1]
        capture = Capture(self._baseline, tracker.feeds, self._budget, measuring)
        state = {name: capture.variables(values) for name, _, values in scopes(self._project)}
        tracker.feeds.generators = capture.generators
        if measuring:
            return capture.size / _COPY_BYTES_PER_SECOND
        self.recent.append(self._snapshot(state, capture.size))
        self.taken += 1
        return 0.0

    def _snapshot(self, state: dict[str, Any], size: int) -> Snapshot:
        tracker = self._tracker
        return {
            "step": tracker.step,
            "size": size,
            "position": tracker.position,
            "marks": [dict(loop.feed.marks if loop.feed else {}) for loop in tracker.stack],
            "random": randomness.capture({}),
            "scopes": state,
        }

    def pin(self, step: int) -> None:
        """Keeps the way back to a failure at `step` for as long as the program goes on."""
        earlier = [snapshot for snapshot in self.recent if snapshot["step"] < step - 1]
        self.pinned = self.pinned or earlier[-1:]

    def kept(self) -> list[Snapshot]:
        return list({snapshot["step"]: snapshot for snapshot in self.pinned + self.recent}.values())


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Many new nodes would set off a collection of the whole heap, at many times their cost."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
