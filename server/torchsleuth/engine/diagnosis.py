"""Joins a run's incidents with the source, and chooses the rule that explains each best."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from torchsleuth.engine.advice import suiting
from torchsleuth.engine.anchoring import ProjectFiles
from torchsleuth.engine.assessments import contained
from torchsleuth.engine.checking import SourceCheck, sureness
from torchsleuth.engine.folding import UNRECOGNIZED, folded
from torchsleuth.engine.matching import Match, best_match
from torchsleuth.engine.placing import PlacedIncident
from torchsleuth.engine.registry import Registry
from torchsleuth.engine.rule import Failure, Rule
from torchsleuth.findings import Evidence, Finding, Problem, Related, Witness
from torchsleuth.logs import Incident

if TYPE_CHECKING:
    from torchsleuth.blame.site import Suspicion
    from torchsleuth.replay.observations import Observation

# The flag says that this is the first cause, the only one that a replay's trials test.
Blame = Callable[[Finding, Rule, Failure, bool, Sequence["Suspicion"]], Finding]
_Reading = tuple[Rule, Failure, Finding]

_MOST_BLAMED = 5
_LONGEST_QUOTE = 400
_NO_MATCH = Match({}, (False, False, 0, False), frozenset())


class Diagnosis:
    def __init__(
        self, registry: Registry, source: SourceCheck, witness: Witness, blame: Blame
    ) -> None:
        self._blame = blame
        self.crashes: dict[str, Problem] = {}
        self._rules = registry.rules
        self._checking = registry.checking
        self._source = source
        self._witness = witness

    def findings(self, failures: Sequence[tuple[Incident, Observation | None]]) -> list[Finding]:
        """Causes in the order of their incidents, each followed by its fallout."""
        found: list[Finding] = []
        causes = 0
        files = ProjectFiles(self._source.project)
        for incident, observation in failures:
            for is_wide in (False, True):
                placed = PlacedIncident(
                    incident, observation, self._source, files, self._witness, is_wide=is_wide
                )
                rule, failure, reading = self._best_reading(placed)
                if placed.source is self._source or not self._may_sharpen(reading, rule, placed):
                    break
            if incident.follows is None and (causes := causes + 1) <= _MOST_BLAMED:
                clues = list(self._clues(reading, failure))
                with contained(rule, self.crashes):
                    reading = self._blame(reading, rule, failure, causes == 1, clues)
            found.append(_completed(reading, rule, placed))
            if incident.follows is None:
                found += self._companions(placed)
        return folded(found)

    def _may_sharpen(self, reading: Finding, rule: Rule, placed: PlacedIncident) -> bool:
        """Whether the rest of the project could show a cause that the run's own files did not."""
        if rule.concerns and placed.is_reached_by_script:
            return False  # Blame follows the operands into whichever file they came from.
        is_elsewhere = reading.location not in (None, placed.raised_at, placed.site)
        is_traced = reading.certainty != "unknown" and is_elsewhere
        if is_traced or reading.certainty == "proven" or placed.incident.follows is not None:
            return False
        matched = self._matches(placed).keys()
        return placed.late or any(matched & {rule.name, *rule.explains} for rule in self._checking)

    def _best_reading(self, placed: PlacedIncident) -> _Reading:
        readings = sorted(self._readings(placed), key=lambda reading: reading[0], reverse=True)
        if readings:
            return readings[0][1]
        rule = self._rules.get(UNRECOGNIZED) or _Unrecognized()
        failure = placed.failure_for(rule, _NO_MATCH)
        return rule, failure, self._asked(rule, failure) or _unread(rule, failure)

    def _readings(self, placed: PlacedIncident) -> Iterator[tuple[tuple[object, ...], _Reading]]:
        matches = self._matches(placed)
        for rule in self._rules.values():
            own = matches.get(rule.name)
            borrowed = [matches[name] for name in rule.explains if name in matches]
            # With no kernel line, any fault that a kernel would have rejected may be the cause.
            if not own and placed.late and not placed.incident.kernel_assertions:
                borrowed += _as_any_kernel(rule)
            match = own or max(borrowed, key=lambda match: match.strength, default=None)
            if match is None:
                continue
            failure = placed.failure_for(rule, match)
            if failure.facts and (crash := placed.source.crash_of(rule)):
                self.crashes.setdefault(rule.name, crash)
            by_guess = not own and not set(rule.explains) & set(matches)
            if by_guess and not (failure.suspects and placed.stack):
                continue
            finding = self._asked(rule, failure)
            if finding is None or (not own and finding.certainty == "unknown"):
                continue
            if by_guess and finding.certainty == "proven":
                finding = replace(finding, certainty="likely")
            rank = _rank(finding, failure, match, is_deeper=not own and not by_guess)
            yield rank, (rule, failure, finding)

    def _asked(self, rule: Rule, failure: Failure) -> Finding | None:
        """The rule's diagnosis. If the rule crashes, a bare finding under its name is returned."""
        with contained(rule, self.crashes):
            return rule.diagnose(failure)
        return _unread(rule, failure)

    def _matches(self, placed: PlacedIncident) -> dict[str, Match]:
        operation = placed.observation.operation.rstrip("_") if placed.observation else None
        matches = {}
        for rule in self._rules.values():
            with contained(rule, self.crashes):
                if match := best_match(rule, placed.incident, operation):
                    matches[rule.name] = match
        return matches

    def _clues(self, reading: Finding, failure: Failure) -> Iterator[Suspicion]:
        """Clues from all rules, unless the diagnosis already traced the failure to another line."""
        place, site = reading.location, failure.site
        is_traced = place and site and not place.touches(site) and not failure.late
        for rule in () if is_traced else self._rules.values():
            with contained(rule, self.crashes):
                yield from rule.clues(failure)

    def _companions(self, placed: PlacedIncident) -> Iterator[Finding]:
        for rule in self._rules.values():
            if type(rule).accompany is Rule.accompany:
                continue
            with contained(rule, self.crashes):
                if finding := rule.accompany(placed.failure_for(rule, _NO_MATCH)):
                    yield replace(
                        finding,
                        severity="error",
                        advice=finding.advice or rule.advice,
                        incident=f"{placed.incident.key}+{rule.name}",
                    )


