"""Has the rules read a rehearsal's measurements, and tries their fixes by rehearsing again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from torchsleuth.engine.assessments import contained
from torchsleuth.engine.checking import SourceCheck
from torchsleuth.engine.fixing import fixed_contents
from torchsleuth.engine.registry import Registry
from torchsleuth.engine.rule import Measured
from torchsleuth.engine.settings import Settings
from torchsleuth.engine.suppression import suppressions_in
from torchsleuth.findings import Finding, Fix, Outcome, Problem
from torchsleuth.findings.command_line import as_replacement
from torchsleuth.source.project import Project

if TYPE_CHECKING:
    from torchsleuth.rehearsal.result import Answer, Question, Rehearsal

    Again = Callable[[Mapping[str, str]], Rehearsal | None]

# Each trial runs the program's set-up again.
_MOST_FIXES_TRIED = 4
_SEVERITIES = ("error", "warning", "hint")


class Measuring:
    """`crashes` has the rules that could not read their measurements."""

    def __init__(
        self, registry: Registry, settings: Settings, source: Callable[[Project], SourceCheck]
    ) -> None:
        self._registry, self._settings, self._source = registry, settings, source
        self.crashes: dict[str, Problem] = {}

    def findings(
        self, rehearsal: Rehearsal, project: Project, again: Again = lambda texts: None
    ) -> list[Finding]:
        """The rules' findings, most severe first, without those that another one `explains`."""
        source = self._source(project)
        measured = Measured(
            rehearsal,
            lambda: source.facts(rehearsal.sources),
            lambda fix: _rehearsed(fix, project, again),
        )
        found: list[Finding] = []
        for rule in self._registry.measuring:
            with contained(rule, self.crashes):
                found += rule.measure(measured)
        explained = self.explained(found)
        found = [f for f in dict.fromkeys(found) if f.rule not in explained]
        return sorted(found, key=lambda finding: _SEVERITIES.index(finding.severity))

    def explained(self, findings: list[Finding]) -> set[str]:
        """The rules whose faults follow from these."""
        rules = self._registry.rules
        return {name for cause in _loud_rules(findings) for name in rules[cause].explains}

    def wanted(self, findings: list[Finding], project: Project) -> list[Finding]:
        """Applies settings and suppressions as `check` does, since a result may be intended."""
        severities = self._settings.severities
        return [
            replace(finding, severity=severities.get(finding.rule, finding.severity))
            for finding in findings
            if self._is_wanted(finding, project)
        ]

    def _is_wanted(self, finding: Finding, project: Project) -> bool:
        settings, place = self._settings, finding.location
        if not settings.selects(self._registry.rules[finding.rule]):
            return False
        return place is None or not (
            settings.ignores_in(place.path, finding.rule)
            or any(comment.covers(finding) for comment in suppressions_in(project, place.path))
        )

    def answered(self, rehearsal: Rehearsal, findings: Sequence[Finding]) -> Rehearsal:
        """Files each reported cause under the rehearsal's question that it fails."""
        causes = [f for f in findings if f.severity != "hint" and f.role == "cause"]

        def completed(answer: Answer) -> Answer:
            own = tuple(cause for cause in causes if self._question(cause) == answer.question)
            # A run that ended for lack of memory, say, has not shown that the rest would work.
            is_open = answer.question == "crash" and rehearsal.run.outcome == "failed"
            return replace(
                answer, failed_by=own, is_checked=bool(own) if is_open else answer.is_checked
            )

        return replace(rehearsal, answers=tuple(map(completed, rehearsal.answers)))

    def _question(self, finding: Finding) -> Question:
        rule = self._registry.rules.get(finding.rule)
        return (rule and rule.question) or ("crash" if finding.incident else "learn")

    def with_fixes_tried(
        self,
        findings: list[Finding],
        before: Rehearsal,
        project: Project,
        again: Again,
    ) -> list[Finding]:
        """Each finding's fixes are tried until one passes. One that changes nothing is dropped."""
        tried, left = [], _MOST_FIXES_TRIED
        for finding in findings:
            fixes = list(finding.fixes)
            for index, fix in enumerate(fixes if finding.severity != "hint" else ()):
                if left and all(other.outcome != "passed" for other in fixes):
                    left -= 1
                    outcome = self._outcome(fix, finding, findings, before, project, again)
                    fixes[index] = replace(fix, outcome=outcome)
            fixes = [fix for fix in fixes if fix.outcome not in ("reproduced", "hidden")]
            fixes.sort(key=lambda fix: fix.outcome != "passed")
            tried.append(replace(finding, fixes=tuple(fixes)))
        return tried

    def _outcome(
        self,
        fix: Fix,
        finding: Finding,
        known: list[Finding],
        before: Rehearsal,
        project: Project,
        again: Again,
    ) -> Outcome | None:
        after = _rehearsed(fix, project, again)
        if after is None:
            return None
        if after.run.outcome == "not-reached":
            return "not-reached"
        edited = project.edited(fixed_contents(fix.edits, project))
        found = self.wanted(self.findings(after, edited), edited)
        now, then = (_loud_rules(findings) for findings in (found, known))
        if now.count(finding.rule) >= then.count(finding.rule):
            return "reproduced"
        if _errors(after) - _errors(before) or set(now) - set(then):
            return "next-failure"
        # The finding also disappears if the fix stops the measured code from running.
        rule = self._registry.rules[finding.rule]
        return "passed" if rule.is_cleared(before.readings, after.readings) else "hidden"


def _rehearsed(fix: Fix, project: Project, again: Again) -> Rehearsal | None:
    contents = fixed_contents(fix.edits, project)
    texts = {path: text for path, text in contents.items() if isinstance(text, str)}
    return again(texts | as_replacement(fix.command)) if texts.keys() == contents.keys() else None


def _loud_rules(findings: list[Finding]) -> list[str]:
    return [finding.rule for finding in findings if finding.severity != "hint"]


def _errors(rehearsal: Rehearsal) -> set[str]:
    """The errors of a rehearsal. Unconfirmed ones count, as they leave a fix unproven."""
    doubts = [doubt.failure for doubt in rehearsal.doubts if not doubt.is_disproved]
    unconfirmed = {failure.incident.exception for failure in doubts}
    return unconfirmed | {failure.incident.headline for failure in rehearsal.run.failures}
