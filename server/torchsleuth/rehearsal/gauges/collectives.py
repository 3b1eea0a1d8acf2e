"""What each rank's collective calls showed, other than a hang."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torchsleuth.findings import Location
from torchsleuth.rehearsal.readings import Reading


@dataclass(frozen=True)
class Stream:
    """A loop with collectives that was left early. Its `length` is None if counting took long."""

    loop: Location
    length: int | None = None


@dataclass(frozen=True)
class Collectives(Reading):
    """One rank's collectives. `exchanges` counts its sends and receives.

    `is_followed` is false if torch is too old to show them.
    """

    gauge = "collectives"
    rank: int = 0
    is_followed: bool = False
    count: int = 0
    exchanges: int = 0
    streams: tuple[Stream, ...] = ()


def unequal_loops(ranks: Sequence[Collectives]) -> Iterator[tuple[Location, dict[int, int]]]:
    """Yields each loop whose length differs by rank, with the first rank of each length."""
    found: dict[Location, dict[int, int]] = {}
    for reading in ranks:
        for stream in reading.streams:
            if stream.length is not None:
                found.setdefault(stream.loop, {}).setdefault(stream.length, reading.rank)
    return ((loop, lengths) for loop, lengths in found.items() if len(lengths) > 1)
