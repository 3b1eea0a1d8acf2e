"""What a rule concludes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from torchsleuth.findings.fix import Edit, Fix
from torchsleuth.findings.location import Location

Role = Literal["cause", "fallout"]
Severity = Literal["error", "warning", "hint"]
Certainty = Literal["proven", "likely", "unknown"]
Witness = Literal["source", "log", "replay", "rehearsal"]


@dataclass(frozen=True, slots=True)
class Related:
    """Another line that takes part in the fault, and how."""

    location: Location
    message: str


@dataclass(frozen=True, slots=True)
class Evidence:
    """One thing that a witness showed."""

    witness: Witness
    message: str


@dataclass(frozen=True, slots=True)
class Stop:
    """One place on a trail. `value` is what the offending property is there, such as `(4, 12)`."""

    location: Location
    expression: str
    value: str


@dataclass(frozen=True, slots=True)
class Finding:
    """One fault. All text is plain, with the user's names in backticks.

    `location` is the place to change, and `certainty` says how sure that blame is. `raised_at` is
    the innermost line of the user's code that raised or, from the source alone, would raise.
    `label` is a few words for beside the underline, and `advice` holds next steps that are no edit.
    `trail` leads from the place to change to the one that raises. `failed_fixes` are those of
    the rule that a replay tried, and that did not help.

    The engine fills in the rest for a run: `incident` identifies the failure across better
    evidence, `caused_by` is the incident that fallout follows from, and `count` its repeats.
    """

    rule: str
    message: str
    location: Location | None
    severity: Severity = "warning"
    certainty: Certainty = "likely"
    raised_at: Location | None = None
    label: str = ""
    related: tuple[Related, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    fixes: tuple[Fix, ...] = ()
    advice: tuple[str, ...] = ()
    role: Role = "cause"
    incident: str | None = None
    caused_by: str | None = None
    count: int = 1
    trail: tuple[Stop, ...] = ()
    failed_fixes: tuple[Fix, ...] = ()

    @property
    def places(self) -> list[Location]:
        """Every place that it mentions or would edit."""
        edited = (edit.location for fix in self.fixes for edit in fix.edits)
        passed = [*(r.location for r in self.related), *(stop.location for stop in self.trail)]
        mentioned = (self.location, self.raised_at, *passed, *edited)
        return [place for place in mentioned if place]

    def relocated(self, move: Callable[[Location], Location]) -> Finding:
        """The same finding with every place in it passed through `move`."""

        def moved(fixes: tuple[Fix, ...]) -> tuple[Fix, ...]:
            return tuple(
                replace(fix, edits=tuple(Edit(move(e.location), e.text) for e in fix.edits))
                for fix in fixes
            )

        return replace(
            self,
            location=self.location and move(self.location),
            raised_at=self.raised_at and move(self.raised_at),
            related=tuple(Related(move(r.location), r.message) for r in self.related),
            trail=tuple(replace(stop, location=move(stop.location)) for stop in self.trail),
            fixes=moved(self.fixes),
            failed_fixes=moved(self.failed_fixes),
        )
