"""Merges a run's repeated findings, and puts fallout under its cause."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torchsleuth.findings import Finding

UNRECOGNIZED = "unrecognized-error"


def folded(findings: Sequence[Finding]) -> list[Finding]:
    return _in_order(_without_repeats(findings))


def _without_repeats(findings: Sequence[Finding]) -> list[Finding]:
    """Merges incidents that lead to one place into one finding, with all their fallout."""
    kept: dict[object, Finding] = {}
    renamed: dict[str | None, str | None] = {}
    for finding in findings:
        line = finding.location and (finding.location.path, finding.location.line)
        is_placed = line and finding.rule != UNRECOGNIZED
        key = (finding.rule, finding.role, line, None if is_placed else finding.message)
        first = kept.get(key)
        kept[key] = replace(first, count=first.count + finding.count) if first else finding
        renamed[finding.incident] = kept[key].incident
    return [replace(f, caused_by=renamed.get(f.caused_by, f.caused_by)) for f in kept.values()]


def _in_order(findings: Sequence[Finding]) -> list[Finding]:
    """Fallout of fallout is put under the first cause."""
    by_incident = {finding.incident: finding for finding in findings}

    def first_cause(finding: Finding) -> Finding:
        seen = {finding.incident}
        while finding.caused_by and finding.caused_by in by_incident.keys() - seen:
            seen.add(finding.caused_by)
            finding = by_incident[finding.caused_by]
        return finding

    families: dict[str | None, list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: finding.role != "cause"):
        cause = first_cause(finding)
        own = finding if cause is finding else replace(finding, caused_by=cause.incident)
        families.setdefault(cause.incident, []).append(own)
    return [finding for family in families.values() for finding in family]
