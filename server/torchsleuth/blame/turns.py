"""Chooses the edit to try next, and decides when no other is worth trying."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torchsleuth.blame.suspects import Guess
from torchsleuth.blame.weights import WEIGHTS

# An edit is left untried if a pass would give it less than this share of the leader's odds.
_WORTH_TRYING = 0.03
_WORTH_TRYING_UNASKED = 0.15
_WORTH_RESPELLING = 0.3  # The same, on the line where the leader has passed.
# The first edit to a number gets this share of its line's odds of being wrong in some other way.
_PROBE_SHARE = 0.3
# Edits to one line tend to fail together: after this many, the next has half the urgency.
_PATIENCE = 3


class Effort(NamedTuple):
    """With `is_real` the program itself is run. With `is_asked` a user is waiting on a failure."""

    is_real: bool
    is_asked: bool


def in_turn(guesses: Sequence[Guess], effort: Effort) -> Iterator[Guess]:
    """Yields known repairs first, then small edits by their odds, which may change meanwhile."""
    known = [guess for guess in guesses if guess.edits and guess.candidate is None]
    yield from sorted(known, key=lambda guess: -guess.odds)
    gain = math.exp(WEIGHTS["passed" if effort.is_real else "passed_in_source"])
    share = _WORTH_TRYING if effort.is_asked else _WORTH_TRYING_UNASKED
    others = [guess for guess in guesses if not guess.edits]
    bonuses = {guess.line: _PROBE_SHARE * guess.odds for guess in others}
    done: set[Guess] = set()
    turns: Counter[tuple[str, int]] = Counter()
    probed: set[object] = set()
    while True:
        decided = (guess for guess in (*known, *done) if guess.outcome)
        leader = max((*others, *decided), key=lambda guess: guess.odds)
        settled = leader.line if leader.outcome == "passed" else None
        least, least_there = (leader.odds * part / gain for part in (share, _WORTH_RESPELLING))
        best, most = None, 0.0
        for guess in guesses:
            promise, shift = guess.odds, guess.shift
            # The first edit to a number also measures what the number should be.
            if shift and shift.new is not None and shift.whole not in probed:
                promise += bonuses.get(guess.line, 0)
            if promise < least or promise <= most * _PATIENCE or guess in done:
                continue
            urgency = promise / (_PATIENCE + turns[guess.line])
            is_open = guess.candidate and (guess.line != settled or promise >= least_there)
            if is_open and urgency > most:
                best, most = guess, urgency
        if best is None:
            return
        done.add(best)
        turns[best.line] += 1
        probed.add(best.shift and best.shift.whole)
        yield best
