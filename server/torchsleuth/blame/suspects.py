"""The guesses at what is wrong, each with its features, and the lines that they add up to."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from torchsleuth.blame.changes import Change
from torchsleuth.blame.reach import Reach
from torchsleuth.blame.site import Candidate, Shift
from torchsleuth.blame.weights import FORECASTS, WEIGHTS
from torchsleuth.findings import Edit, Fix, Location, Outcome

Features = dict[str, float]

# An edit with one of these passes by chance, or by changing what the program is given.
_UNWRITABLE = (
    *("hard_coded", "stranger", "to_one", "no_effect"),
    *("edits_data", "fails_when_varied", "avoids_branch"),
)
_GIVEN = ("edits_setting", "hard_coded", "literal", "named_literal", "patches_variable")
_UNSEEN_DODGE = ("passed_in_source", "may_dodge", "unexplained")
_LEAST_ODDS_OFFERED = 2.0


def line_of(place: Location) -> tuple[str, int]:
    return place.path, place.line


@dataclass(eq=False)
class Guess:
    """The guess that `place` is wrong: in a way that `edits` mend or, without any, some other way.

    The edits come from a rule's `repair`, from a `candidate`, or from undoing a `change`.
    They `got_further` if a run with them got past the failure, and then met another.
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
    got_further: bool = False
    odds: float = field(init=False)
    line: tuple[str, int] = field(init=False)
    shift: Shift | None = field(init=False)

    def __post_init__(self) -> None:
        self.line, self.shift = (
            line_of(self.place),
            self.candidate.shift if self.candidate else None,
        )
        self._weigh()

    def _weigh(self) -> None:
        counted = self.features.keys() - FORECASTS if self.outcome == "passed" else self.features
        self.odds = math.exp(math.fsum(WEIGHTS[name] * self.features[name] for name in counted))

    @property
    def dodges(self) -> bool:
        has = self.features.get
        is_aimless = has("unexplained") and not has("bound") and not has("one_dropped")
        is_given = any(map(has, _GIVEN))
        return bool(has("may_dodge") and (is_given or is_aimless))

    @property
    def is_offered(self) -> bool:
        """Whether it is shown as a fix. A small edit must have passed, and be a natural one."""
        if self.candidate is not None:
            is_natural = not self.dodges and not any(map(self.features.get, _UNWRITABLE))
            # If only some steps fail, an edit may just hide the failure from the interpreter.
            is_natural &= not all(map(self.features.get, _UNSEEN_DODGE))
            return self.outcome == "passed" and is_natural and self.odds >= _LEAST_ODDS_OFFERED
        return bool(self.edits) and self.outcome not in ("reproduced", "hidden")

    def note_that(self, feature: str, value: float = 1) -> None:
        self.features[feature] = value
        if self.odds:
            self._weigh()

    def forget(self, feature: str) -> None:
        if self.features.pop(feature, 0) and self.odds:
            self._weigh()

    def learn(self, outcome: Outcome, *, is_real: bool) -> None:
        """Takes in what an experiment showed: one on the real program, or on the source."""
        if outcome == "not-reached" and self.candidate is None:
            return  # It is untested, and still worth offering.
        self.outcome = outcome
        for name in [name for name in self.features if name.startswith("passed")]:
            del self.features[name]
        if outcome == "passed":
            self.features["passed" if is_real else "passed_in_source"] = 1
            self.features.update(self._worth_of_a_pass())
        elif outcome == "next-failure":
            self.features["next_failure" if self.candidate else "next_failure_of_repair"] = 1
        self._weigh()
        if outcome not in ("passed", "next-failure"):
            self.odds = 0

    def _worth_of_a_pass(self) -> Features:
        """Returns a pass's features. One far from the failure is less often chance."""
        has = self.features.get
        return {
            "passed_by_dodging": self.dodges,
            "passed_steps": has("steps", 0),
            "passed_hops": has("hops", 0),
            "passed_number": self.shift is not None,
            "passed_unexplained": has("unexplained", 0),
            "passed_added_call": has("call_added", 0),
            "passed_repair": self.candidate is None,
        }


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
    """Returns a line's odds. Its passing edits count once, as they are mostly one fix reworded."""
    passed = [guess.odds for guess in guesses if guess.outcome == "passed"]
    return max(passed, default=0) + sum(g.odds for g in guesses if g.outcome != "passed")
