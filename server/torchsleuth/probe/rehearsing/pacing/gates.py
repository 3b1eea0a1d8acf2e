"""Watches the program's integer comparisons, to predict when one will have a new outcome."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Callable, NamedTuple

from .trends import Trend

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}
_CONTAINERS = (list, tuple, set, frozenset, dict, range)
_MOST_MEMBERS = 1000
# A comparison with more distinct bounds than this compares data, not a counter.
_MOST_BOUNDS = 12
MOST_STAGES = 8
_LONGEST_SEARCH = 100_000


class Atom(NamedTuple):
    """A comparison in the source. `test` is `%`, `in`, `==` or an order; `!=` counts as `==`.

    One that `may_exit` can end a loop. `arms` are the marks of its `if` statement's blocks.
    """

    place: str
    test: str
    may_exit: bool
    arms: tuple[str, ...]


class Gate:
    """A comparison of a moving value with one `bound`, or with one remainder of `period`.

    It "opens" when it has its rare outcome, and `hits` counts those turns. If it is evaluated only
    when another gate on the same value has opened, that one is its `leader`.
    """

    def __init__(self, atom: Atom, test: str, bound: Any, period: int) -> None:
        self.atom, self.test, self.bound, self.period = atom, test, bound, period
        self.hits = self.tries = 0
        self.fills: dict[str, int] = {}
        self.leader: Gate | None = None
        self.value: int | None = None

    def see(self, value: int) -> bool:
        """Notes the value, and returns whether it opens the gate."""
        before, self.value = self.value, value
        if self.test in ("%", "in", "=="):
            is_hit = self.first_from(value, 1) == 0
        else:
            is_hit = before is not None and self._is_above(before) != self._is_above(value)
        self.hits += is_hit and before != value
        return is_hit

    def _is_above(self, value: int) -> bool:
        return bool(value >= self.bound if self.test in (">=", "<") else value > self.bound)

    def first_from(self, value: int, delta: int) -> int | None:
        """After how many moves by `delta` the value opens the gate."""
        if self.test == "%":
            return _moves_to_multiple(value - self.bound, delta, self.period)
        if self.test in ("in", "=="):
            members = self.bound if self.test == "in" else [self.bound]
            moves = [divmod(member - value, delta) for member in members]
            return min((int(n) for n, rest in moves if n >= 0 and not rest), default=None)
        lowest_above = math.floor(self.bound) + 1
        lowest_above -= self._is_above(lowest_above - 1)
        distance = lowest_above - value if delta > 0 else value - lowest_above + 1
        return int(-(-distance // abs(delta))) if distance > 0 else None

    def openings_between(self, trend: Trend, now: int, then: int, is_nested: bool) -> int:
        """Counts how often a periodic gate opens in the turns from `now` until `then`."""
        behind, ahead = (-(-(turn - trend.turn) // trend.gap) for turn in (now, then))
        delta, moves = trend.delta, ahead - behind
        if is_nested:
            delta, moves = (1 if delta > 0 else -1), moves * abs(delta)
        first = self.first_from(trend.value + behind * trend.delta, delta)
        stride = self.period // math.gcd(self.period, delta)
        return 0 if first is None or first >= moves else (moves - first - 1) // stride + 1

    def turn_to_open(self, trend: Trend, earliest: int, is_nested: bool) -> int | None:
        """Returns the next turn in which the gate opens.

        If it `is_nested` in an inner loop, `trend` has each outer turn's first value.
        """
        behind = max(0, -(-(earliest - trend.turn) // trend.gap))
        start = trend.value + behind * trend.delta
        if is_nested:
            moves = self._first_open(trend.at(earliest), 1 if trend.delta > 0 else -1)
            return None if moves is None else earliest + moves * trend.gap // abs(trend.delta)
        moves = self._first_open(start, trend.delta)
        return None if moves is None else trend.turn + (behind + moves) * trend.gap

    def _first_open(self, value: int, delta: int) -> int | None:
        if self.leader is None:
            return self.first_from(value, delta)
        first = self.leader.first_from(value, delta)
        if first is None:
            return None
        stride = self.leader.period // math.gcd(self.leader.period, delta)
        more = self.first_from(value + first * delta, stride * delta)
        return None if more is None else first + more * stride


def _moves_to_multiple(value: int, delta: int, period: int) -> int | None:
    if delta < 0:
        value, delta = -value, -delta
    for lap in range(min(delta, _LONGEST_SEARCH)):
        moves, rest = divmod(-value % period + lap * period, delta)
        if not rest:
            return moves
    return None


class Gates:
    """Rewritten code passes a comparison's last operand to `compared`, and the others to `operand`.

    `on_value` is called with each gate and its value, while `is_heard` returns true.
    """

    def __init__(self, is_heard: Callable[[], bool], on_value: Callable[[Gate, int], None]) -> None:
        self._is_heard, self._on_value = is_heard, on_value
        self._operands: dict[tuple[str, int], int | None] = {}
        self._known: dict[tuple[str, bool], dict[Any, Gate]] = {}
        self._tables: dict[str, tuple[object, tuple[int, ...]]] = {}
        self._latest_hit: Gate | None = None

    def operand(self, place: str, position: int, value: Any) -> Any:
        self._operands[place, position] = _whole(value)
        return value

    def compared(self, facts: tuple[Any, ...], other: Any) -> Any:
        value = self._operands.get((facts[0], 0))
        if value is not None and self._is_heard():
            with contextlib.suppress(Exception):
                self._compare(Atom(*facts), value, other)
        return other

    def looked_up(self, place: str, table: Any, key: Any) -> Any:
        """Treats a table indexed by the turn as a gate that opens where its entries change."""
        is_numeral = type(key) is str and len(key) < 16 and key.isdecimal()
        value = int(key) if is_numeral else _whole(key)
        if value is not None and self._is_heard():
            with contextlib.suppress(Exception):
                self._see_stages(Atom(place, "in", False, ()), value, table, _changes)
        return key

    def bisected(self, place: str, bounds: Any, key: Any) -> Any:
        if type(bounds) in (list, tuple) and len(bounds) <= _MOST_BOUNDS:
            starts = [n for n in bounds if type(n) is int]
            self.looked_up(place, dict.fromkeys(starts), key)
        return key

    def divided(self, place: str, divisor: Any, key: Any) -> Any:
        if type(divisor) is int and divisor > 1:
            self.bisected(place, [divisor * (n + 1) for n in range(MOST_STAGES)], key)
        return key

    def _see_stages(self, atom: Atom, value: int, table: Any, read: Callable[[Any], Any]) -> None:
        """Of many stages, only the first few are visited, and the last, whose effect stays."""
        mark, starts = self._tables.get(atom.place, (None, ()))
        size = len(table) if type(table) in _CONTAINERS else 0
        # A vocabulary is looked up too often to be read each time.
        if size <= _MOST_BOUNDS or mark != (id(table), size):
            found = sorted(member for member in read(table) if type(member) is int)
            starts = tuple(found[:3] + found[-2:] if len(found) > MOST_STAGES else found)
            self._tables[atom.place] = (id(table), size), starts
        if starts:
            self._see(atom, False, value, starts, 0)

    def _compare(self, atom: Atom, value: int, other: Any) -> None:
        whole = _whole(other)
        if atom.test == "%":
            period = self._operands.get((atom.place, 1)) or 0
            if period > 1 and whole is not None:
                self._see(atom, False, value, whole, period)
        elif atom.test == "in":
            if type(other) in _CONTAINERS and len(other) <= _MOST_MEMBERS:
                self._see_stages(atom, value, other, list)
        elif whole is not None:
            # Either side may be the one that moves.
            self._see(atom, False, value, whole, 0)
            self._see(atom, True, whole, value, 0)
        elif type(other) is float and math.isfinite(other):
            self._see(atom, False, value, other, 0)

    def _see(self, atom: Atom, is_mirrored: bool, value: int, bound: Any, period: int) -> None:
        known = self._known.setdefault((atom.place, is_mirrored), {})
        gate = known.get((bound, period))
        if gate is None:
            if len(known) >= _MOST_BOUNDS:
                return
            test = _MIRRORED[atom.test] if is_mirrored else atom.test
            gate = known[bound, period] = Gate(atom, test, bound, period)
            latest = self._latest_hit
            gate.leader = latest if latest and latest.value == value else None
        elif gate.leader and (gate.leader is not self._latest_hit and gate.leader.value != value):
            gate.leader = None
        if gate.leader and gate.leader.first_from(value, 1) != 0:
            gate.leader = None
        if gate.see(value) and period:
            self._latest_hit = gate
        self._on_value(gate, value)


def _changes(table: Any) -> list[Any]:
    if type(table) is dict:
        keys = list(table) if len(table) <= _MOST_MEMBERS else []
        return [int(key) if type(key) is str and key.isdecimal() else key for key in keys]
    if type(table) not in (list, tuple) or len(table) > _MOST_MEMBERS:
        return []
    pairs = enumerate(zip(table, table[1:]), 1)
    found = [n for n, (a, b) in pairs if a is not b and (type(a) not in (int, str) or a != b)]
    return found if len(found) <= MOST_STAGES else []


def _whole(value: Any) -> int | None:
    kind = type(value)
    if kind is int or (kind is float and value.is_integer()):
        return int(value)
    is_numpy = kind.__module__ == "numpy" and kind.__name__.startswith("int")
    return int(value) if is_numpy else None
