"""Contracts, which tie a library's error to the lines that cause it, and their findings."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from torchsleuth.blame.site import Suspicion
from torchsleuth.engine.matching import normalized
from torchsleuth.engine.rule import Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Location, Related
from torchsleuth.source.values import Span
from torchsleuth_rules.huggingface.setups import Setup
from torchsleuth_rules.support.places import span_at, statement_at
from torchsleuth_rules.support.suspicions import FAIR, SURE

_FAMILY = re.compile(r"(?:^|[/\\])(?:transformers|peft|trl|accelerate)[/\\]")
_IMPORTED = ("transformers", "peft", "trl", "accelerate")


@dataclass(frozen=True)
class Contract:
    """A library's requirement, recognised by the error that breaking it gives.

    `read` takes the match of `pattern` in the message, and yields the lines at fault. `frame` must
    be found in the path or the function of some frame.
    """

    pattern: str
    read: Callable[[Setup, re.Match[str]], Iterable[Suspicion]]
    headline: str = ""
    frame: str = ""

    @property
    def signature(self) -> Signature:
        """The error's signature. With a `frame` it needs an exception, not just a log line."""
        return Signature(self.pattern, "Error" if self.frame else None, priority=2)

    def match(self, failure: Failure) -> re.Match[str] | None:
        incident = failure.incident
        places = (f"{frame.path} {frame.function}" for frame in incident.frames)
        if self.frame and not any(re.search(self.frame, place) for place in places):
            return None
        return re.search(self.pattern, normalized(incident.message), re.IGNORECASE)


def clue(
    place: Span | Location | None, note: str, *fixes: Fix | None, strength: float = SURE
) -> Iterator[Suspicion]:
    """Yields a suspicion for each fix, and one without, which stays if the fixes fail."""
    location = place.location if isinstance(place, Span) else place
    for fix in dict.fromkeys((None, *fixes)) if location else ():
        yield Suspicion(note, fix, location, strength)


def weakened(clues: Iterable[Suspicion], strength: float) -> Iterator[Suspicion]:
    return (replace(found, strength=strength) for found in clues)


def setup_of(failure: Failure) -> Setup | None:
    """The setup behind the failure, or None if these libraries have no part in it."""
    facts = failure.facts
    if facts is None:
        return None
    starts = [span_at(facts, p) or statement_at(facts, p) for p in reversed(failure.stack)]
    files = filter(None, (facts.syntax(place.path) for place in failure.stack))
    is_used = any(name.startswith(_IMPORTED) for file in files for name in file.imports.values())
    is_involved = is_used or any(_FAMILY.search(frame.path) for frame in failure.incident.frames)
    return Setup(facts, filter(None, starts)) if is_involved else None


def clues_of(contracts: Iterable[Contract], failure: Failure) -> tuple[str, list[Suspicion]]:
    """Returns the headline and the clues of the first contract that has any clues."""
    matched = [(contract, found) for contract in contracts if (found := contract.match(failure))]
    setup = setup_of(failure) if matched else None
    for contract, found in matched:
        if setup and (clues := list(contract.read(setup, found))):
            return contract.headline, clues
    return "", []


def finding_from(rule: Rule, message: str, clues: Iterable[Suspicion]) -> Finding:
    """Builds a finding at the strongest clue. There must be at least one."""
    first, *others = sorted(clues, key=lambda found: -found.strength)
    rivals = [found for found in others if found.place != first.place]
    is_clear = first.strength >= FAIR and all(r.strength < first.strength for r in rivals)
    return rule.finding(
        message,
        first.place,
        certainty="likely" if is_clear else "unknown",
        label=first.note,
        related=[Related(r.place, f"another suspect: {r.note}") for r in rivals if r.place],
        fixes=[found.fix for found in (first, *others)],
    )


def diagnosed(rule: Rule, contracts: Iterable[Contract], failure: Failure) -> Finding | None:
    """Returns a finding if the source shows what breaks one of the contracts."""
    headline, clues = clues_of(contracts, failure)
    return finding_from(rule, headline, clues) if clues else None


def foreseen(rule: Rule, message: str, clues: Iterable[Suspicion], at: Span) -> Iterator[Finding]:
    """Yields a finding for `check`, if there are clues, about an error to be raised `at`."""
    if found := list(clues):
        yield replace(finding_from(rule, message, found), raised_at=at.location)
