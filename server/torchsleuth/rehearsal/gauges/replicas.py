"""Each rank's digests of its weights, and where two ranks' have come apart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from torchsleuth.rehearsal.readings import Reading, Stack

# The fewest passes for which weights must differ. Fewer could be a window of accumulation.
_FEWEST_APART = 2


@dataclass(frozen=True)
class Weight:
    """One weight, whose `key` is the same on every rank.

    If it `is_wrapped`, the `wrapper`, which `ranks` share, averages it. `values` are a few elements
    after the last update, and `last` is the final digest. `was_frozen` holds for the time of
    wrapping. `was_sent` means that a tensor of its size was sent before it first learned.
    """

    key: str
    name: str = ""
    made: Stack = ()
    is_wrapped: bool = False
    was_frozen: bool = False
    was_sent: bool = False
    wrapper: Stack = ()
    ranks: tuple[int, ...] = ()
    has_own_hook: bool = False
    values: tuple[float, ...] = ()
    last: str = ""


@dataclass(frozen=True)
class Forward:
    """A forward call. `route` is `synced` or `unsynced` through a wrapper, else `around`."""

    route: str = ""
    stack: Stack = ()
    weights: tuple[int, ...] = ()


@dataclass(frozen=True)
class Update:
    """An update of one parameter group, with the `gradients` that it read.

    `made` is where the optimizer was made.
    """

    stack: Stack = ()
    made: Stack = ()
    rate: float = 0.0
    weights: tuple[int, ...] = ()
    gradients: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reduction:
    """A collective that sums or gathers several numbers. `is_late` if after an update."""

    stack: Stack = ()
    is_late: bool = False


@dataclass(frozen=True)
class Pass:
    """A backward pass, with the `weights` before it and the `gradients` and `updates` after it."""

    stack: Stack = ()
    weights: tuple[str, ...] = ()
    gradients: tuple[str, ...] = ()
    calls: tuple[Forward, ...] = ()
    updates: tuple[Update, ...] = ()
    reductions: tuple[Reduction, ...] = ()


@dataclass(frozen=True)
class Replicas(Reading):
    """One rank's weights and passes. If the job `is_split`, each rank holds only a part.

    `no_sync`, `sampler`, `load` and `save` are the stacks of the latest such calls.
    """

    gauge = "replicas"
    rank: int = 0
    is_split: bool = False
    weights: tuple[Weight, ...] = ()
    passes: tuple[Pass, ...] = ()
    no_sync: Stack = ()
    sampler: Stack = ()
    load: Stack = ()
    save: Stack = ()


class Copy(NamedTuple):
    """One rank's copy of a weight. A digest is empty where it is not known."""

    reading: Replicas
    place: int

    @property
    def weight(self) -> Weight:
        return self.reading.weights[self.place]

    def of(self, digests: tuple[str, ...]) -> str:
        return digests[self.place] if self.place < len(digests) else ""

    @property
    def digests(self) -> list[str]:
        found = [*(self.of(each.weights) for each in self.reading.passes), self.weight.last]
        return list(filter(None, found))

    @property
    def latest(self) -> set[str]:
        """The latest digest, in a set. Empty for a weight that is not being trained."""
        return set(self.digests[-1:]) - set(self.digests[:1])

    def update(self, turn: int) -> Update | None:
        updates = self.reading.passes[turn].updates
        return next((update for update in updates if self.place in update.weights), None)

    def applied(self, turn: int) -> str:
        """The digest of the gradient that the update read."""
        update = self.update(turn)
        return self.of(update.gradients if update else self.reading.passes[turn].gradients)

    def forward(self, turn: int) -> Forward | None:
        """The pass's forward call, preferring the wrapper's, as one such call arms averaging."""
        calls = [c for c in self.reading.passes[turn].calls if self.place in c.weights]
        return min(calls, key=lambda call: call.route == "around", default=None)


class Divergence(NamedTuple):
    """Two copies of a weight that differ from pass `since` on, out of `turns` passes."""

    one: Copy
    other: Copy
    since: int
    turns: int

    @property
    def distance(self) -> float:
        pairs = zip(self.one.weight.values, self.other.weight.values, strict=False)
        return max((abs(a - b) for a, b in pairs), default=0.0)


def divergences(ranks: Sequence[Replicas]) -> Iterator[Divergence]:
    """Yields the weights that differ between two ranks and stay apart.

    Weights that come together again are taken to be averaged now and then, on purpose.
    """
    for first, second in combinations(ranks, 2):
        places = {weight.key: place for place, weight in enumerate(second.weights)}
        for place, weight in enumerate(first.weights):
            are_peers = not weight.ranks or second.rank in weight.ranks
            if first.rank != second.rank and are_peers and weight.key in places:
                found = _divergence(Copy(first, place), Copy(second, places[weight.key]))
                yield from [found] if found else ()


def _divergence(one: Copy, other: Copy) -> Divergence | None:
    passes = list(zip(one.reading.passes, other.reading.passes, strict=False))
    pairs = [(one.of(own.weights), other.of(theirs.weights)) for own, theirs in passes]
    pairs.append((one.weight.last, other.weight.last))
    known = [(turn, own == theirs) for turn, (own, theirs) in enumerate(pairs) if own and theirs]
    since = next((turn for turn, is_same in known if not is_same), None)
    later = [is_same for turn, is_same in known if since is not None and turn >= since]
    if since is None or any(later) or len(later) < _FEWEST_APART:
        return None
    if not (one.latest or other.latest):
        return None
    # With `join`, or with extra passes, a rank may reach the same weights after another number of
    # passes.
    if any(a.latest & set(b.digests) for a, b in ((one, other), (other, one))):
        return None
    return Divergence(one, other, since, len(passes))
