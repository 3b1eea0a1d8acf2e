"""Decides when to take a snapshot, and keeps the last two."""

from __future__ import annotations

import os
import sys
import time
from typing import Any

from .. import peeking
from ..collecting import uncollected
from ..interception.capture import is_capturing_graph
from ..project import Project, callers
from ..secrecy.known import KNOWN
from ..tracking import randomness
from ..tracking.loops import FEW_STEPS, LoopTracker
from .baseline import Baseline
from .capturing import PostponedError, StateCapture
from .contents import Contents, CopyError
from .memory import Memory
from .modes import NoModes
from .packing import Packer
from .spool import CHUNK, Spool, TooLargeError, allowance
from .state import scopes

Snapshot = Any  # Its `step`, `position` and `size`, and the `spool` that holds it.

_SPACING = 250.0
FEWEST_STEPS_APART = 4
_COPY_BYTES_PER_SECOND = 2e9
_LARGEST_BUDGET = 4096 * 2**20
_WATCH_SECONDS = 1.0
_LEAST_PATIENCE_SECONDS = 0.1


def _setting(name: str, default: float) -> float:
    try:
        return max(0.0, float(os.environ[name]))
    except (KeyError, ValueError):
        return default


def _budget(memory: int) -> int:
    """Returns one snapshot's size limit. A machine's ranks share its memory, in a replay too."""
    share = memory / 8 / max(1.0, _setting("LOCAL_WORLD_SIZE", 1))
    return int(_setting("TORCHSLEUTH_SNAPSHOT_MB", min(share, _LARGEST_BUDGET) / 2**20) * 2**20)


class Snapshots:
    """`pinned` holds the snapshot from before a failure that the program survived."""

    def __init__(self, project: Project, tracker: LoopTracker) -> None:
        self._project, self._tracker = project, tracker
        self._spacing = _setting("TORCHSLEUTH_SNAPSHOT_SPACING", _SPACING)
        self._memory: Memory | None = None
        self._watched_at = 0.0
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
        now = time.perf_counter()
        if now - self._watched_at > _WATCH_SECONDS:
            self._watched_at = now
            self._make_room()
        steps, waited = tracker.step - self._last_step, now - self._last_time
        if not in_step_with_ranks:
            return waited >= self._wait and steps > 1
        # All ranks need a snapshot of the same step, without communicating. Each rounds its
        # interval up to a power of two, so their steps coincide.
        wanted = max(FEWEST_STEPS_APART, int(self._wait * steps / max(waited, 1e-9)))
        return tracker.step % (1 << (wanted - 1).bit_length()) == 0

    def _make_room(self) -> None:
        """Moves snapshots to disk if the run has grown and now needs their memory."""
        spools = [kept["spool"] for kept in self.kept() if kept["spool"].held > CHUNK]
        for spool in spools:
            if self._memory and spool.held > allowance(self._memory.room()):
                spool.spill()

    def can_take(self) -> bool:
        stack = self._tracker.stack
        span = max(stack[-1].site.longest, self._tracker.step - stack[-1].first_step)
        is_long = len(stack) == 1 or span >= FEW_STEPS
        is_resumable = stack[-1].trains and is_long and all(loop.feed for loop in stack)
        return is_resumable and not is_capturing_graph()

    def take(self) -> None:
        start, start_busy = time.perf_counter(), time.process_time()
        self._memory = self._memory or Memory()
        is_first = self._tracker.stack[0] is not self._outermost
        del self.recent[:-1]
        room, dearness = self._memory.room(), 1
        spool = None if is_first else Spool(self._project.root, self._memory, allowance(room))
        contents = Contents(spool, _budget(room.total), workspace=room.free // 4)
        with uncollected(), NoModes():
            try:
                self._capture(contents, spool)
            except PostponedError:
                dearness = 2
            except CopyError:
                # The snapshot is useless without its weights, and an incomplete baseline is redone.
                self._outermost = None if is_first else self._outermost
            except MemoryError:
                raise TooLargeError("too little memory is free") from None
            self._last_step, self._last_time = self._tracker.step, time.perf_counter()
            # Counts CPU time, as waiting for a busy CPU does not predict the next snapshot's cost.
            busy = time.process_time() - start_busy + (spool.disk_seconds if spool else 0.0)
        unpaid = contents.size / _COPY_BYTES_PER_SECOND if is_first else 0.0
        self._wait = self._spacing * (dearness * min(self._last_time - start, busy) + unpaid)

    def _capture(self, contents: Contents, spool: Spool | None) -> None:
        """The first time in a loop there is no `spool`, and the state is only measured."""
        tracker = self._tracker
        if spool is None:
            self._outermost, self._baseline = tracker.stack[0], self._new_baseline()
        # Allows twice the time that the wait since the last snapshot justifies, which keeps
        # abandoned attempts cheap.
        earned = 2 * (time.perf_counter() - self._last_time) / max(self._spacing, 1e-9)
        patience = max(earned, _LEAST_PATIENCE_SECONDS)
        capture = StateCapture(self._baseline, tracker.feeds, contents, spool is None, patience)
        found = scopes(self._project)
        variables = {name: capture.variables(peeking.named(own), name) for name, _, own in found}
        tracker.feeds.generators = capture.generators
        if spool is None:
            return
        place = {"step": tracker.step, "position": tracker.position}
        marks = [dict(loop.feed.marks if loop.feed else {}) for loop in tracker.stack]
        state = {**place, "marks": marks, "random": randomness.capture({}), "scopes": variables}
        chunks = Packer(contents, refused=lambda chunk: False).pack(state)
        contents.add_bytes(" ".join(str(chunk.index) for chunk in chunks).encode())
        if spool.held < spool.size:
            spool.spill()
        self.recent.append({**place, "size": spool.size, "spool": spool})
        self.taken += 1

    def _new_baseline(self) -> Baseline:
        KNOWN.learn_environment(os.environ)
        baseline = Baseline()
        for frame in callers(sys._getframe()):
            if self._project.relative(frame.f_code.co_filename):
                baseline.add_code(frame.f_code)
        for namespace in self._project.modules().values():
            baseline.add_definitions(namespace)
        return baseline

    def pin(self, step: int) -> None:
        """Keeps a snapshot from before the failure at `step` for the rest of the run."""
        earlier = [snapshot for snapshot in self.recent if snapshot["step"] < step - 1]
        self.pinned = self.pinned or earlier[-1:]

    def kept(self) -> list[Snapshot]:
        return list({snapshot["step"]: snapshot for snapshot in self.pinned + self.recent}.values())
