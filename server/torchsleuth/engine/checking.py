"""Runs the rules' source checks over a project, judging again only the units that changed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

from torchsleuth.engine.assessments import Assessment
from torchsleuth.engine.rule import Rule
from torchsleuth.findings import Finding, Location, Problem
from torchsleuth.source.analysis import Analyzer
from torchsleuth.source.facts import Facts
from torchsleuth.source.project import Project
from torchsleuth.source.units import Unit, function_units, merged

# Judges units. The flag says whether their findings need blame.
Judge = Callable[[Sequence[Unit], bool], Sequence[Assessment]]

# For a project with fewer files, starting workers or reading a cache takes longer than the
# analysis.
LARGE_FILES = 40

_CERTAINTY_ORDER = ("unknown", "likely", "proven")
_SEVERITY_ORDER = ("hint", "warning", "error")


def sureness(finding: Finding) -> tuple[int, int]:
    return _CERTAINTY_ORDER.index(finding.certainty), _SEVERITY_ORDER.index(finding.severity)


def _shown(assessments: Sequence[Assessment]) -> list[Assessment]:
    """The assessments that hold the surest finding for each rule and place.

    Many scripts may meet one fault, which is shown only once.
    """
    found = [(f, v) for v in assessments for own in v.findings.values() for f in own if f.raised_at]
    surest: dict[object, Assessment] = {}
    for finding, assessment in sorted(found, key=lambda pair: sureness(pair[0]), reverse=True):
        surest.setdefault((finding.rule, finding.location), assessment)
    return list({assessment.unit: assessment for assessment in surest.values()}.values())


class SourceCheck:
    """The check of one snapshot, run when first needed.

    Afterwards `known` holds only this check's assessments. `judging` gives the judge for all of
    `paths`, which may use other processes; `here` does not.
    """

    def __init__(
        self,
        project: Project,
        analyzer: Analyzer,
        here: Judge,
        judging: Callable[[], AbstractContextManager[Judge]],
        known: dict[Unit, Assessment],
        paths: Sequence[str],
        *,
        blames: bool,
    ) -> None:
        self.project = project
        self.blames = blames
        self._analyzer = analyzer
        self._here = here
        self._judging = judging
        self._known = known
        self._paths = paths
        self._used: set[Unit] = set()
        self._facts: dict[tuple[Unit, ...], Facts] = {}
        self._narrower: dict[tuple[str, ...], SourceCheck] = {}

    def around(self, stack: Sequence[Location]) -> SourceCheck:
        """The check of a traceback's files alone, if it starts in a script."""
        paths = tuple(sorted({place.path for place in stack}.intersection(self._paths)))
        if not stack or stack[0].path not in paths:
            return self
        parsed = self._analyzer.workspace(self.project).parsed(stack[0].path)
        if parsed is None or parsed.syntax.function_at(stack[0]):
            return self
        if paths not in self._narrower:
            here, known = self._here, dict(self._known)
            self._narrower[paths] = SourceCheck(
                self.project,
                self._analyzer,
                here,
                lambda: nullcontext(here),
                known,
                paths,
                blames=False,
            )
        return self._narrower[paths]

    def facts(self, about: Collection[str] = ()) -> Facts:
        """The facts of the units that run code in the files `about`, or of all units."""
        units = tuple(
            assessment.unit
            for assessment in self.assessments
            if not about
            or any(path in about for path in (assessment.unit.path, *assessment.reached))
        )
        if units not in self._facts:
            self._facts[units] = self._analyzer.analyze_units(self.project, units)
        return self._facts[units]

    @cached_property
    def problems(self) -> list[Problem]:
        assessments = sorted(self.assessments, key=lambda assessment: assessment.unit.is_script)
        return list(
            dict.fromkeys(problem for assessment in assessments for problem in assessment.problems)
        )

    def crash_of(self, rule: Rule) -> Problem | None:
        return next((v.crashes[rule.name] for v in self._telling if rule.name in v.crashes), None)

    def findings(self, rule: Rule) -> tuple[Finding, ...]:
        """The rule's findings, surest first. A fault appears once for each line it raises on."""
        found = (finding for v in self._telling for finding in v.findings.get(rule.name, ()))
        return tuple(sorted(dict.fromkeys(found), key=sureness, reverse=True))

    def distinct_findings(self, rule: Rule) -> list[Finding]:
        """One finding per place to change."""
        surest: dict[Location | None, Finding] = {}
        for finding in self.findings(rule):
            surest.setdefault(finding.location, finding)
        return list(surest.values())

    def placed(self, finding: Finding) -> Finding | None:
        """The finding as blame has placed it, or None if it only follows from another."""
        assessment = next(v for v in self._telling if finding in v.findings.get(finding.rule, ()))
        if assessment.placed is None:
            if self._known[assessment.unit].placed is None:
                self._known[assessment.unit] = self._here([assessment.unit], True)[0]
            assessment = self._known[assessment.unit]
        return (assessment.placed or {}).get(finding, finding)

    @cached_property
    def _telling(self) -> list[Assessment]:
        return [
            assessment
            for assessment in self.assessments
            if assessment.findings or assessment.crashes
        ]

    @cached_property
    def assessments(self) -> list[Assessment]:
        with self._judging() as judge:
            return self._all_assessments(judge)

    def _all_assessments(self, judge: Judge) -> list[Assessment]:
        paths = self._paths
        scripts = self._obtain([Unit(path, is_script=True) for path in paths], judge)
        functions = self._obtain(
            function_units(paths, (assessment.reached for assessment in scripts)), judge
        )
        # Each file was judged as if no other called into it, which only matters if it has findings.
        called = merged(
            {
                path: found
                for path, found in assessment.reached.items()
                if path != assessment.unit.path
            }
            for assessment in functions
        )
        units = [
            assessment.unit._replace(called=called[assessment.unit.path])
            if assessment.findings
            else assessment.unit
            for assessment in functions
        ]
        assessments = [*scripts, *self._obtain(units, judge)]
        for unit in self._known.keys() - self._used:
            del self._known[unit]
        if self.blames:
            longest_first = sorted(_shown(assessments), key=lambda shown: -shown.steps)
            due = [shown.unit for shown in longest_first if shown.placed is None]
            self._known.update((assessment.unit, assessment) for assessment in judge(due, True))
        return [self._known[assessment.unit] for assessment in assessments]

    def _obtain(self, units: Sequence[Unit], judge: Judge) -> list[Assessment]:
        workspace, known = self._analyzer.workspace(self.project), self._known
        stale = [
            unit
            for unit in units
            if unit not in self._used and not (unit in known and known[unit].holds_in(workspace))
        ]
        known.update((assessment.unit, assessment) for assessment in judge(stale, False))
        self._used.update(units)
        return [known[unit] for unit in units]
