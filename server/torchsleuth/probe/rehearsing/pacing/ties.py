"""Tells which periodic gate a list grows with, as one of validation scores does."""

from __future__ import annotations

from .gates import Gate


class Ties:
    """Of one loop. Each gate's `fills` has what it adds to the lists that are tied to it."""

    def __init__(self) -> None:
        self._gates: dict[str, set[Gate]] = {}

    def has_grown(self, key: str) -> bool:
        return key in self._gates

    def see(self, key: str, change: int, opened: set[Gate]) -> None:
        """Of one turn."""
        if key not in self._gates and change > 0:
            self._gates[key] = set(opened)
            for gate in opened:
                gate.fills[key] = change
        for gate in list(self._gates.get(key, ())):
            if change != (gate.fills.get(key) if gate in opened else 0):
                self._gates[key].remove(gate)
                gate.fills.pop(key, None)
