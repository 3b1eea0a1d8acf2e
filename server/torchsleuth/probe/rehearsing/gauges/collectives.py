"""Counts a rank's collectives, and the length of streams that were left before their end."""

from __future__ import annotations

import time
from typing import Any

from ...collectives import calls
from ...recording.ranks import current_rank
from ...tracking import randomness
from ...tracking.loops import Loop
from ..gauge import Gauge

_COUNTING_SECONDS = 2.0


class Collectives(Gauge):
    """Shortening preserves known differences in length, so uneven ranks still hang."""

    name = "collectives"

    def install(self, torch: Any) -> None:
        self._torch = torch
        self._rank: int | None = None
        self._count = self._exchanges = 0
        self._has_drawn_together = False
        self._with_collectives: set[str] = set()
        self._streams: dict[str, dict[str, Any]] = {}
        calls.listeners.append(self._hear)

    def _hear(self, collective: calls.Collective) -> None:
        tracker = self.stage.tracker
        if self._rank is None:
            self._rank = current_rank()
        if collective.is_between_two:
            self._exchanges += 1
            return
        self._count += 1
        self._has_drawn_together |= tracker.feeds.current is not None and bool(tracker.step)
        self._with_collectives.update(loop.site.name for loop in tracker.stack)

    def on_step(self) -> None:
        if self._rank is None:
            self._rank = current_rank()

    def on_skip(self, loop: Loop) -> None:
        course, site = self.stage.real.courses.get(loop), loop.site.name
        if site in self._streams or site not in self._with_collectives or self._has_drawn_together:
            return
        streams = [s for s in course.streams() if s.is_decisive] if course else []
        if course and course.route.was_left and len(streams) == 1 and not self._is_joining():
            rest = self._rest(streams[0].iterator)
            length = None if rest is None else loop.index + rest
            self._streams[site] = {"loop": course.route.place, "length": length}

    def _is_joining(self) -> bool:
        configs = (vars(module).get("_join_config") for module in self.stage.cast.modules)
        return any(getattr(config, "enable", False) for config in configs)

    def _rest(self, stream: Any) -> int | None:
        """Drains the stream and returns its remaining length, or None if it does not end soon."""
        generators = self.stage.tracker.feeds.generators
        state, deadline = randomness.capture(generators), time.monotonic() + _COUNTING_SECONDS
        count = 0
        try:
            while time.monotonic() < deadline:
                next(stream)
                count += 1
        except Exception as error:
            return count if isinstance(error, StopIteration) else None
        finally:
            randomness.apply(state, generators)
        return None

    def reading(self) -> dict[str, Any] | None:
        if self._rank is None:
            return None
        return {
            "rank": self._rank,
            "is_followed": calls.can_follow(self._torch),
            "count": self._count,
            "exchanges": self._exchanges,
            "streams": list(self._streams.values()),
        }
