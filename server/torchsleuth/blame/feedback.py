"""Updates the untried guesses from the result of one experiment."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable

from torchsleuth.blame.gauge import gauged
from torchsleuth.blame.site import Shift
from torchsleuth.blame.slicing import Slice
from torchsleuth.blame.suspects import Guess
from torchsleuth.blame.varying import variations_of
from torchsleuth.findings import Edit, Setback

_MOST_COUNTED = 3


class Feedback:
    """Keeps `guesses` up to date. `renew` regenerates the edits to one sum or product."""

    def __init__(
        self, guesses: list[Guess], cut: Slice, renew: Callable[[ast.AST], Iterable[Guess]]
    ) -> None:
        self._guesses, self._cut, self._renew = guesses, cut, renew
        self._others = {guess.line: guess for guess in guesses if not guess.edits}

    def take(self, tried: Guess, setback: Setback | None) -> None:
        if tried.candidate is None:
            return
        lesson = _lesson(setback)
        if lesson == "pinned":
            tried.note_that("failed_earlier")
        if lesson not in ("", "inert") and (other := self._others.get(tried.line)):
            other.note_that(f"line_{lesson}")
        if tried.outcome == "passed" and (turn := tried.candidate.turn):
            for guess in self._guesses:
                if guess.candidate and guess.candidate.turn == turn and not guess.outcome:
                    guess.note_that("value_passed")
        if tried.shift and setback and lesson == "sways":
            self._solve(tried.shift, setback)
        if tried.shift:
            self._tell_peers(tried.shift, lesson, has_passed=tried.outcome == "passed")

    def _tell_peers(self, shift: Shift, lesson: str, *, has_passed: bool) -> None:
        for peer in self._peers(shift.whole):
            if peer.shift and peer.shift.new is not None and peer.shift.new == shift.new:
                peer.note_that("value_passed" if has_passed else "value_failed")
            elif lesson in ("pinned", "inert"):
                peer.note_that(lesson, min(peer.features.get(lesson, 0) + 1, _MOST_COUNTED))

    def variations_of(self, passed: Guess) -> list[Edit]:
        return variations_of(passed, self._cut)

    def _peers(self, whole: ast.AST) -> list[Guess]:
        return [g for g in self._guesses if g.shift and g.shift.whole is whole and not g.outcome]

    def _solve(self, shift: Shift, setback: Setback) -> None:
        sizes = self._cut.violation.sizes
        if sizes is None or shift.old is None or shift.new is None:
            return
        if (gauge := gauged(setback, sizes, shift.old, shift.new)) is None:
            return
        self._cut.gauges[shift.whole] = gauge
        stale = set(self._peers(shift.whole))
        kept = [guess for guess in self._guesses if guess not in stale]
        known = {guess.edits for guess in kept}
        failed = {g.shift.new for g in kept if g.shift and g.shift.whole is shift.whole}
        fresh = [guess for guess in self._renew(shift.whole) if guess.edits not in known]
        for guess in fresh:
            if guess.shift and guess.shift.new in failed:
                guess.note_that("value_failed")
        self._guesses[:] = [*kept, *fresh]


def _lesson(setback: Setback | None) -> str:
    """Classifies a failed trial by how its failure compares with the original one.

    `inert` is the same failure, `sways` has other sizes, and `clears` comes later. `pinned` comes
    earlier: earlier code relies on the expression, so it is probably right.
    """
    if setback is None:
        return ""
    if setback.when == "then":
        return "inert" if setback.after == setback.before else "sways"
    return "pinned" if setback.when == "earlier" else "clears"
