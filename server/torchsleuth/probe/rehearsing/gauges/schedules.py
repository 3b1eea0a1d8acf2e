"""How often each scheduler is stepped, and the rates that this gives over the real run."""

from __future__ import annotations

import weakref
from typing import Any

from ...interception import Patches, after_import
from ..cycle import projection
from ..cycle.hearing import heard
from ..cycle.watched import weights_of
from ..gauge import Gauge
from ..stage import Stage

_MOST_SCHEDULES = 8
_MOST_CALLS = 256


class _Schedule:
    """Steps are counted as in the real run."""

    def __init__(self, scheduler: Any, step: int) -> None:
        self.scheduler = weakref.ref(scheduler)
        self.optimizer = weakref.ref(scheduler.optimizer)
        self.twin: Any = None
        self.first_step = self.last_step = step
        self.calls: list[int] = []
        self.updates: list[int] = []
        self.rates_used: list[float] = []
        self.facts: dict[str, Any] = {"kind": type(scheduler).__name__}


class Schedules(Gauge):
    name = "schedules"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._schedules: list[_Schedule] = []
        self._kinds: tuple[type, ...] = ()
        self._wrapped: set[type] = set()
        self._is_busy = False
        self._planned = 0
        self._stepping: list[Any] = []

    def install(self, torch: Any) -> None:
        after_import("torch.optim.lr_scheduler", self._install)

    def _install(self, module: Any) -> None:
        members = [each for each in vars(module).values() if isinstance(each, type)]
        own = [kind for kind in members if kind.__module__ == module.__name__]
        self._kinds = tuple(kind for kind in own if hasattr(kind, "step"))
        for kind in self._kinds:
            if "__init__" in vars(kind):
                Patches().wrap(kind, "__init__", self._make)

    def _unheard(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._is_busy = True
        try:
            return original(*args, **kwargs)
        finally:
            self._is_busy = False

    def _make(self, original: Any, scheduler: Any, *args: Any, **kwargs: Any) -> None:
        if self._is_busy or not self.stage.is_programs_turn:
            original(scheduler, *args, **kwargs)
            return
        self._unheard(original, scheduler, *args, **kwargs)
        heard(self, self._on_made, scheduler)

    def _on_made(self, scheduler: Any) -> None:
        kind = type(scheduler)
        if kind not in self._wrapped:
            self._wrapped.add(kind)
            Patches().wrap(kind, "step", self._step)
        if len(self._schedules) < _MOST_SCHEDULES and hasattr(scheduler, "optimizer"):
            schedule = _Schedule(scheduler, self.stage.real.step)
            schedule.facts["made"] = self.stage.cast.stack()
            self._schedules.append(schedule)
            self._copy(schedule, scheduler)

    def _copy(self, schedule: _Schedule, scheduler: Any) -> None:
        parts = projection.parts_of(scheduler, self._kinds)
        self._schedules = [each for each in self._schedules if each.scheduler() not in parts]
        # Only torch's `step` is run on a copy. A custom one might write to shared state.
        step = getattr(type(scheduler).step, "__module__", "")
        if hasattr(scheduler, "patience"):
            schedule.facts["patience"] = int(scheduler.patience)
        elif step.startswith("torch."):
            schedule.twin = projection.detached(scheduler, self._kinds)

    def _step(*given: Any, **kwargs: Any) -> Any:
        self, original, scheduler, args = given[0], given[1], given[2], given[3:]
        if self._is_busy or not self.stage.is_programs_turn:
            return original(scheduler, *args, **kwargs)
        is_given = any(value is not None for value in (*args, *kwargs.values()))
        heard(self, self._on_call, scheduler, is_given)
        return self._unheard(original, scheduler, *args, **kwargs)

    def _on_call(self, scheduler: Any, is_given: bool) -> None:
        for schedule in [each for each in self._schedules if each.scheduler() is scheduler]:
            if not schedule.calls:
                # A checkpoint may have been loaded since it was made.
                self._copy(schedule, scheduler)
            if len(schedule.calls) < _MOST_CALLS:
                schedule.calls.append(self.stage.real.step)
                schedule.facts["stepped"] = self.stage.cast.stack()
                schedule.facts["is_told_when"] = is_given and "patience" not in schedule.facts

    def before_update(self, optimizer: Any) -> None:
        real = self.stage.real
        self._planned = max(self._planned, real.total_steps)
        if self._schedules and len(self._stepping) < 16:
            stack = self.stage.cast.stack()
            self._stepping += [] if stack in self._stepping else [stack]
        for schedule in self._schedules:
            own = schedule.optimizer()
            if own is None or own.param_groups is not optimizer.param_groups:
                if not schedule.updates and not schedule.facts.get("is_bypassed") and own:
                    held = set(map(id, weights_of(own)))
                    schedule.facts["is_bypassed"] = held <= set(map(id, weights_of(optimizer)))
                continue
            if not schedule.updates:
                schedule.facts["update"] = self.stage.cast.stack()
                schedule.facts["optimizer"] = id(optimizer)
            schedule.last_step = real.step + 1
            if len(schedule.updates) < _MOST_CALLS:
                schedule.updates.append(real.step)
                schedule.rates_used.append(projection.rate_of(optimizer))

    def reading(self) -> dict[str, Any] | None:
        if not self._schedules or not self.stage.updates:
            return None
        return {
            "schedules": [self._described(schedule) for schedule in self._schedules],
            "epoch_steps": self.stage.real.epoch_steps,
            "stepping": self._stepping,
        }

    def _described(self, schedule: _Schedule) -> dict[str, Any]:
        planned = max(self._planned, schedule.last_step) - schedule.first_step
        rates = []
        if schedule.twin is not None and schedule.updates:
            twin = projection.detached(schedule.twin, self._kinds)
            rates = projection.rates(twin, max(64, planned * 3 // 2))
        return {
            **schedule.facts,
            "calls": [step - schedule.first_step for step in schedule.calls],
            "updates": [step - schedule.first_step for step in schedule.updates],
            "rates_used": [rate for rate in schedule.rates_used if abs(rate) < float("inf")],
            "steps": schedule.last_step - schedule.first_step,
            "planned_steps": planned,
            "rates": rates,
        }
