"""What a rehearsed program would hold on the card. Every size is in bytes."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.findings import Location
from torchsleuth.rehearsal.readings import Reading, Stack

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
    """Each step leaves `per_step` more behind. `place` is the line that keeps it, if known."""

    per_step: int
    place: Location | None = None


@dataclass(frozen=True)
class Memory(Reading):
    """`holdings` are what was alive at the `peak`, largest first, and add up to it."""

    gauge = "memory"

    peak: int
    holdings: tuple[Holding, ...] = ()
    growths: tuple[Growth, ...] = ()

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

    @property
    def growth_per_step(self) -> int:
        return sum(growth.per_step for growth in self.growths)
