"""The guesses at what is wrong, each with its features, and the lines that they add up to."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from torchsleuth.blame.changes import Change
from torchsleuth.blame.reach import Reach
from torchsleuth.blame.site import Candidate
from torchsleuth.blame.weights import WEIGHTS
from torchsleuth.findings import Edit, Fix, Location, Outcome

Features = dict[str, float]

# An edit with one of these passes by chance, or by changing what the program is given.
_UNWRITABLE = ("hard_coded", "stranger", "to_one", "no_effect", "edits_data")
_LEAST_ODDS_OFFERED = 2.0


def line_of(place: Location) -> tuple[str, int]:
    return place.path, place.line


@dataclass(eq=False)
class Guess:
    """That `place` is wrong: in a way that `edits` mend or, without any, in some other way.

    The edits are those of a rule's `repair`, a `candidate`'s, or the undoing of a `change`.
    """

    place: Location
    features: Features
    reach: Reach | None = None
    edits: tuple[Edit, ...] = ()
    repair: Fix | None = None
    candidate: Candidate | None = None
    change: Change | None = None
    note: str = ""
    outcome: Outcome | None = None
    odds: float = field(init=False)

    def __post_init__(self) -> None:
        self.odds = math.exp(sum(WEIGHTS[name] * value for name, value in self.features.items()))

    @property
    def line(self) -> tuple[str, int]:
        return line_of(self.place)

    @property
    def dodges(self) -> bool:
        has = self.features.get
        is_aimless = has("unexplained") and not has("bound") and not has("one_dropped")
        is_given = any(map(has, ("edits_setting", "hard_coded", "literal", "named_literal")))
        return bool(has("may_dodge") and (is_given or is_aimless))

    @property
    def is_offered(self) -> bool:
        """A small edit has to have passed, and to be one that a person would write."""
        if self.candidate is not None:
            is_natural = not self.dodges and not any(map(self.features.get, _UNWRITABLE))
            return self.outcome == "passed" and is_natural and self.odds >= _LEAST_ODDS_OFFERED
        return bool(self.edits) and self.outcome not in ("reproduced", "hidden")

    def forget(self, feature: str) -> None:
        if self.features.pop(feature, 0) and self.odds:
            self.__post_init__()

    def learn(self, outcome: Outcome, *, is_real: bool) -> None:
        """Takes in what an experiment showed: one on the real program, or on the source."""
        if outcome == "not-reached" and self.candidate is None:
            return  # It is untested, and still worth offering.
        self.outcome = outcome
        for name in ("passed", "passed_in_source", "passed_by_dodging"):
            self.features.pop(name, None)
        if outcome == "passed":
            self.features["passed" if is_real else "passed_in_source"] = 1
            self.features["passed_by_dodging"] = self.dodges
        elif outcome == "next-failure":
            self.features["next_failure" if self.candidate else "next_failure_of_repair"] = 1
        self.__post_init__()
        if outcome not in ("passed", "next-failure"):
            self.odds = 0


@dataclass(frozen=True)
class Suspect:
    """A line, the chance that it is the one to change, and its guesses, likeliest first."""

    chance: float
    guesses: Sequence[Guess]

    @property
    def best(self) -> Guess:
        return self.guesses[0]


def ranked(guesses: Iterable[Guess]) -> list[Suspect]:
    by_line: dict[tuple[str, int], list[Guess]] = defaultdict(list)
    for guess in sorted(guesses, key=lambda guess: -guess.odds):
        by_line[guess.line].append(guess)
    odds = {line: _odds_of(own) for line, own in by_line.items()}
    total = sum(odds.values()) or 1
    return [
        Suspect(odds[line] / total, by_line[line])
        for line in sorted(odds, key=lambda line: -odds[line])
    ]


def _odds_of(guesses: Sequence[Guess]) -> float:
    """Several edits that pass on one line are mostly one mend in several spellings."""
    passed = [guess.odds for guess in guesses if guess.outcome == "passed"]
    return max(passed, default=0) + sum(g.odds for g in guesses if g.outcome != "passed")
