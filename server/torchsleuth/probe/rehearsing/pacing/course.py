"""Follows one pass through a loop: what changes with its turns, and which turns will differ."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from ...tracking.loops import Loop
from .gates import Atom, Gate
from .sources import DataSource, LoaderIterators
from .tallies import Tally, add_to
from .ties import Ties
from .trends import Rate, Trend

STEPS, UPDATES = "steps", "updates"
_MOST_MISSES = 2
_SETTLING_TURNS = 5


class Route:
    """What is known of a loop in the source, over all its passes of one `kind`.

    `unruly` are the keys of values that have reversed direction within a pass, as a wrapping cursor
    does. `unfilled` names the containers that lack what skipped turns would have added. `growth`
    has, for each statement like `size *= 2`, the periodic gates that were open whenever it ran.
    """

    def __init__(self, name: str, kind: str, place: dict[str, Any] | None) -> None:
        self.name, self.kind, self.place = name, kind, place
        self.rates: dict[Any, Rate] = {}
        self.unruly: set[Any] = set()
        self.unfilled: set[str] = set()
        self.atoms: set[Atom] = set()
        self.phases: dict[Gate, int] = {}
        self.growth: dict[str, set[Gate]] = {}
        self.ties = Ties()
        self.misses: Counter[Gate] = Counter()
        self.passes = self.ran = self.skipped = 0
        self.seconds = 0.0
        self.first_cut: int | None = None
        self.was_left = self.was_drained = False


class Course:
    """One pass through a loop. A skip advances its `index`. Tracking starts once `is_watched`.

    `news_at` is the latest turn that reached a comparison for the first time. `quiet_turns` counts
    the turns since the last step or skip.
    """

    def __init__(self, loop: Loop, route: Route, loaders: LoaderIterators) -> None:
        self.loop, self.route, self._loaders = loop, route, loaders
        # Identifies this pass across ranks.
        self.origin: object = loop.entry
        self.began = time.monotonic()
        self.skips: list[tuple[int, int]] = []
        self.skipped = self.watched_turns = self.aimless_turns = self.quiet_turns = 0
        self.news_at = self._landing = -1
        self.is_leaving = self.is_dried = False
        self._trends: dict[Any, Trend] = {}
        self._gates: dict[Gate, tuple[int, bool]] = {}
        self._sources: list[DataSource] = []
        self._tallies: list[Tally] = []
        # The containers' lengths as a turn began.
        self._lengths: tuple[int, dict[str, int]] = (-1, {})

    @property
    def turn(self) -> int:
        return self.loop.index

    @property
    def ran(self) -> int:
        return self.loop.index - self.skipped

    @property
    def is_watched(self) -> bool:
        return self.watched_turns > 0

    def rate(self, key: str) -> Rate:
        """Returns the rate of `STEPS` or `UPDATES`, even if it is not yet confirmed."""
        trend = self._trends.get(key)
        return (trend.gap, trend.delta) if trend and trend.delta else (1, 0)

    def _see(self, key: Any, value: int) -> None:
        trend = self._trends.get(key)
        is_odd_start = trend and not trend.moves and self.ran == 1 and trend.at(self.turn) != value
        # The first turn may only restart an iterator.
        if trend is None or (is_odd_start and key in self.route.rates and trend.gap == 1):
            self._trends[key] = Trend(self.turn, value, self.route.rates.get(key))
            return
        trend.see(self.turn, value)
        if trend.has_turned_back:
            self.route.unruly.add(key)
        if trend.is_sure:
            self.route.rates[key] = (trend.gap, trend.delta)

    def look(self, tallies: Iterable[Tally], steps: int, updates: int) -> None:
        """Reads the sources and tallies as a turn begins, and holds them until `let_go`."""
        self.watched_turns += 1
        self._sources = list({s.key: s for s in self._loaders.sources(self.loop.iterator)}.values())
        self._tallies = list({tally.key: tally for tally in tallies}.values())
        amounts = {STEPS: steps, UPDATES: updates}
        amounts.update((source.key, source.place) for source in self._sources)
        amounts.update((tally.key, tally.amount) for tally in self._tallies)
        for key, amount in amounts.items():
            self._see(key, amount)
        turn, before = self._lengths
        self._note_lengths()
        if turn == self.turn - 1:
            opened = self._opened(turn)
            for key, length in self._lengths[1].items():
                self.route.ties.see(key, length - before.get(key, length), opened)

    def _note_lengths(self) -> None:
        lists = (tally for tally in self._tallies if isinstance(tally.value, (list, dict)))
        self._lengths = self.turn, {tally.key: len(tally.value) for tally in lists}

    def _opened(self, turn: int) -> set[Gate]:
        seen = (gate for gate, at in self._gates.items() if at == (turn, False))
        return {gate for gate in seen if gate.period and gate.first_from(gate.value or 0, 1) == 0}

    def let_go(self) -> None:
        self._sources, self._tallies = [], []

    def see_gate(self, gate: Gate, value: int, is_nested: bool) -> None:
        if self._gates.get(gate, (-1,))[0] != self.turn:
            trend, before = self._trends.get(gate), self._gates.get(gate, (0,))[0]
            if trend and trend.is_sure and before < self._landing and trend.at(self.turn) != value:
                # The last skip failed to advance this value.
                self.route.misses[gate] += 1
                del self._trends[gate]
            if gate.atom not in self.route.atoms:
                self.route.atoms.add(gate.atom)
                self.news_at = self.turn
            self._gates[gate] = (self.turn, is_nested)
            self._see(gate, value)
            if gate in self.route.rates and gate.leader is None:
                self.route.phases[gate] = self.turn % self.route.rates[gate][0]

    def see_growth(self, place: str) -> None:
        if self.route.growth.get(place, True):
            gates = self._opened(self.turn)
            self.route.growth[place] = self.route.growth.get(place, gates) & gates

    def compounds(self, gate: Gate) -> bool:
        """Whether the gate guards a cumulative change that is too rare for a tally to follow."""
        is_rare = gate.period > self.rate(UPDATES)[0]
        return is_rare and any(gate in gates for gates in self.route.growth.values())

    def _steady(self, key: Any) -> Trend | None:
        trend = self._trends.get(key)
        return trend if trend and trend.is_sure and key not in self.route.unruly else None

    @property
    def is_settling(self) -> bool:
        """Whether a value has begun to move, and another turn or two will tell its rate."""
        keys = [source.key for source in self._sources]
        keys += [tally.key for tally in self._tallies if tally.key in self.route.rates]
        unsure = (
            self._trends[k] for k in keys if k not in self.route.unruly and not self._steady(k)
        )
        return self.watched_turns <= _SETTLING_TURNS and any(trend.moves for trend in unsure)

    def turns_left(self, only_decisive: bool = False) -> int | None:
        """Returns the turns until one of its sources runs out, or None if unknown."""
        found = []
        for source in self._sources or self._loaders.sources(self.loop.iterator):
            trend = self._steady(source.key)
            if source.left is None or (only_decisive and not source.is_decisive):
                continue
            if trend and trend.delta > 0:
                found.append(-(-source.left * trend.gap // trend.delta))
            elif source.is_decisive:
                found.append(source.left)
        return min(found, default=None)

    def streams(self) -> list[DataSource]:
        """Returns the sources that are iterable data sets, whose batches cannot be skipped."""
        return [s for s in self._sources if self._loaders.is_stream(s) and self._steady(s.key)]

    def openings(self, is_wanted: Callable[[Gate], bool]) -> list[tuple[int, Gate]]:
        """The gates that will open, each with the turns that can be skipped until then."""
        found = []
        for gate, (_, is_nested) in self._gates.items():
            trend = self._trends.get(gate.leader) or self._trends[gate]
            is_likely = trend.moves == 1 and trend.at(self.turn - 1) == trend.value
            is_even = trend.is_sure or (is_likely and (trend.gap == 1 or not is_nested))
            if (
                is_even
                and trend.delta
                and self.route.misses[gate] < _MOST_MISSES
                and is_wanted(gate)
            ):
                turn = gate.turn_to_open(trend, self.turn, is_nested)
                if turn is None and not gate.period and trend.turn + trend.gap >= self.turn:
                    # It may be about to open, in this very turn.
                    turn = gate.turn_to_open(trend, self.turn - trend.gap, is_nested)
                if turn is not None and turn >= self.turn:
                    # A bound that ends the loop may be tested before the turn that it ends.
                    is_early = gate.atom.may_exit and not gate.period and not is_nested
                    found.append((max(0, turn - self.turn - is_early), gate))
        return found

    def awaited(self, is_wanted: Callable[[Gate], bool]) -> list[int]:
        """Returns the turns until each gate known from an earlier pass is first evaluated."""
        return [
            phase - self.turn
            for gate, phase in self.route.phases.items()
            if phase >= self.turn and gate not in self._gates and is_wanted(gate)
        ]

    def _fill(self, tally: Tally, then: int) -> bool:
        """Adds what the turns until `then` would have added. False if that is not possible."""
        tied = [g for g in self._gates if tally.key in g.fills and g.leader is None]
        for gate in sorted(tied, key=lambda gate: -gate.period):
            moving, each = self._steady(gate), gate.fills[tally.key]
            if moving and moving.delta:
                times = gate.openings_between(moving, self.turn, then, self._gates[gate][1])
                return not times or add_to(tally, times * each, each)
        trend, seen = self._steady(tally.key), self._trends[tally.key]
        if trend:
            more = trend.at(then) - trend.at(self.turn)
            return not more or add_to(tally, more, seen.delta)
        grows = seen.delta > 0 and seen.moves > 1 and not seen.has_turned_back
        is_seldom = self.route.ties.has_grown(tally.key) and tally.key not in self.route.unruly
        return not (grows or is_seldom)

    def skip(self, turns: int) -> None:
        now, then = self.turn, self.turn + turns
        for source in self._sources:
            trend = self._steady(source.key)
            if trend or source.is_decisive:
                self._loaders.advance(source, trend.at(then) - trend.at(now) if trend else turns)
        for tally in self._tallies:
            if not self._fill(tally, then):
                self.route.unfilled.add(str(tally.name))
        for key in [s.key for s in self._sources] + [tally.key for tally in self._tallies]:
            if not self._steady(key):
                del self._trends[key]
        self.quiet_turns = 0
        self.skips.append((self.ran, turns))
        self.loop.index = self._landing = then
        self._note_lengths()
        self.skipped += turns
        self.route.skipped += turns
