"""The one analysis that the command line and the language server share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from torchsleuth.engine.assessments import Assessment, judge
from torchsleuth.engine.checking import Judge, SourceCheck
from torchsleuth.engine.command_lines import CommandTrials, off_the_command, with_command
from torchsleuth.engine.diagnosis import Diagnosis
from torchsleuth.engine.liveness.census import Registrar
from torchsleuth.engine.liveness.softening import Liveness
from torchsleuth.engine.matching import names_failure
from torchsleuth.engine.registry import Registry, installed_rules
from torchsleuth.engine.report import Report
from torchsleuth.engine.settings import Settings
from torchsleuth.engine.suppression import (
    COMMENT_MARK,
    UNUSED_SUPPRESSION,
    suppressions_in,
    unused_suppressions,
)
from torchsleuth.findings import Evidence, Finding, Location, Problem, Witness
from torchsleuth.logs import Incident
from torchsleuth.source.analysis import Analyzer
from torchsleuth.source.facts import Facts
from torchsleuth.source.project import Project
from torchsleuth.source.units import Unit

if TYPE_CHECKING:
    from torchsleuth.blame.experiments import Trials
    from torchsleuth.blame.rereading import Memory
    from torchsleuth.rehearsal.rehearsing import Means
    from torchsleuth.rehearsal.result import Rehearsal
    from torchsleuth.replay.observations import Observation
    from torchsleuth.replay.result import ReplayResult


class Engine:
    """Keep one per project root: it reuses what it learned from earlier snapshots."""

    def __init__(self, registry: Registry | None = None) -> None:
        self.registry = registry or installed_rules()
        self._analyzer = Analyzer()
        self._latest: SourceCheck | None = None
        self._assessments: dict[Unit, Assessment] = {}
        self._memory: Memory = {}
        self._registrar = Registrar()

    def recognizes(self, message: str) -> bool:
        """Whether a line that has no traceback or exception name is a failure's message."""
        return any(names_failure(rule, message) for rule in self.registry.rules.values())

    def facts(self, project: Project, about: Collection[str] = ()) -> Facts:
        """The source facts. Naming the files of interest saves most of the time and memory."""
        return self._source(project).facts(about)

    def check(self, project: Project, settings: Settings) -> Report:
        """What the source alone shows, in order of place."""
        source = self._source(project)
        selected = {name for name, rule in self.registry.rules.items() if settings.selects(rule)}
        found = [
            finding
            for name in sorted(selected)
            for finding in source.distinct_findings(self.registry.rules[name])
        ]
        crashes = {name: source.crash_of(self.registry.rules[name]) for name in sorted(selected)}
        sound = {name for name, crash in crashes.items() if crash is None}
        # A suppression may be for a finding that only a rehearsal makes, so it is not reported as
        # unused.
        sound -= {rule.name for rule in self.registry.measuring}
        symptoms = _symptoms(found, self.registry)
        moved = {f: placed for f in found if f not in symptoms and (placed := source.placed(f))}
        moved = {f: placed for f, placed in moved.items() if not _is_ignored(f, settings)}
        liveness = Liveness(self._analyzer.workspace(project), source.assessments, self._registrar)
        kept = self._unsuppressed(found, moved, sound, source, liveness)
        findings = [
            replace(finding, severity=settings.severities.get(finding.rule, finding.severity))
            for finding in kept
            if not _is_ignored(finding, settings)
        ]
        findings.sort(key=lambda finding: (finding.location, finding.rule))
        return self._report(findings, [*source.problems, *filter(None, crashes.values())], project)

    def explain(self, incidents: Sequence[Incident], project: Project) -> Report:
        """What a log shows, joined with the source. Settings never hide an observed failure."""
        project = with_command(project, incidents[0].command if incidents else ())
        return self._diagnosed([(incident, None) for incident in incidents], project, "log")

    def explain_replay(
        self,
        result: ReplayResult,
        project: Project,
        trials: Trials | None = None,
        means: Means | None = None,
    ) -> Report:
        """Reports on a replay. A failure that it neither reproduced nor cleared is a warning."""
        shown = result.failures or result.uncleared
        failures = [(failure.incident, failure.observation) for failure in shown]
        project = project.edited(result.notebooks) if result.notebooks else project
        project = with_command(project, result.command)
        trials = trials and CommandTrials(trials, project)
        report = self._diagnosed(failures, project, "replay", trials, result.files_read)
        result = result.in_view_of(report.findings[0]) if report.findings else result
        report = replace(report, replay=result)
        if result.card:
            return self._with_count(report, result, project, means)
        if result.failures:
            return report
        doubt = Evidence("replay", f"not cleared: {result.summary}")
        findings = (replace(f, severity="warning", evidence=(doubt,)) for f in report.findings)
        return replace(report, findings=tuple(findings))

    def _with_count(
        self, report: Report, result: ReplayResult, project: Project, means: Means | None
    ) -> Report:
        """Replaces findings from the error's message with those that a rehearsal measured."""
        from torchsleuth.engine.measuring import Measuring
        from torchsleuth.rehearsal.readings import Readings
        from torchsleuth.rehearsal.result import Rehearsal

        rehearsal = Rehearsal(
            replace(result, failures=()), Readings(result.readings), (), result.card
        )
        measuring = Measuring(self.registry, Settings(), partial(self._source, blames=False))
        again = means.again if means else lambda texts: None
        logged = {finding.rule: finding for finding in report.findings}
        found = measuring.findings(rehearsal, project, again)
        found = [f if f.rule in logged else replace(f, fixes=()) for f in found]
        findings = [
            replace(f, severity=was.severity, raised_at=was.raised_at, incident=was.incident)
            for f in measuring.with_fixes_tried(found, rehearsal, project, again)
            if f.severity != "hint" and (was := logged.get(f.rule))
        ]
        counted = self._report(findings, [*report.problems, *measuring.crashes.values()], project)
        return replace(counted, replay=result) if findings else report

    def explain_rehearsal(
        self, rehearsal: Rehearsal, project: Project, settings: Settings, means: Means
    ) -> Report:
        """Reports on a rehearsal. A crash comes first, unless a measured finding `explains` it."""
        from torchsleuth.engine.measuring import Measuring

        explain = partial(self.explain_replay, rehearsal.run, project)
        project = with_command(project, rehearsal.run.command)
        measuring = Measuring(self.registry, settings, partial(self._source, blames=False))
        found = measuring.findings(rehearsal, project, means.again)
        found = measuring.wanted([off_the_command(f, project, {}) for f in found], project)
        crash = Report()
        if rehearsal.run.failures:
            crash = _unexplained(explain, measuring.explained(found), means.trials)
        found = measuring.with_fixes_tried(found, rehearsal, project, means.again)
        faults = (
            Problem(f"{name} was not measured: {why}") for name, why in rehearsal.faults.items()
        )
        rest = self._report(found, [*crash.problems, *measuring.crashes.values(), *faults], project)
        findings = (*map(_as_rehearsed, crash.findings), *rest.findings)
        return Report(findings, rest.problems, rehearsal=measuring.answered(rehearsal, findings))

    def _source(self, project: Project, *, blames: bool = True) -> SourceCheck:
        """The snapshot's check. A cached one with blame is reused even if none is needed."""
        latest = self._latest
        if latest is None or latest.project is not project or (blames and not latest.blames):
            here, judging = partial(self._judge_here, project), partial(self._judging, project)
            known = self._known_for(project)
            latest = self._latest = SourceCheck(
                project, self._analyzer, here, judging, known, project.paths, blames=blames
            )
        return latest

    def _known_for(self, project: Project) -> dict[Unit, Assessment]:
        return self._assessments

    @contextmanager
    def _judging(self, project: Project) -> Iterator[Judge]:
        yield partial(self._judge_here, project)

    def _judge_here(
        self, project: Project, units: Sequence[Unit], blames: bool
    ) -> list[Assessment]:
        rules = self.registry.checking
        return [
            judge(u, project, self._analyzer, rules, self._memory, blames=blames) for u in units
        ]

    def _diagnosed(
        self,
        failures: Sequence[tuple[Incident, Observation | None]],
        project: Project,
        witness: Witness,
        trials: Trials | None = None,
        files_read: Collection[str] | None = None,
    ) -> Report:
        from torchsleuth.engine.blaming import Blamer

        blame = partial(
            Blamer(project, self._analyzer, self._memory, files_read).in_run, witness, trials
        )
        diagnosis = Diagnosis(self.registry, self._source(project, blames=False), witness, blame)
        findings = [off_the_command(found, project, {}) for found in diagnosis.findings(failures)]
        return self._report(findings, diagnosis.crashes.values(), project)

    def _unsuppressed(
        self,
        found: list[Finding],
        moved: dict[Finding, Finding],
        selected: set[str],
        source: SourceCheck,
        liveness: Liveness,
    ) -> list[Finding]:
        """Drops findings that a comment silences, and adds hints for unused comments."""
        project = source.project
        damaged = {problem.path for problem in source.problems}
        commented = self._analyzer.workspace(project).mentioning(COMMENT_MARK)
        by_path: dict[str, list[Finding]] = {path: [] for path in commented}
        copies = {finding: _on_each_line(finding, placed) for finding, placed in moved.items()}
        for finding in dict.fromkeys([*found, *(copy for own in copies.values() for copy in own)]):
            if finding.location:
                by_path.setdefault(finding.location.path, []).append(finding)
        silenced: set[Finding] = set()
        unused: list[Finding] = []
        for path, own in by_path.items():
            if not (comments := suppressions_in(project, path)):
                continue
            silenced |= {f for f in own if any(comment.covers(f) for comment in comments)}
            # In half-typed code, a finding may be missing only for now.
            if UNUSED_SUPPRESSION in selected and path not in damaged:
                checked = selected.__contains__
                unused += unused_suppressions(comments, own, checked, self.registry, project)
        kept: dict[tuple[str, Location | None], Finding] = {}
        for finding, placed in moved.items():
            if silenced.isdisjoint(copies[finding]):
                shown, key = liveness.softened(finding, placed), (placed.rule, placed.location)
                if kept.setdefault(key, shown).severity == "hint" and shown.severity != "hint":
                    kept[key] = shown
        return [*kept.values(), *unused]

    def _report(
        self, findings: Iterable[Finding], problems: Iterable[Problem], project: Project
    ) -> Report:
        return Report(
            tuple(
                _in_cells(f, project).relocated(lambda p: _as_shown(p, project)) for f in findings
            ),
            tuple(dict.fromkeys([*self.registry.problems, *problems])),
        )


