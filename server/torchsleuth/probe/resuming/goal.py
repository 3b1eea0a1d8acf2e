"""Decides when a replay has seen enough."""

from __future__ import annotations

import re
import time
from typing import Any

from ..tracking.loops import FEW_STEPS, Loop, LoopTracker

# The inspector is on for this many steps either side of the failing one.
MARGIN = 2
_EPOCHS = re.compile(r":\w*epoch\w*:\d+$|\.fit_loop:|\._internal_run", re.IGNORECASE)
_FALLOUT_SECONDS = 15.0


class Goal:
    """`until` is `step` (just past the target's), `verdict`, `line` (the cursor's) or `end`.

    A run that judges an edit lasts for the target's `patience`, in seconds from the first step, but
    not past its `deadline`. It must reach the failing step, unless the target `is_cleared`, which
    means that the step has already passed from a snapshot.
    """

    def __init__(self, until: str, target: dict[str, Any] | None, tracker: LoopTracker) -> None:
        self._until, self._target, self._tracker = until, target, tracker
        self.same_input = False
        self.whole_pass = False
        self.has_seen_line = False
        self.last_turn: int | None = None
        self.rows = 0
        self._failed: tuple[int, float] | None = None
        self._first_whole_epoch: dict[Loop, int] = {}
        self._patience: float | None = target.get("patience") if target else None
        self._began: float | None = None

    @property
    def is_close(self) -> bool:
        return self._target is not None and abs(self._tracker.step - self._target["step"]) <= MARGIN

    @property
    def has_arrived(self) -> bool:
        """Whether this is the target's step, and not the set-up that comes before step 0."""
        target, tracker = self._target, self._tracker
        if target is None or tracker.step < target["step"]:
            return False
        outermost = [site for site, _, _ in target["position"][:1]]
        return tracker.step > 0 or any(loop.site.name in outermost for loop in tracker.stack)

    @property
    def patience_spent(self) -> float:
        """The share of the patience that is used up, from 0 to 1."""
        spent = 0.0 if self._began is None else time.time() - self._began
        return spent / max(spent + self.seconds_left, 1e-9)

    @property
    def seconds_left(self) -> float:
        if self._target is None or self._patience is None:
            return float("inf")
        end = (self._began or time.time()) + self._patience
        return max(0.0, float(min(end, self._target["deadline"]) - time.time()))

    @property
    def may_skip_steps(self) -> bool:
        """Steps before the failing one are never skipped, since they may be what causes it."""
        target = self._target
        if target is None or self._failed is not None or self.is_close:
            return False
        return bool(target.get("is_cleared")) or self._is_past_step(target)

    def note_failure(self, step: int) -> None:
        """Notes a survived failure. The replay goes on briefly, to see its fallout."""
        target = self._target
        is_old = target and target["tolerates_earlier"] and step < target["step"] - MARGIN
        if self._failed is None and not is_old:
            self._failed = (step, time.monotonic())

    def note_exit(self, loop: Loop) -> None:
        target = self._target
        if target is None:
            return
        if loop.site.name == target["data_loop"]:
            is_long = self._tracker.step - loop.first_step >= FEW_STEPS
            self.whole_pass |= loop.exhausted and is_long and not loop.resumed
        if target["position"] and loop.position[:2] == target["position"][0][:2]:
            self.last_turn = loop.index - loop.exhausted
            self._count_epochs()

    def _count_epochs(self) -> None:
        """Counts a whole epoch as a pass over the data, for programs that slice batches by hand."""
        stack = self._tracker.stack
        if stack and stack[0].trains and _EPOCHS.search(stack[0].site.name):
            start = stack[0].index + any(loop.resumed for loop in stack[1:])
            first = self._first_whole_epoch.setdefault(stack[0], start)
            self.whole_pass |= stack[0].index > first

    def is_met(self) -> bool:
        step, target = self._tracker.step, self._target
        self._began = self._began or time.time()
        self._count_epochs()
        if self._failed is not None:
            first, since = self._failed
            is_past = target is not None and step > max(first + MARGIN, target["last_step"])
            return is_past or time.monotonic() - since > _FALLOUT_SECONDS
        if self._until == "line":
            return self.has_seen_line
        if target is None or self._until == "end":
            return False
        if self._patience is not None:
            is_there = target.get("is_cleared") or self._is_past_step(target)
            return bool(is_there) and self.seconds_left <= 0
        if step <= target["step"] + MARGIN:
            return False
        has_covered = self.whole_pass and self._is_in_later_turn(target)
        return self._until == "step" or self.same_input or has_covered

    def _is_past_step(self, target: dict[str, Any]) -> bool:
        """Whether the failing step is behind us. Smaller batches need more steps to get there."""
        rows_then = target.get("watched_rows", 0)
        stretch = 1 if self.same_input or not self.rows else max(1, rows_then / self.rows)
        return bool(self._tracker.step >= (target["step"] + 1) * stretch + MARGIN)

    def _is_in_later_turn(self, target: dict[str, Any]) -> bool:
        now, then = self._tracker.position[:1], target["position"][:1]
        return bool(now and then and now[0][:2] == then[0][:2] and now[0][2] > then[0][2])
