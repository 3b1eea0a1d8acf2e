"""The base of the rules that report broken contracts."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from torchsleuth.engine.matching import normalized
from torchsleuth.engine.rule import Failure, Rule, Signature
from torchsleuth.findings import Finding, Related, Severity
from torchsleuth.source.facts import Facts
from torchsleuth.source.versions import parse_version
from torchsleuth_rules.libraries.contracts import (
    einops,
    gymnasium,
    lightning,
    python,
    pytorch,
    transforms,
)
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.support.observed import operand_evidence

if TYPE_CHECKING:
    from torchsleuth.blame.violation import Property

_LIBRARIES = (einops, gymnasium, lightning, python, pytorch, transforms)
_CONTRACTS: list[Contract] = [one for library in _LIBRARIES for one in library.CONTRACTS]
_MOST_OTHERS = 3


class ContractRule(Rule):
    """A rule that checks the contracts that name it, and adds their errors to its signatures."""

    contracts: ClassVar[tuple[Contract, ...]] = ()

    def __init_subclass__(cls) -> None:
        cls.contracts = tuple(contract for contract in _CONTRACTS if contract.rule == cls.name)
        errors = (error for contract in cls.contracts for error in contract.errors)
        cls.signatures += tuple(Signature(f"(?P<contract>{e})", priority=1) for e in errors)

    def check(self, facts: Facts) -> Iterator[Finding]:
        return broken_in_source(self, facts)

    def diagnose(self, failure: Failure) -> Finding | None:
        broken = self.broken_contract(failure)
        return broken if broken or "contract" in failure.details else super().diagnose(failure)

    def concern(self, failure: Failure) -> Property | None:
        """Returns no property to trace if a contract has already placed the fault."""
        return None if self.concerns is None or self.broken_contract(failure) else self.concerns

    def broken_contract(self, failure: Failure) -> Finding | None:
        message = normalized(failure.incident.message)
        met = [c for c in self.contracts if any(re.search(e, message, re.I) for e in c.errors)]
        seen = tuple(operand_evidence(failure.observation))
        for contract in met:
            if faults := _likeliest(_faults_behind(contract, failure, message), failure, message):
                found = _finding(self, faults[0], contract)
                rivals = faults[1:][:_MOST_OTHERS]
                others = [Related(f.location, f"another suspect: {f.message}") for f in rivals]
                return replace(
                    found,
                    certainty="unknown" if others else "likely",
                    related=(*others, *found.related),
                    evidence=seen,
                )
        advice = [contract.advice for contract in met if contract.advice]
        headline, site = failure.incident.headline, failure.site
        unplaced = self.finding(headline, site, certainty="unknown", evidence=seen, advice=advice)
        return unplaced if advice else None


def broken_in_source(rule: Rule, facts: Facts) -> Iterator[Finding]:
    """Yields findings for the rule's contracts. Any rule's `check` may call this.

    A rule that is not a `ContractRule` matches the errors with its own signatures.
    """
    files = [*filter(None, map(facts.syntax, facts.subjects))]
    for contract in (contract for contract in _CONTRACTS if contract.rule == rule.name):
        near = (file for file in files if any(word in file.text for word in contract.words))
        written = (fault for file in near for fault in contract.in_file(file, facts))
        for fault in (*written, *contract.in_traces(facts)):
            if severity := _severity(fault, facts):
                yield replace(_finding(rule, fault, contract), severity=severity)


def is_placed_by_contract(rule: Rule, failure: Failure) -> bool:
    """Whether the first suspect is a contract's finding, away from the line that raises.

    Its message is true only on its own line. For rules that are not a `ContractRule`.
    """
    apart = [found for found in failure.suspects[:1] if found.location != found.raised_at]
    broken = broken_in_source(rule, failure.facts) if apart and failure.facts else ()
    return any(found.location == apart[0].location for found in broken)


def _finding(rule: Rule, fault: Fault, contract: Contract) -> Finding:
    return rule.finding(
        fault.message,
        fault.location,
        raised_at=fault.raised_at,
        related=fault.related,
        fixes=fault.fixes,
        advice=[contract.advice] if contract.advice and not any(fault.fixes) else [],
    )


def _severity(fault: Fault, facts: Facts) -> Severity | None:
    """Returns the fault's severity, or `None` if the release that would run allows the code."""
    if fault.since:
        since, versions = parse_version(fault.since), facts.versions
        spellings = dict.fromkeys((fault.library, fault.library.replace("-", "_")))
        running = next(filter(None, map(versions.effective, spellings)), None)
        if running and running < since:
            return None
        pins = filter(None, map(versions.pinned, spellings))
        if not running or any(pin.version < since for pin in pins):
            return "hint"
    return "hint" if fault.is_idle else "warning"


def _faults_behind(contract: Contract, failure: Failure, message: str) -> list[Fault]:
    """Returns the faults that fit the error. Versions are not checked: the run has failed."""

    def fits(fault: Fault) -> bool:
        raised, site = fault.raised_at, failure.site
        is_there = raised is None or site is None or raised.touches(site)
        return is_there and fault.clue in message and not fault.is_silent

    found: list[Fault] = []
    if facts := failure.facts:
        files = facts.files.mentioning(contract.words)
        found += (fault for file in files for fault in contract.in_file(file, facts))
        found += contract.in_traces(facts)
    return [*filter(fits, found)] or [*filter(fits, contract.in_run(failure))]


def _likeliest(faults: list[Fault], failure: Failure, message: str) -> list[Fault]:
    """Prefers faults in a class that the error names, then in one that the failed script builds."""
    started = {place.path for place in failure.stack}
    traces = failure.facts.traces if failure.facts else ()
    scripts = [trace for trace in traces if trace.is_script and trace.path in started]

    def weight(fault: Fault) -> tuple[bool, bool]:
        owner = fault.owner.node if fault.owner else None
        if not isinstance(owner, ast.ClassDef):
            return False, False
        is_built = any(member in trace.reached for trace in scripts for member in owner.body)
        return owner.name in re.findall(r"\w+", message), is_built

    best = max(map(weight, faults), default=None)
    return [*{fault.location: fault for fault in faults if weight(fault) == best}.values()]
