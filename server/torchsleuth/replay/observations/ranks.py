"""Where each rank was when the ranks were found to wait for each other."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.findings import Location


@dataclass(frozen=True)
class Turn:
    """The turn that a loop has reached. `execution` identifies this run of it on every rank.

    A library's loop has no `header`. A loop that ran out of items `is_exhausted`, after `turn`
    turns.
    """

    header: Location | None = None
    execution: tuple[int, ...] = ()
    turn: int = 0
    is_exhausted: bool = False

    def is_of(self, other: Turn) -> bool:
        return (self.header, self.execution) == (other.header, other.execution)


@dataclass(frozen=True)
class Arrival:
    """A rank arriving at a collective, or exiting after its `last` if `operation` is `left`.

    For collectives that torch itself calls, `within` is `backward`, or `forward` or `wrapping` of
    `DistributedDataParallel`. `loops` are the enclosing loops, outermost first, and `ended` those
    that ended most recently.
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
    """Ranks whose collectives do not match: the `arrivals`.

    `others` are the latest arrivals of the remaining ranks. `first` are the earlier arrivals from
    which on the collectives matched, but were called from different places.
    """

    arrivals: tuple[Arrival, ...] = ()
    first: tuple[Arrival, ...] = ()
    others: tuple[Arrival, ...] = ()
