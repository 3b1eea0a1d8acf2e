"""Finds the periodic gate with which a list grows, as a list of validation scores does."""

from __future__ import annotations

from .gates import Gate


class Ties:
    """For one loop. A gate's `fills` says how much it adds to each list that is tied to it."""

    def __init__(self) -> None:
        self._gates: dict[str, set[Gate]] = {}

    def has_grown(self, key: str) -> bool:
        return key in self._gates

    def see(self, key: str, change: int, opened: set[Gate]) -> None:
        """Notes a list's `change` in length over one turn, and the gates `opened` in it."""
        if key not in self._gates and change > 0:
            self._gates[key] = set(opened)
            for gate in opened:
                gate.fills[key] = change
        for gate in list(self._gates.get(key, ())):
            if change != (gate.fills.get(key) if gate in opened else 0):
                self._gates[key].remove(gate)
                gate.fills.pop(key, None)
