"""Follows a whole number that moves evenly with the turns of a loop."""

from __future__ import annotations

from typing import Tuple

# (gap, delta): the value moves by `delta` once every `gap` turns.
Rate = Tuple[int, int]


class Trend:
    """A `rate` from an earlier pass of the loop is trusted until it is contradicted.

    `turn` and `value` are those of the latest move.
    """

    def __init__(self, turn: int, value: int, rate: Rate | None = None) -> None:
        self.turn, self.value = turn, value
        self.gap, self.delta = rate or (0, 0)
        self.is_sure = rate is not None
        self.has_turned_back = self._has_stalled = False
        self.moves = 0

    def at(self, turn: int) -> int:
        return self.value + (self.delta and (turn - self.turn) // self.gap * self.delta)

    def see(self, turn: int, value: int) -> None:
        is_foreseen, change = self.at(turn) == value, value - self.value
        if not change or turn == self.turn:
            self.is_sure &= is_foreseen
            self._has_stalled |= not is_foreseen
            return
        self.moves += 1
        if is_foreseen and not self._has_stalled:
            self.is_sure = True
            turn -= (turn - self.turn) % self.gap
        elif not (self.moves == 1 and change == self.delta and turn - self.turn < self.gap):
            # The first move may have come anywhere within its gap.
            gap = turn - self.turn
            self.is_sure = self.moves == 2 and change == self.delta and gap > self.gap
            self.has_turned_back |= change * self.delta < 0
            self.gap, self.delta = gap, change
        self._has_stalled = False
        self.turn, self.value = turn, value
