"""Tries guesses, likeliest first, until no untried one could change the answer."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Protocol

from torchsleuth.blame.presenting import offered
from torchsleuth.blame.suspects import Guess, ranked
from torchsleuth.blame.weights import WEIGHTS
from torchsleuth.findings import Edit, InputError, Outcome, apply_edits
from torchsleuth.source.project import Project

_MOST_TRIED = 150
# An untried edit that, if it passed, would have under this share of the leader's odds is left.
_WORTH_TRYING = 0.1


class Trials(Protocol):
    """Runs the program with some files' texts replaced.

    `screen` is a quick look at the failing step, and `judge` the verdict that a user would get.
    """

    def screen(self, texts: Mapping[str, str]) -> Outcome: ...

    def judge(self, texts: Mapping[str, str]) -> Outcome: ...

    def may_screen(self) -> bool: ...

    def may_judge(self) -> bool: ...

    def report(self, message: str) -> None: ...


def texts_after(edits: Iterable[Edit], project: Project) -> dict[str, str] | None:
    """None if the edits cannot be made."""
    by_path: dict[str, list[Edit]] = defaultdict(list)
    for edit in edits:
        by_path[edit.location.path].append(edit)
    try:
        return {path: apply_edits(project.text(path), own) for path, own in by_path.items()}
    except (InputError, ValueError):
        return None


def screen(guesses: Sequence[Guess], trials: Trials, project: Project, *, is_real: bool) -> None:
    """What may be offered as a fix is tried first, whatever its odds."""
    untried = _in_turn(guess for guess in guesses if guess.edits)
    gain = math.exp(WEIGHTS["passed" if is_real else "passed_in_source"])
    tried: set[tuple[tuple[str, str], ...]] = set()
    leader = _leader(guesses)
    fullest_undoing = max(
        (g for g in guesses if g.change), key=lambda g: len(g.edits), default=None
    )
    for guess in untried:
        if not trials.may_screen() or len(tried) >= _MOST_TRIED:
            return
        if guess.candidate is not None:
            if guess.odds * gain < _WORTH_TRYING * leader.odds:
                continue
            is_settled = leader.outcome == "passed" and guess.line == leader.line
            if is_settled and guess.odds * gain < leader.odds:
                continue
        texts = texts_after(guess.edits, project)
        if texts is None or (key := tuple(texts.items())) in tried:
            continue
        tried.add(key)
        trials.report(f"Trying edit {len(tried)}, on {guess.place}")
        guess.learn(trials.screen(texts), is_real=is_real)
        leader = max(leader, guess, key=lambda guess: guess.odds)
        if guess is fullest_undoing and guess.outcome == "reproduced":
            # The source failed like this before those changes too.
            for other in guesses:
                other.forget("changed")
            leader = _leader(guesses)


def _leader(guesses: Iterable[Guess]) -> Guess:
    """The likeliest of those that no experiment is still to decide."""
    return max((g for g in guesses if g.outcome or not g.edits), key=lambda guess: guess.odds)


def _in_turn(guesses: Iterable[Guess]) -> list[Guess]:
    """Edits to one line tend to fail together, so each has to wait longer than the one before."""
    before: Counter[tuple[str, int]] = Counter()
    urgency = {}
    for guess in sorted(guesses, key=lambda guess: -guess.odds):
        before[guess.line] += 1
        urgency[guess] = guess.odds / before[guess.line]
    return sorted(urgency, key=lambda guess: (bool(guess.candidate), -urgency[guess]))


def judge(guesses: Sequence[Guess], trials: Trials, project: Project) -> dict[Guess, Outcome]:
    """The outcomes to show. Each fix that passed its screen gets a full verdict, in their order."""
    verdicts: dict[Guess, Outcome] = {g: g.outcome for g in guesses if g.outcome == "next-failure"}
    while trials.may_judge():
        suspects = ranked(guesses)
        # The likeliest may be listed only once it has a verdict.
        passed = (g for s in suspects for g in s.guesses if g.outcome == "passed" and g.is_offered)
        due = [*islice(passed, 1), *offered(suspects, verdicts)]
        guess = next((g for g in due if g.outcome == "passed" and g not in verdicts), None)
        if guess is None:
            break
        trials.report(f"Testing the edit on {guess.place}")
        verdicts[guess] = trials.judge(texts_after(guess.edits, project) or {})
        if verdicts[guess] in ("reproduced", "next-failure", "hidden"):
            guess.learn(verdicts[guess], is_real=True)
    return verdicts
