"""Decides at which steps a replay is inspected, and at which it captures each line's values."""

from __future__ import annotations

import time
from typing import Any

from ..project import Project
from ..tracking.loops import LoopTracker
from .goal import Goal

# With no known step to aim at, the first steps are inspected: that is where most runs fail.
_EARLY_STEPS = 20
_EARLY_SECONDS = 8.0


class Focus:
    """`since` is the step at which inspection began, or None. `values` are those captured."""

    def __init__(
        self, plan: dict[str, Any], project: Project, tracker: LoopTracker, goal: Goal
    ) -> None:
        self._plan, self._target, self._cursor = plan, plan["target"], plan["cursor"]
        self._project, self._tracker, self._goal = project, tracker, goal
        self._capture: Any = None
        self._early_until = float("inf")
        self._is_insistent = False
        self.inspector: Any = None
        self.since: int | None = None
        self.values: Any = None

    @property
    def has_seen_whole_step(self) -> bool:
        return self.since is not None and (self.since == 0 or self.since < self._tracker.step)

    @property
    def _is_exploring(self) -> bool:
        """Whether the failing step is unknown. Values are then captured at each early step."""
        return self._target is None and not self._cursor

    def on_torch(self) -> None:
        self._early_until = time.process_time() + _EARLY_SECONDS
        if self._cursor and not (self._target and self._target["step"]):
            self._start_capture()

    def on_step(self) -> None:
        if self._is_exploring:
            self._drop_capture()
        elif self._capture is not None:
            self._goal.has_seen_line = self._capture.seen
            if self._capture.seen:
                self.end_capture()
        self.steer()

    def inspect(self, wanted: bool) -> None:
        if wanted and self.since is None and self.inspector:
            self.since = self._tracker.step
            self.inspector.start()
        elif not wanted and self.since is not None:
            self.since = None
            self.inspector.stop()

    def insist(self) -> None:
        """Inspects every step from here on."""
        self._is_insistent = True
        self.inspect(True)

    def steer(self) -> None:
        step = self._tracker.step
        is_early = step < _EARLY_STEPS and time.process_time() < self._early_until
        if self._target is None:
            self.inspect(is_early or self._plan["until"] == "line")
        elif not self._is_insistent:
            self.inspect(self._goal.is_close or (is_early and step < self._target["step"]))
        if self._is_exploring and not is_early:
            self._drop_capture()
        is_there = (self._is_exploring and is_early) or self._goal.has_arrived
        if is_there and self._capture is None and self._plan["shows_values"]:
            self._start_capture()

    def _start_capture(self) -> None:
        cursor = self._cursor
        place = (self._project.absolute(cursor["path"]), cursor["line"]) if cursor else ()
        self._capture = self.inspector.capture(*place)

    def _drop_capture(self) -> None:
        if self._capture is not None:
            self._capture.close()
            self._capture = None

    def end_capture(self) -> None:
        if self._capture is not None and self.values is None:
            self.values = self._capture.close()