class _Unrecognized(Rule):
    name = UNRECOGNIZED


def _unread(rule: Rule, failure: Failure) -> Finding:
    return rule.finding(failure.incident.headline, failure.site, certainty="unknown")


def _as_any_kernel(rule: Rule) -> list[Match]:
    operations = {name for s in rule.signatures if s.kernel for name in s.operations}
    return [replace(_NO_MATCH, operations=frozenset(operations))] if operations else []


def _rank(
    finding: Finding, failure: Failure, match: Match, *, is_deeper: bool
) -> tuple[object, ...]:
    """Agreement between two witnesses comes first, then how well the log fits."""
    by_kernel, observed, priority, by_frame = match.strength
    agreed = bool(failure.suspects and failure.stack) and finding.certainty != "unknown"
    return (
        is_deeper,
        agreed,
        by_kernel,
        observed,
        bool(failure.suspects) and finding.certainty != "unknown",
        priority,
        by_frame,
        sureness(finding)[0],
        bool(failure.candidates),
    )


def _completed(finding: Finding, rule: Rule, placed: PlacedIncident) -> Finding:
    """Adds what is true of every observed failure, so that no rule has to."""
    incident, raised = placed.incident, placed.raised_at
    is_fallout = incident.follows is not None
    certainty = finding.certainty
    if certainty == "proven" and not (raised and placed.anchored.exact):
        certainty = "likely"
    related = finding.related
    mentioned = [place for place in (finding.location, *(r.location for r in related)) if place]
    if raised and not any(raised.touches(place) for place in mentioned):
        how = "CUDA reported it here, later" if placed.late else "the run failed here"
        related += (Related(raised, how),)
    advice = finding.advice or (() if finding.fixes else rule.advice)
    quoted = (Evidence(placed.witness, line) for line in _quotes(placed, finding.message))
    return replace(
        finding,
        severity="error",
        certainty=certainty,
        location=(raised or finding.location) if is_fallout else (finding.location or raised),
        raised_at=raised,
        related=() if is_fallout else related,
        trail=() if is_fallout else finding.trail,
        evidence=tuple(dict.fromkeys([*quoted, *finding.evidence])),
        # Fixing fallout would only hide its cause.
        fixes=() if is_fallout else finding.fixes,
        advice=() if is_fallout else suiting(incident, advice),
        role="fallout" if is_fallout else "cause",
        incident=incident.key,
        caused_by=incident.follows,
        count=incident.count,
    )


def _quotes(placed: PlacedIncident, message: str) -> Iterator[str]:
    incident = placed.incident
    for line in (*incident.kernel_assertions[:1], incident.headline):
        if line and line not in message:
            yield line if len(line) <= _LONGEST_QUOTE else line[:_LONGEST_QUOTE] + "..."
    if incident.steps and incident.steps[0] != incident.steps[1]:
        yield f"it repeats from step {incident.steps[0]:,} to step {incident.steps[1]:,}"
    if incident.rank is not None:
        yield f"on rank {incident.rank}"
    yield from placed.anchored.notes
