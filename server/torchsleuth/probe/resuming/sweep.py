"""Continues the test of an edit through the rest of the data, within the time allowed."""

from __future__ import annotations

import time
from typing import Any, Callable

from ..interception import Patches
from ..tracking.loops import FEW_STEPS, Loop, LoopTracker
from .focus import Focus
from .goal import Goal
from .passes import Passes, length_of
from .skimming import Skimmer

# The share of the time in which no batch is skipped, as some failures build up over real steps.
_SHARE_FOR_REAL_STEPS = 0.4


class Sweep:
    """Follows the loop named `data_loop`, or else the first loader used after step 0.

    `turns` counts the batches covered in the furthest pass, out of `length`. `stop` ends the
    replay.
    """

    def __init__(
        self,
        data_loop: str | None,
        tracker: LoopTracker,
        goal: Goal,
        focus: Focus,
        stop: Callable[[], None],
    ) -> None:
        self._focus = focus
        self._data_loop, self._tracker, self._goal, self._stop = data_loop, tracker, goal, stop
        self._skimmer = Skimmer(tracker, self._is_short_of_time, self._on_skip, self._on_end)
        self._loop: Loop | None = None
        self._dataset: Any = None
        self._began = (0.0, 0)
        self._turns = self._length = 0
        self._is_finished = False
        self._has_ended_short = False
        self.may_skim = True

    def install(self, torch: Any) -> None:
        if self._data_loop is None:
            Patches().wrap(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", self._next)

    def start(self, loop: Loop, passes: Passes) -> None:
        is_data = loop.site.name == self._data_loop and loop.iterator is not None
        if is_data and not self._is_finished:
            self._begin(passes.length(loop), loop.index + 1)
            self._loop, loop.iterator = loop, self._skimmer.over(loop.iterator)

    def end(self, loop: Loop) -> None:
        if loop is self._loop:
            self._turns = loop.index + 1 - loop.exhausted
            self._is_finished, self._loop = loop.exhausted and not loop.resumed, None

    def _begin(self, length: int, turns: int) -> None:
        self._length, self._turns, self._began = length, turns, (time.monotonic(), turns)

    def _next(self, original: Any, iterator: Any) -> Any:
        """Wraps a loader's `__next__`, for frameworks whose loops do not expose their batches."""
        if self._dataset is None and self._tracker.step:
            self._dataset = iterator._dataset
            self._begin(length_of(iterator), iterator._num_yielded)
        if iterator._dataset is not self._dataset or self._is_finished:
            return original(iterator)

        def source() -> Any:
            batch = original(iterator)
            self._turns = iterator._num_yielded
            self._is_finished = self._turns == self._length and not self._skimmer.skipped
            return batch

        return self._skimmer.draw(source)

    def _is_short_of_time(self) -> bool:
        goal = self._goal
        if not self.may_skim or self._has_ended_short or not goal.may_skip_steps:
            return False
        turns = self._loop.index if self._loop else self._turns
        if self._skimmer.skipped:
            return True
        since, first_turn = self._began
        if turns - first_turn < FEW_STEPS or goal.patience_spent < _SHARE_FOR_REAL_STEPS:
            return False
        if not self._length:
            return True
        needed = (time.monotonic() - since) / (turns - first_turn) * (self._length - turns)
        return needed > goal.seconds_left

    def _on_skip(self) -> None:
        # Inspects every step from now on, as reaching a failure a second time would take long.
        self._focus.insist()
        self._tracker.step += 1
        if self._loop:
            self._loop.index += 1
        if self._goal.seconds_left <= 0:
            self._stop()

    def _on_end(self) -> None:
        self._has_ended_short = bool(self._skimmer.skipped)
        self._is_finished |= self._loop is None

    def facts(self) -> dict[str, Any]:
        return {
            "first_turn": self._began[1] if self._data_loop else 0,
            "turns": self._turns,
            "length": self._length,
            "skipped": self._skimmer.skipped,
            "is_finished": self._is_finished,
            "has_ended_short": self._has_ended_short,
        }
