"""Checks whether a learning rate schedule fits how often it is stepped."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import median_low
from typing import Literal, NamedTuple

from torchsleuth.rehearsal.gauges.schedules import Rate, Schedule

_MADE_FOR_STEPS = ("CyclicLR", "OneCycleLR")
_FEWEST_UPDATES_IN_AN_EPOCH = 4


class Misfit(NamedTuple):
    """A schedule stepped at the wrong pace. `effect` ends the message; `seen` is the evidence."""

    pace: Literal["often", "seldom", "accumulating"]
    effect: str
    seen: str


@dataclass(frozen=True)
class Cadence:
    schedule: Schedule
    epoch_steps: int

    @cached_property
    def update_gap(self) -> int:
        return max(1, _usual_gap(self.schedule.updates))

    @cached_property
    def gap(self) -> int:
        """The usual number of training steps between two calls of the scheduler."""
        calls = self.schedule.calls
        # A rehearsal skips iterations between the calls of a per-epoch schedule, but none before
        # the first call. So with few calls, the gap before the first one counts too.
        first = (0,) if calls and calls[0] >= _FEWEST_UPDATES_IN_AN_EPOCH and len(calls) < 4 else ()
        return _usual_gap((*first, *calls))

    def misfit(self) -> Misfit | None:
        schedule = self.schedule
        if not self.gap or not schedule.updates or schedule.is_told_when:
            return None
        if schedule.patience is not None:
            return self._impatient(schedule.patience) if self.gap <= self.update_gap else None
        if len(schedule.rates) < 3 or self._peak.rate <= 0:
            return None
        if self.gap <= self.update_gap:
            return self._in_each_micro_batch() or self._too_often()
        is_seldom = self.gap >= _FEWEST_UPDATES_IN_AN_EPOCH * self.update_gap
        return self._too_seldom() if is_seldom else None

    @cached_property
    def _peak(self) -> Rate:
        return max(self.schedule.rates, key=lambda point: point.rate)

    def _at(self, call: float) -> float:
        return [point.rate for point in self.schedule.rates if point.call <= call][-1]

    @cached_property
    def _trough(self) -> Rate | None:
        """Where the rate first stops falling for good, or turns to rise again."""
        rates = self.schedule.rates
        falls = [b for a, b in pairwise(rates) if b.rate < a.rate]
        if not falls:
            return None
        rises = (a for a, b in pairwise(rates) if a.call >= falls[0].call and b.rate > a.rate)
        return next(rises, falls[-1])

    def _dead_from(self, share: float, calls: int) -> Rate | None:
        """Returns the point from which the rate stays at or below `share` of its peak."""
        rates = [point for point in self.schedule.rates if point.call <= calls]
        peak = max(point.rate for point in rates)
        alive = [index for index, point in enumerate(rates) if point.rate > share * peak]
        return rates[alive[-1] + 1] if alive and alive[-1] + 1 < len(rates) else None

    def _in_each_micro_batch(self) -> Misfit | None:
        trough, updates = self._trough, self.schedule.steps / self.update_gap
        if 2 * self.gap > self.update_gap or not trough or self.schedule.kind == "CyclicLR":
            return None
        # A schedule with one cycle per epoch may have the same length by chance.
        if trough.rate > 0.15 * self._peak.rate or abs(trough.call - self.epoch_steps) <= 1:
            return None
        if abs(trough.call - updates) > 0.05 * updates + 2:
            return None
        seen = f"it is stepped {self.update_gap // self.gap} times for each update, and is down to "
        seen += f"{trough.rate:.2g} by step {trough.call * self.gap} of {self.schedule.steps}"
        return Misfit("accumulating", "it is over long before the run", seen)

    def _too_often(self) -> Misfit | None:
        steps, peak = self.schedule.steps, self._peak.rate
        calls, in_epoch = steps // self.gap, self.epoch_steps // self.gap
        epochs = round(steps / self.epoch_steps) if self.epoch_steps else 0
        # Each limit is a share of the peak and a call number. A rate that falls to that share for
        # good by that call has collapsed too early.
        limits = [(0.0, 0.55 * calls), (1e-6, 0.1 * calls)] if calls >= 20 else []
        if epochs >= 3:
            limits += [(0.02, in_epoch + 1), (1e-3, 0.25 * calls)]
        early = (
            dead
            for share, limit in limits
            if (dead := self._dead_from(share, calls)) and dead.call <= limit
        )
        if dead := min(early, key=lambda point: point.call, default=None):
            is_in_first = epochs >= 2 and dead.call <= in_epoch + 1
            when = "within the first epoch" if is_in_first else "long before the run ends"
            call = max(dead.call, in_epoch) if is_in_first else dead.call
            seen = f"from {peak:.3g} to {self._at(call):.2g} by step {call * self.gap} of {steps}"
            return Misfit("often", f"the rate collapses {when}", f"the rate falls {seen}")
        trough = self._trough
        if epochs < 2 or not trough or self.schedule.kind in _MADE_FOR_STEPS:
            return None
        later = [point.rate for point in self.schedule.rates if trough.call < point.call <= calls]
        is_in_epochs = trough.call <= epochs + 1 and 4 * trough.call <= calls
        # One cycle per epoch, or per few epochs, is deliberate.
        is_by_design = in_epoch - 1 <= trough.call and abs(trough.call - epochs) > 1
        if not later or not is_in_epochs or is_by_design or trough.rate > 0.5 * peak:
            return None
        if abs(trough.call - in_epoch) <= 1:
            return None
        seen = f"the rate falls from {peak:.3g} to {trough.rate:.2g} in {trough.call} calls"
        seen += f", and the run has {epochs} epochs of {in_epoch}"
        if max(later) > 0.5 * peak:
            return Misfit("often", "the rate swings up and down every few steps", seen)
        return Misfit("often", f"the schedule is over after {trough.call} steps", seen)

    def _impatient(self, patience: int) -> Misfit | None:
        in_epoch = self.epoch_steps // self.gap
        if self.schedule.steps < 2 * self.epoch_steps or not patience < in_epoch:
            return None
        used = self.schedule.rates_used
        has_fallen = bool(used) and min(used) < used[0]
        if not has_fallen and not (patience <= 20 and 5 * patience <= in_epoch):
            return None
        seen = f"its patience is {patience} calls, and an epoch makes {in_epoch}"
        seen += f"; the rate fell from {used[0]:.3g} to {min(used):.2g}" if has_fallen else ""
        return Misfit("often", "a few noisy batches are enough to cut the rate", seen)

    def _too_seldom(self) -> Misfit | None:
        schedule, peak, trough = self.schedule, self._peak, self._trough
        calls = round(schedule.planned_steps / self.gap)
        in_gap = self.gap // self.update_gap
        highest = max(point.rate for point in schedule.rates if point.call < max(calls, 1))
        top = next(point for point in schedule.rates if point.rate >= 0.99 * peak.rate)
        made = f"the run makes {calls} calls in {schedule.planned_steps // self.update_gap} steps"
        if top.call > calls and top.call >= max(20, in_gap / 2) and 2 * highest <= peak.rate:
            seen = f"the rate gets to {highest:.2g}, and needs {top.call} calls for {top.rate:.3g}"
            return Misfit("seldom", "the warm-up never ends", f"{made}: {seen}")
        if trough is None or trough.rate > 0.15 * peak.rate or trough.call < 3 * calls:
            return None
        for steps in (schedule.steps, schedule.planned_steps):
            updates = steps / self.update_gap
            fits = abs(trough.call - updates) <= 0.05 * updates + 2
            # A staircase that is meant for a longer run may end there by chance.
            is_smooth = len({self._at(updates * part / 8) for part in range(8)}) == 8
            if fits and is_smooth and self._at(updates / 2) > 0.2 * peak.rate:
                seen = f"the rate ends at {self._at(calls):.3g}, and would reach {trough.rate:.2g}"
                seen += f" after {trough.call}"
                return Misfit("seldom", "it gets through only its start", f"{made}: {seen}")
        return None


def _usual_gap(steps: tuple[int, ...]) -> int:
    return median_low([b - a for a, b in pairwise(steps)] or [0])
