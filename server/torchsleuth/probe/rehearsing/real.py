"""Tracks where the real, unshortened run would be, and how many steps it would take."""

from __future__ import annotations

from ..tracking.loops import FEW_STEPS, Loop, LoopTracker
from .pacing.course import Course


class RealRun:
    """Each count includes what was left out. One that is not known is 0.

    `total_steps` is foreseen once the outermost loop has had a turn or two, and exact at the end.
    `epoch_steps` is that of the first pass through an inner loop that trains.
    """

    def __init__(self, tracker: LoopTracker) -> None:
        self._tracker = tracker
        self.courses: dict[Loop, Course] = {}
        self.skipped_steps = self.skipped_updates = 0
        self.foreseen_steps = self.epoch_steps = 0
        # The step after each skip, as it is counted here and in the real run.
        self.landings: list[tuple[int, int]] = []

    @property
    def step(self) -> int:
        return self._tracker.step + self.skipped_steps

    @property
    def total_steps(self) -> int:
        return max(self.foreseen_steps, self.step)

    def turn(self, loop: Loop) -> int:
        return loop.index

    def turns(self, loop: Loop) -> int:
        """Returns a running loop's total turns, from its sources' lengths, or 0 if unknown."""
        left = self.courses[loop].turns_left() if loop in self.courses else None
        return 0 if left is None else self.turn(loop) + 1 + left

    def note_skip(self, steps: int, updates: int) -> None:
        self.skipped_steps += steps
        self.skipped_updates += updates
        self.landings.append((self._tracker.step, self.step))

    def note_pass(self, loop: Loop) -> None:
        began = next((b - a for a, b in reversed(self.landings) if a <= loop.first_step), 0)
        steps = self.step - loop.first_step - began
        if loop is self._tracker.stack[0]:
            self.foreseen_steps = 0
        elif steps >= FEW_STEPS and not self.epoch_steps:
            self.epoch_steps = steps
