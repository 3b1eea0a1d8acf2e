"""How often each scheduler was stepped, and the rates that it gives."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.rehearsal.readings import Reading, Stack


@dataclass(frozen=True)
class Rate:
    """The learning rate after that many calls of the scheduler's `step`."""

    call: int
    rate: float


@dataclass(frozen=True)
class Schedule:
    """One scheduler. `calls` and `updates` are the real run's steps since it was `made`.

    Its optimizer is known to train for `steps`, and the run may go on to `planned_steps`. `rates`
    come from a copy of the scheduler. `is_told_when` means that `step` is given the epoch, and
    `is_bypassed` that another optimizer updated its weights first. Only a scheduler that follows a
    metric has `patience`.
    """

    kind: str = ""
    made: Stack = ()
    stepped: Stack = ()
    update: Stack = ()
    optimizer: int = 0
    calls: tuple[int, ...] = ()
    updates: tuple[int, ...] = ()
    rates_used: tuple[float, ...] = ()
    rates: tuple[Rate, ...] = ()
    steps: int = 0
    planned_steps: int = 0
    patience: int | None = None
    is_told_when: bool = False
    is_bypassed: bool = False


@dataclass(frozen=True)
class Schedules(Reading):
    """All the schedulers. `stepping` has the places from which optimizers were stepped."""

    gauge = "schedules"

    schedules: tuple[Schedule, ...] = ()
    epoch_steps: int = 0
    stepping: tuple[Stack, ...] = ()
