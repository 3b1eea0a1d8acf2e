"""What the probe's gauges measured, as the dataclasses that their readers declare."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, TypeVar

from torchsleuth.findings import Location
from torchsleuth.replay.decoding import salvage
from torchsleuth.replay.documents import Json
from torchsleuth.replay.records import RunRecord

# The user's frames, outermost first. Only their lines are known.
Stack = tuple[Location, ...]


def at_line(stack: Stack) -> str:
    """Such as ` at train.py:12`, or nothing for an empty stack."""
    return "".join(f" at {place.path}:{place.line}" for place in stack[-1:])


@dataclass(frozen=True)
class Reading:
    """Subclass this with the fields of the gauge's JSON. A malformed field takes its default."""

    gauge: ClassVar[str]


_Kind = TypeVar("_Kind", bound=Reading)


@dataclass(frozen=True)
class Readings:
    """The readings of each process that measured anything, by rank and then busiest first."""

    processes: tuple[Json, ...] = ()

    @classmethod
    def of(cls, run: RunRecord) -> Readings:
        ordered = sorted(run.processes, key=lambda p: (not p.steps, p.rank or 0, -p.steps))
        return cls(tuple(p.replay.readings for p in ordered if p.replay.readings))

    @property
    def gauges(self) -> set[str]:
        return {name for process in self.processes for name in process}

    def each(self, kind: type[_Kind]) -> list[_Kind]:
        decoded = (salvage(kind, process.get(kind.gauge)) for process in self.processes)
        return [reading for reading in decoded if reading is not None]

    def first(self, kind: type[_Kind]) -> _Kind | None:
        return next(iter(self.each(kind)), None)
