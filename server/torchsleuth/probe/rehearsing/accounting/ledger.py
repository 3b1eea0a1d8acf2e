"""Tracks the live storages, and those that were alive when GPU memory peaked."""

from __future__ import annotations

import weakref
from collections import defaultdict
from typing import Any, Callable, Tuple

# The user's frames, innermost first, each as a path and a line. A last entry without a path may
# identify the route through library code, for when one line of the user's runs everything.
Site = Tuple[Tuple[str, int], ...]

WEIGHTS, GRADIENTS, STATE = "weights", "gradients", "optimizer state"
ACTIVATIONS, OTHER = "activations", "other"

# CUDA's allocator hands out multiples of this.
_BLOCK = 512
_SMALLEST_LOAN = 8 * _BLOCK


class Allocation:
    """One allocation. It takes `counted` bytes on the GPU, which is 0 while it is on the host.

    Several storages map to it where the CPU makes copies that a GPU would not. It is `recorded` if
    autograd may keep it, and `forward` is the model call that made it. Its `kind` and `owner` may
    be changed later, which also applies to a past peak that it was part of.
    """

    __slots__ = (
        *("born", "cast", "counted", "dtype", "forward", "kind", "owner", "recorded", "shape"),
        *("site", "size", "spreads", "storages"),
    )

    def __init__(self, size: int, site: Site, kind: str = OTHER) -> None:
        self.size, self.site, self.kind = size, site, kind
        self.owner = site
        self.counted = self.storages = self.born = 0
        self.recorded = self.spreads = False
        self.shape: Any = ()
        self.dtype: Any = ""
        self.forward: Any = None
        self.cast: Allocation | None = None


class AllocationLedger:
    """`total` is the bytes on the GPU now, and `real` those in this machine's memory.

    `high` is a peak that callers may reset. `users_of` counts the tensors that share a storage.
    """

    def __init__(self, users_of: Callable[[Any], int]) -> None:
        self._users_of = users_of
        self._loans: dict[int, list[Any]] = {}
        self.total = self.real = self.high = self._peak = 0
        self.by_site: dict[Site, int] = defaultdict(int)
        self.entries: dict[int, Allocation] = {}
        self._watches: dict[int, Any] = {}
        self._clock = self._peak_clock = 0
        self._gone: list[tuple[Allocation, int]] = []

    def add(self, storage: Any, entry: Allocation, real: int) -> None:
        address = storage._cdata
        self.entries[address] = entry
        entry.storages += 1
        self.real += real
        self._watches[address] = weakref.ref(storage, lambda _: self._free(address, real))

    def _free(self, address: int, real: int) -> None:
        del self._watches[address]
        self.real -= real
        self._loans.pop(address, None)
        if address in self.entries:
            if self.entries[address].counted:
                self.settle()
            self._strike(address)

    def _strike(self, address: int) -> None:
        entry = self.entries.pop(address)
        entry.storages -= 1
        if not entry.storages:
            self.count(entry, 0)

    def lend(self, address: int, alias: Any) -> None:
        """Notes that a gauge holds an alias of the program's tensor, which may outlive it."""
        if address in self.entries and self.entries[address].counted >= _SMALLEST_LOAN:
            self._loans.setdefault(address, []).append(weakref.ref(alias))

    def strike_loans(self) -> None:
        """Stops counting the storages that only gauges still hold."""
        for address, aliases in list(self._loans.items()):
            alive = [tensor for tensor in (alias() for alias in aliases) if tensor is not None]
            if not alive:
                self._loans.pop(address, None)
            elif self._users_of(alive[0]) <= len(alive) and address in self._loans:
                del self._loans[address]
                self._strike(address)

    def count(self, entry: Allocation, size: int) -> None:
        """Sets how many of the allocation's bytes are on the GPU from now on."""
        size = -(-size // _BLOCK) * _BLOCK
        if size == entry.counted:
            return
        if entry.counted and entry.born <= self._peak_clock:
            self._gone.append((entry, entry.counted))
        self.total += size - entry.counted
        self.by_site[entry.site] += size - entry.counted
        self._clock += 1
        entry.counted, entry.born = size, self._clock

    def settle(self) -> None:
        """Updates the peak. Called only before a release, so counts can be corrected till then."""
        if self.total > self.high:
            self.strike_loans()
            self.high = max(self.high, self.total)
        if self.total > self._peak:
            self._peak, self._peak_clock, self._gone = self.total, self._clock, []

    def empty_card(self) -> None:
        for entry in list(self.entries.values()):
            self.count(entry, 0)
            entry.spreads = False
        self.high = self._peak = self._peak_clock = 0
        self._gone = []

    def at_peak(self) -> list[tuple[Allocation, int]]:
        self.settle()
        alive = {e for e in list(self.entries.values()) if e.counted and e.born <= self._peak_clock}
        return [*self._gone, *((entry, entry.counted) for entry in alive)]
