"""Shortens the loops that train."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..tracking.loops import Loop
from .stage import Stage

_STEPS_IN_A_LOOP = 24
_MOST_STEPS = 100


class Pacer:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._tracker = stage, stage.tracker

    @property
    def has_seen_enough(self) -> bool:
        return self._tracker.step >= _MOST_STEPS

    def start(self, loop: Loop) -> None:
        if loop.iterator is not None:
            loop.iterator = self._shortened(loop, loop.iterator)

    def _shortened(self, loop: Loop, iterator: Any) -> Iterator[Any]:
        while loop.index < 3 or self._tracker.step - loop.first_step < _STEPS_IN_A_LOOP:
            try:
                yield next(iterator)
            except StopIteration:
                return
        self._stage.tell("on_skip", loop)
