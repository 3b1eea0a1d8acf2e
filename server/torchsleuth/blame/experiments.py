"""Tries guesses, likeliest first, until no untried one could change the answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Protocol

from torchsleuth.blame.feedback import Feedback
from torchsleuth.blame.presenting import offered
from torchsleuth.blame.suspects import Guess, ranked
from torchsleuth.blame.turns import Effort, in_turn
from torchsleuth.findings import Edit, InputError, Outcome, Setback, apply_edits
from torchsleuth.source.project import Project

_MOST_TRIED = 150
_MOST_VARIED = 24
_FAILURES: tuple[Outcome, ...] = ("reproduced", "next-failure", "hidden")


class Trials(Protocol):
    """Runs the program with some files' texts replaced.

    `screen` is a quick look at the failing step, and `judge` the verdict that a user would get.
    `setback` is how the latest of either failed.
    """

    def screen(self, texts: Mapping[str, str]) -> Outcome: ...

    def setback(self) -> Setback | None: ...

    def judge(self, texts: Mapping[str, str]) -> Outcome: ...

    def may_screen(self) -> bool: ...

    def may_judge(self) -> bool: ...

    def report(self, message: str) -> None: ...


def texts_after(edits: Iterable[Edit], project: Project) -> dict[str, str] | None:
    """Returns the edited files' new texts, or None if the edits cannot be made."""
    by_path: dict[str, list[Edit]] = defaultdict(list)
    for edit in edits:
        by_path[edit.location.path].append(edit)
    try:
        return {path: apply_edits(project.text(path), own) for path, own in by_path.items()}
    except (InputError, ValueError):
        return None


def screen(
    guesses: Sequence[Guess], trials: Trials, feedback: Feedback, project: Project, effort: Effort
) -> None:
    """Screens guesses in turn. `feedback` reweighs the untried ones after each result."""
    tried: set[tuple[tuple[str, str], ...]] = set()
    varied = 0
    fullest_undoing = max(
        (g for g in guesses if g.change), key=lambda g: len(g.edits), default=None
    )
    for guess in in_turn(guesses, effort):
        if not trials.may_screen() or len(tried) >= _MOST_TRIED:
            return
        texts = texts_after(guess.edits, project)
        if texts is None or (key := tuple(texts.items())) in tried:
            continue
        tried.add(key)
        trials.report(f"Trying edit {len(tried)}, on {guess.place}")
        guess.learn(trials.screen(texts), is_real=effort.is_real)
        setback = trials.setback()
        guess.got_further = bool(setback and setback.is_behind)
        feedback.take(guess, setback)
        if guess.outcome == "passed" and varied < _MOST_VARIED:
            varied += _vary(guess, feedback.variations_of(guess), trials, project)
        if guess is fullest_undoing and guess.outcome == "reproduced":
            # Undoing every change did not help, so the changes are not the cause.
            for other in guesses:
                other.forget("changed")


def _vary(guess: Guess, variations: Sequence[Edit], trials: Trials, project: Project) -> int:
    """Retries a passing edit with other settings, and returns how many runs that took."""
    for number, variation in enumerate(variations):
        texts = texts_after([*guess.edits, variation], project)
        if texts is None or not trials.may_screen():
            return number
        trials.screen(texts)
        if (setback := trials.setback()) and setback.when == "then":
            guess.note_that("fails_when_varied")
            return number + 1
    return len(variations)


def judge(guesses: Sequence[Guess], trials: Trials, project: Project) -> dict[Guess, Outcome]:
    """Gives each fix that passed its screen a full verdict, and returns the outcomes to show."""
    verdicts: dict[Guess, Outcome] = {g: g.outcome for g in guesses if g.outcome in _FAILURES}
    while trials.may_judge():
        suspects = ranked(guesses)
        # The likeliest fix may not be listed until it has a verdict, so it is judged first.
        passed = (g for s in suspects for g in s.guesses if g.outcome == "passed" and g.is_offered)
        due = [*islice(passed, 1), *offered(suspects, verdicts)]
        guess = next((g for g in due if g.outcome == "passed" and g not in verdicts), None)
        if guess is None:
            break
        trials.report(f"Testing the edit on {guess.place}")
        verdicts[guess] = trials.judge(texts_after(guess.edits, project) or {})
        setback = trials.setback()
        guess.got_further = bool(setback and setback.is_behind)
        # A second fault, further on, is no reason to doubt the edit.
        if verdicts[guess] in _FAILURES and not guess.got_further:
            guess.learn(verdicts[guess], is_real=True)
    return verdicts
