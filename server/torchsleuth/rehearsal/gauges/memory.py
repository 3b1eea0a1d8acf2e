"""What a rehearsed program would hold on the card. Every size is in bytes."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.findings import Location
from torchsleuth.rehearsal.readings import Reading, Readings, Stack

# In the order in which they are drawn. `other` is data, and whatever the program keeps.
KINDS = ("weights", "gradients", "optimizer state", "activations", "other")


@dataclass(frozen=True)
class Holding:
    """`count` storages of one of the `KINDS` that one line made. `shape` is the largest one's."""

    kind: str
    size: int
    stack: Stack = ()
    count: int = 1
    shape: tuple[int, ...] = ()
    dtype: str = ""

    @property
    def place(self) -> Location | None:
        return self.stack[-1] if self.stack else None


@dataclass(frozen=True)
class Growth:
    """Each turn of a loop leaves `per_step` more behind, most of it made at `stack`.

    The loop's peak is `start` at first, and it would go on for `turns`, if that is known. `keepers`
    are the variables that hold it, the likeliest first: perhaps `with_graph`, or `by_key`.
    It `is_one_graph` if a backward pass goes through all of it after the loop.
    """

    per_step: int
    stack: Stack = ()
    trains: bool = True
    start: int = 0
    turns: int = 0
    keepers: tuple[str, ...] = ()
    with_graph: bool = False
    by_key: bool = False
    is_one_graph: bool = False

    @property
    def place(self) -> Location | None:
        return self.stack[-1] if self.stack else None

    @property
    def unit(self) -> str:
        return "step" if self.trains else "turn"

    def fills(self, card: int) -> int:
        """The turn in which the card would be full."""
        return max(card - self.start, 0) // self.per_step + 1


@dataclass(frozen=True)
class Part:
    """That much of the peak goes back to what ran at `stack`."""

    size: int
    stack: Stack = ()


@dataclass(frozen=True)
class BlowUp(Part):
    """A result that is many times as large as its operands, with all that has its size."""

    shape: tuple[int, ...] = ()
    operands: tuple[tuple[int, ...], ...] = ()


@dataclass(frozen=True)
class Batch:
    """The call of a model that holds the most, and the `rows` of its first argument.

    `drawn` is the batch size of the last DataLoader to give one, which was made at `loader`.
    """

    rows: int = 0
    stack: Stack = ()
    trains: bool = True
    drawn: int = 0
    loader: Stack = ()


@dataclass(frozen=True)
class Memory(Reading):
    """`holdings` are what was alive at the `peak`, largest first, and add up to it.

    No backward pass went through the `unused_graph`. The card `is_supposed` if the program never
    asked for one, and `capacity` is a real one's. From the step `hollow_since` on, only shapes
    were followed.
    """

    gauge = "memory"

    peak: int
    holdings: tuple[Holding, ...] = ()
    growths: tuple[Growth, ...] = ()
    blow_up: BlowUp | None = None
    unused_graph: Part | None = None
    batch: Batch | None = None
    is_supposed: bool = False
    capacity: int | None = None
    hollow_since: int | None = None

    @classmethod
    def fullest(cls, readings: Readings) -> Memory | None:
        """Each rank has a card of its own."""
        return max(readings.each(cls), key=lambda memory: memory.peak, default=None)

    def overflows(self, card: int) -> bool:
        """At once, or before a loop that keeps more with each turn has ended."""
        return self.peak > card or any(g.fills(card) < g.turns for g in self.growths)

    @property
    def fixed(self) -> int:
        """What no batch size changes."""
        return sum(self.split.get(kind, 0) for kind in KINDS[:3])

    @property
    def split(self) -> dict[str, int]:
        """The peak by kind, in the order of `KINDS`, without those that take nothing."""
        sizes = {kind: sum(h.size for h in self.holdings if h.kind == kind) for kind in KINDS}
        return {kind: size for kind, size in sizes.items() if size}

    @property
    def by_line(self) -> dict[Location, dict[str, int]]:
        """The peak by the user's line and then by kind, the largest line first."""
        lines: dict[Location, dict[str, int]] = {}
        for holding in self.holdings:
            if holding.place:
                kinds = lines.setdefault(holding.place, {})
                kinds[holding.kind] = kinds.get(holding.kind, 0) + holding.size
        return dict(sorted(lines.items(), key=lambda line: -sum(line[1].values())))
