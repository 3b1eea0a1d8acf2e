"""A slip in the use of `nn.Module`, and the rules that report such slips."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from torchsleuth.engine.rule import Failure, Rule
from torchsleuth.findings import Finding, Fix, Location
from torchsleuth.source.facts import Facts, Operation


@dataclass(frozen=True)
class Mistake:
    """A slip at `place`, which the program runs into at the operation `met`.

    `error` is a pattern for the error that follows, perhaps much later. It is empty if none does.
    """

    place: Location
    message: str
    met: Operation
    error: str = ""
    fix: Fix | None = None
    is_about_a_loss: bool = False


class MistakeRule(Rule):
    def mistakes(self, facts: Facts) -> Iterator[Mistake]:
        raise NotImplementedError

    def check(self, facts: Facts) -> Iterator[Finding]:
        first: dict[Location, Mistake] = {}
        for mistake in self.mistakes(facts):
            first.setdefault(mistake.place, mistake)
        return map(self._reported, first.values())

    def diagnose(self, failure: Failure) -> Finding | None:
        """Reports only a slip that the source shows, as the error alone is too vague."""
        known = self.mistakes(failure.facts) if failure.facts else ()
        fitting = [m for m in known if m.error and re.search(m.error, failure.incident.message)]

        def frames_shared(mistake: Mistake) -> int:
            return sum(any(map(place.touches, failure.stack)) for place in mistake.met.stack)

        return self._reported(max(fitting, key=frames_shared)) if fitting else None

    def _reported(self, mistake: Mistake) -> Finding:
        is_sure = mistake.error and mistake.met.context.sure and not mistake.met.context.assumptions
        return self.finding(
            mistake.message,
            mistake.place,
            severity="error" if is_sure else "warning",
            raised_at=mistake.met.location if mistake.error else None,
            fixes=[mistake.fix],
        )
