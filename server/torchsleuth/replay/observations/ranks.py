"""Where each rank was when the ranks were found to wait for each other."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.findings import Location


@dataclass(frozen=True)
class Turn:
    """Of one execution of a loop, which has the same `execution` on every rank.

    A library's loop has no `header`. One that ran out of items `is_exhausted`, after `turn` turns.
    """

    header: Location | None = None
    execution: tuple[int, ...] = ()
    turn: int = 0
    is_exhausted: bool = False

    def is_of(self, other: Turn) -> bool:
        return (self.header, self.execution) == (other.header, other.execution)


@dataclass(frozen=True)
class Arrival:
    """A rank at a collective, or, if the `operation` is `left`, at its end after the `last` one.

    `within` is `backward`, or `forward` or `wrapping` of `DistributedDataParallel`, for those
    that torch makes. `loops` are around it, outermost first, and `ended` the latest to have ended.
    """

    rank: int
    operation: str
    within: str = ""
    size: int | None = None
    root: int | None = None
    group: str = ""
    step: int = 0
    stack: tuple[Location, ...] = ()
    loops: tuple[Turn, ...] = ()
    ended: tuple[Turn, ...] = ()
    last: Arrival | None = None

    @property
    def has_left(self) -> bool:
        return self.operation == "left"


@dataclass(frozen=True)
class Parting:
    """The `arrivals` cannot answer each other. `others` are the latest of the remaining ranks.

    `first` are earlier ones that did, but from different places, as have all since.
    """

    arrivals: tuple[Arrival, ...] = ()
    first: tuple[Arrival, ...] = ()
    others: tuple[Arrival, ...] = ()
