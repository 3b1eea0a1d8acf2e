"""Chooses the turns to run. It goes by counts, never by the clock, so a run can be repeated."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from ..terms import OPENING
from .course import STEPS, UPDATES, Course
from .coverage import Coverage
from .gates import MOST_STAGES, Gate

if TYPE_CHECKING:
    from ..stage import Stage

TRAINS, INFERS, WARMS_UP = "trains", "infers", "warms up"
LEAVE = -1

# No training is skipped in the opening, which ends once any of these (steps, updates) is reached.
_SHORT_OPENING = (OPENING, 4)
_LONG_OPENINGS = ((32, 4), (48, 2), (160, 0))
# Thresholds in steps after the opening. Past the first, no branch is visited twice. Past the
# second, no new branch is sought. Past the third, the loops are ended.
_THRIFTY, _HURRIED, _SPENT = 24, 72, 160
# How many turns a loop runs before a skip: in its first pass, and in a later one.
WARM_UP = 256
_FIRST_TURNS = {TRAINS: (3, 2), INFERS: (4, 2), WARMS_UP: (WARM_UP, WARM_UP)}
# How many more turns it gets if its end cannot be predicted.
_PATIENCE = {TRAINS: (12, 3), INFERS: (32, 8)}
_EPISODE = 512
SHORT_INFERENCE = 12
_MOST_TRIES = 3
# Steps that run unskipped after a new branch is taken, so that its effects can show.
_AFTERMATH = 3
# Until this many steps after the opening, every stage of a schedule is visited.
_STAGED = 56
_LONGEST_WINDOW = 8
_MOST_TRIES_AT_AN_EXIT = 100


class Chooser:
    """`opening` is the step at which skipping began, which the options may prescribe.

    To rerun with other turns, the options give each pass `more_turns`, and list turns in `visits`.
    """

    def __init__(self, stage: Stage, coverage: Coverage) -> None:
        self._stage, self._options, self._coverage = stage, stage.options, coverage
        self._more_turns = stage.options.get("more_turns", 0)
        self.opening: int | None = None
        self._branches = self._stays_until = 0

    def _has_had_opening(self) -> bool:
        step, stage = self._stage.tracker.step, self._stage
        if self.opening is not None or self._options.get("opening") is not None:
            return bool(self.opening is not None or step >= self._options["opening"])
        updates = stage.updates if stage.cast.optimizers else step
        enough = _LONG_OPENINGS if stage.wants_steps else (_SHORT_OPENING, *_LONG_OPENINGS)
        return any(step >= steps and updates >= least for steps, least in enough)

    @property
    def _spent(self) -> int:
        return 0 if self.opening is None else self._stage.tracker.step - self.opening

    def _is_in_aftermath(self) -> bool:
        step, branches = self._stage.tracker.step, len(self._coverage.marks_in_training)
        if branches > self._branches and self.opening is not None and self._spent <= _THRIFTY:
            self._stays_until = step + _AFTERMATH
        self._branches = branches
        return step < self._stays_until

    def propose(self, course: Course, kind: str) -> int:
        """Returns how many turns to skip now, or `LEAVE` to end the loop."""
        route = course.route
        if kind == TRAINS and (self._is_in_aftermath() or not self._has_had_opening()):
            return 0
        if kind == TRAINS and self._spent > _SPENT:
            return LEAVE
        is_known = route.skipped > 0 or route.was_left
        window = course.rate(UPDATES)[0] if kind == TRAINS else 1
        if course.ran < _FIRST_TURNS[kind][is_known] + self._more_turns or course.watched_turns < 3:
            return 0
        if course.is_settling:
            return 0
        if course.news_at == course.turn - 1 and self._spent <= _HURRIED:
            # A new comparison needs two turns to show how its value moves.
            return 0
        left = None if kind == WARMS_UP else course.turns_left()
        if kind == INFERS and left is not None and course.turn + left <= SHORT_INFERENCE:
            return 0
        is_wanted = partial(self._is_wanted, course)
        stops = [at for at in course.openings(is_wanted) if left is None or at[0] < left]
        if not stops and left is None:
            return self._wander(course, kind, is_known)
        ends = course.awaited(is_wanted) + ([] if left is None else [left - 1])
        turns = min([*(turns for turns, _ in stops), *ends, *self._visits(course)])
        for gate in [gate for at, gate in stops if at == turns > 0]:
            gate.tries += 1
        if left == 0 and course.streams():
            return self._wander(course, kind, is_known)
        # Skips only whole windows of gradient accumulation.
        return max(0, turns - (turns % window if window <= _LONGEST_WINDOW else 0))

    def _visits(self, course: Course) -> Iterator[int]:
        """Yields the distance to each turn that a number in an error may mean, from 0 or 1."""
        gap, steps = course.rate(STEPS)
        for number in self._options.get("visits", ()):
            ahead = [number - course.turn]
            ahead += [(number - self._stage.real.step) * gap // steps] if steps else []
            yield from (max(0, turns - 1) for turns in ahead if turns >= 0)

    def _wander(self, course: Course, kind: str, is_known: bool) -> int:
        """Gives a loop with no predictable end a few more turns, and then ends it."""
        course.aimless_turns += 1
        if kind == WARMS_UP:
            return 0
        patience = _PATIENCE[kind][is_known or self._spent > _HURRIED]
        if kind == INFERS and course.loop.iterator is None and not course.streams():
            patience = _EPISODE
        has_run_out = course.turns_left() == 0 and not course.is_dried
        return LEAVE if course.aimless_turns > patience or has_run_out else 0

    def _is_wanted(self, course: Course, gate: Gate) -> bool:
        if gate.atom.may_exit and not gate.period and gate.test != "in":
            return gate.tries < _MOST_TRIES_AT_AN_EXIT
        if self._spent <= _STAGED and (gate.test == "in" or course.compounds(gate)):
            return max(gate.tries, gate.hits) < MOST_STAGES + _MOST_TRIES
        if self._spent > _HURRIED or gate.tries >= _MOST_TRIES + len(gate.atom.arms):
            return False
        if not gate.hits or not all(map(self._coverage.has, gate.atom.arms)):
            return gate.hits < _MOST_TRIES
        # A branch is taken twice, as only the second checkpoint replaces an earlier one.
        return gate.hits < 2 and self._spent <= _THRIFTY
