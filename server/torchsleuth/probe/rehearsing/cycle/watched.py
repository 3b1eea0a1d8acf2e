"""Picks a few weights whose gradients represent the whole model in the timeline."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

from .marks import mark, spread

_PER_HOLDER = 10
_MOST = 96


def weights_of(holder: Any) -> list[Any]:
    """Returns the weights of an optimizer or a model."""
    if "param_groups" in vars(holder) or not hasattr(holder, "_parameters"):
        return [weight for group in holder.param_groups for weight in group["params"]]
    return list(holder.parameters())


class WatchedWeights:
    """Numbers the weights, and reaches them through their holders so as to keep none alive."""

    def __init__(self) -> None:
        self.numbers: dict[int, int] = {}
        self.marks: list[float] = []
        self._holders: Any = weakref.WeakValueDictionary()
        self._sizes: dict[int, int] = {}

    def find(self, holders: Iterable[Any]) -> dict[int, Any]:
        """Returns the watched weights by number, after adding some of new or grown holders."""
        found = {}
        for holder in holders:
            weights = weights_of(holder)
            trained = [weight for weight in weights if weight.requires_grad]
            if self._holders.get(id(holder)) is not holder:
                self._holders[id(holder)], self._sizes[id(holder)] = holder, 0
            if len(trained) > self._sizes[id(holder)]:
                self._sizes[id(holder)] = len(trained)
                for weight in spread(trained, _PER_HOLDER):
                    self.add(weight)
            found.update({self.numbers[id(w)]: w for w in weights if id(w) in self.numbers})
        return found

    def add(self, weight: Any) -> None:
        if id(weight) not in self.numbers and len(self.marks) < _MOST:
            self.numbers[id(weight)] = len(self.marks)
            self.marks.append(mark(weight.grad))

    def among(self, weights: Iterable[Any]) -> list[int]:
        return sorted({self.numbers[id(w)] for w in weights if id(w) in self.numbers})

    def changes(self, holders: Iterable[Any]) -> tuple[list[int], list[int]]:
        """Returns the weights whose gradients were cleared since the last call, and changed."""
        cleared: list[int] = []
        changed: list[int] = []
        for number, weight in self.find(holders).items():
            now = mark(weight.grad)
            if now != self.marks[number]:
                self.marks[number] = now
                (changed if now else cleared).append(number)
        return cleared, changed