def _on_each_line(finding: Finding, placed: Finding) -> list[Finding]:
    """Copies of the finding at each place where a comment could silence it."""
    related = () if placed is finding else (*placed.related, *finding.related)
    return [finding, placed, *(replace(placed, location=r.location) for r in related)]


def _is_ignored(finding: Finding, settings: Settings) -> bool:
    return not finding.location or settings.ignores_in(finding.location.path, finding.rule)


def _symptoms(findings: list[Finding], registry: Registry) -> set[Finding]:
    """The findings that another finding explains. They are dropped as duplicates."""
    explained = {
        (symptom, finding.raised_at.path, finding.raised_at.line)
        for finding in findings
        if finding.raised_at and finding.rule in registry.rules
        for symptom in registry.rules[finding.rule].explains
    }
    return {
        finding
        for finding in findings
        if finding.raised_at
        and (finding.rule, finding.raised_at.path, finding.raised_at.line) in explained
    }


def _in_cells(finding: Finding, project: Project) -> Finding:
    """Rewrites notebook places in the finding's message and evidence as cells."""
    for path in {place.path for place in finding.places if place.path.endswith(".ipynb")}:
        if project.lines(path) and (notebook := project.notebook(path)):
            said = partial(notebook.with_cells_named, path=path)
            evidence = tuple(replace(e, message=said(e.message)) for e in finding.evidence)
            finding = replace(finding, message=said(finding.message), evidence=evidence)
    return finding


