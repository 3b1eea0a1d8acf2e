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
    """A loop that keeps `per_step` more bytes each turn, most of them made at `stack`.

    `start` is the loop's peak at first, and `turns` its length, if known. `keepers` are the
    variables that hold the memory, likeliest first: perhaps `with_graph`, or `by_key`.
    `is_one_graph` means that a backward pass goes through all of it after the loop.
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
    """The part of the peak that is due to the code at `stack`."""

    size: int
    stack: Stack = ()


@dataclass(frozen=True)
class BlowUp(Part):
    """A result many times larger than its operands, counted with all tensors of its size."""

    shape: tuple[int, ...] = ()
    operands: tuple[tuple[int, ...], ...] = ()


@dataclass(frozen=True)
class Batch:
    """The model call that holds the most memory, and the `rows` of its first argument.

    `drawn` is the batch size of the last DataLoader that gave a batch, which was made at `loader`.
    """

    rows: int = 0
    stack: Stack = ()
    trains: bool = True
    drawn: int = 0
    loader: Stack = ()


@dataclass(frozen=True)
class Memory(Reading):
    """One process's memory. `holdings` were alive at the `peak`, and come largest first.

    They add up to the peak. `unused_graph` is a graph that no backward pass went through.
    `is_supposed` means that the program never asked for a card, and `capacity` is a real card's
    size. From the step `hollow_since` on, only shapes were followed.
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
        """Returns the reading of the rank that needs most, as each rank has its own card."""
        return max(readings.each(cls), key=lambda memory: memory.peak, default=None)

    def overflows(self, card: int) -> bool:
        """Whether the card fills up, at once or before a growing loop has ended."""
        return self.peak > card or any(g.fills(card) < g.turns for g in self.growths)

    @property
    def fixed(self) -> int:
        """The bytes that do not depend on batch size: weights, gradients, optimizer state."""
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