def _as_shown(place: Location, project: Project) -> Location:
    """Gives a bare line its columns, and a place in a notebook its cell."""
    if place.column and not place.path.endswith(".ipynb"):
        return place
    if not project.exists(place.path) or not project.lines(place.path):
        return place
    if not place.column and (line := project.line(place.path, place.line)).strip():
        start = len(line) - len(line.lstrip()) + 1
        place = replace(place, column=start, end_line=place.line, end_column=len(line.rstrip()) + 1)
    notebook = project.notebook(place.path)
    return notebook.to_cell(place) if notebook else place


def _as_rehearsed(finding: Finding) -> Finding:
    """Relabels a replay's evidence as a rehearsal's, since both share the crash diagnosis."""
    evidence = (
        replace(item, witness="rehearsal") if item.witness == "replay" else item
        for item in finding.evidence
    )
    return replace(finding, evidence=tuple(evidence))


def _unexplained(
    explain: Callable[[Trials | None], Report], explained: set[str], trials: Trials | None
) -> Report:
    """Reports the failures that are not `explained`, running trials only if there are any."""

    def rest(report: Report) -> Report:
        gone = {finding.incident for finding in report.findings if finding.rule in explained}
        kept = (
            finding
            for finding in report.findings
            if finding.rule not in explained and finding.caused_by not in gone - {None}
        )
        return replace(report, findings=tuple(kept))

    untried = rest(explain(None)) if explained else None
    return untried if untried and not untried.findings else rest(explain(trials))
