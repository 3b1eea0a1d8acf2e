"""The worker that owns the engine, and answers about snapshots of folders."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from torchsleuth.engine.checking import LARGE_FILES
from torchsleuth.engine.editing import EditorEngine
from torchsleuth.engine.report import Report
from torchsleuth.engine.settings import Settings, load_settings
from torchsleuth.engine.workers.collecting import Collector
from torchsleuth.engine.workers.loop import answer_jobs
from torchsleuth.findings import InputError
from torchsleuth.lsp.worker import jobs
from torchsleuth.lsp.worker.frames import as_they_ran
from torchsleuth.lsp.worker.jobs import UNSAVED_ROOT, Analysis, Snapshot
from torchsleuth.lsp.worker.tensors import sightings
from torchsleuth.reports.answers import memory_of
from torchsleuth.source.discovery import compile_patterns, find_sources
from torchsleuth.source.project import Project
from torchsleuth.source.units import Unit

if TYPE_CHECKING:
    from torchsleuth.blame.experiments import Trials
    from torchsleuth.rehearsal.rehearsing import Means
    from torchsleuth.replay.result import ReplayResult

_FUNCTION_UNITS_PER_PARCEL = 8
_PROGRAM_SUFFIXES = (".py", ".yaml", ".yml")
_WARM_UP = {"warm_up.py": "import torch\ntorch.nn.Linear(1, 1)(torch.zeros(1))\n"}


class Analyst:
    def __init__(self) -> None:
        self._indexes: dict[Path, Index] = {}
        # Loads the rules and torch's tables now, while the editor is still being greeted.
        EditorEngine().check(Project(UNSAVED_ROOT, buffers=_WARM_UP, paths=()), Settings())

    def do(self, job: object) -> object:
        match job:
            case jobs.Check():
                return self._index(job.snapshot).check(job)
            case jobs.JudgeUnits():
                return self._index(job.snapshot).judge(job)
            case jobs.ExplainIncidents():
                return self._index(job.snapshot).explain(job)
            case jobs.ExplainReplay():
                return self._index(job.snapshot).explain_replay(job)
            case jobs.ExplainRehearsal():
                return self._index(job.snapshot).explain_rehearsal(job)
            case jobs.FindTensors():
                return self._index(job.snapshot).tensors(job)
            case jobs.WriteReport():
                return _written(job)
            case jobs.ForgetFolder():
                self._indexes.pop(job.root, None)
        return None

    def forget_traces(self) -> None:
        for index in self._indexes.values():
            index.engine.forget_traces()

    def _index(self, snapshot: Snapshot) -> Index:
        if snapshot.root not in self._indexes:
            self._indexes[snapshot.root] = Index(snapshot.root)
        return self._indexes[snapshot.root]


class Index:
    """What is kept about one folder between snapshots."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.engine = EditorEngine()
        self._settings = Settings()
        self._settings_error: str | None = None
        self._listed: tuple[object, Sequence[str]] = (None, ())
        self._latest: tuple[Snapshot, Project] | None = None

    def check(self, job: jobs.Check) -> Analysis:
        project = self._as_edited(job.snapshot)
        if job.assessments:
            self.engine.adopt(pickle.loads(job.assessments))
        report = self.engine.check(project, self._settings)
        analysis = self._analysis(report, project, job.wanted)
        return replace(analysis, postponed=_first_parcel(self.engine.postponed))

    def judge(self, job: jobs.JudgeUnits) -> bytes:
        project = self._as_edited(job.snapshot)
        return pickle.dumps(self.engine.judge_apart(project, pickle.loads(job.units)))

    def tensors(self, job: jobs.FindTensors) -> tuple[jobs.Sighting, ...]:
        return sightings(self.engine.values_in(self._as_edited(job.snapshot), job.path), job.path)

    def explain(self, job: jobs.ExplainIncidents) -> Analysis:
        project = self._project(job.snapshot)
        incidents = as_they_ran(job.incidents, project, job.cell)
        return self._analysis(self.engine.explain(incidents, project), project, job.wanted)

    def explain_replay(self, job: jobs.ExplainReplay, trials: Trials | None = None) -> Analysis:
        project = self._project(job.snapshot)
        observed = [line.location.path for line in job.result.values]
        report = self.engine.explain_replay(job.result, project, trials)
        return self._analysis(report, project, [*observed, *_program_files(job.result)])

    def explain_rehearsal(self, job: jobs.ExplainRehearsal, means: Means | None = None) -> Analysis:
        from torchsleuth.rehearsal.rehearsing import Means

        project, rehearsal = self._project(job.snapshot), job.rehearsal
        report = self.engine.explain_rehearsal(rehearsal, project, self._settings, means or Means())
        answers = tuple(
            replace(answer, text=answer.text.replace("`--gpu-memory`", "`torchsleuth.gpuMemory`"))
            for answer in (report.rehearsal or rehearsal).answers
        )
        analysis = self._analysis(report, project, _program_files(rehearsal.run))
        return replace(analysis, answers=answers, memory=memory_of(rehearsal))

    def _as_edited(self, snapshot: Snapshot) -> Project:
        """Returns a snapshot's project, cached so that a hover reuses the check's facts."""
        before, project = self._latest or (None, None)
        if before and project and before == snapshot:
            return project
        if before and project and len(project.paths) >= LARGE_FILES and snapshot.is_retyped(before):
            now = snapshot.buffers
            typed = {path: now[path] for path, old in project.buffers.items() if now[path] != old}
            project = self.engine.follow_edit(project, typed)
        else:
            project = self.engine.follow(self._project(snapshot))
        self._latest = snapshot, project
        return project

    def _project(self, snapshot: Snapshot) -> Project:
        self._reload_settings()
        excluded = compile_patterns(self._settings.exclude)
        buffers = {p: text for p, text in snapshot.buffers.items() if not excluded.match_file(p)}
        paths = () if snapshot.listing is None else self._sources(snapshot.listing)
        return Project(self._root, buffers=buffers, python=snapshot.python, paths=paths)

    def _reload_settings(self) -> None:
        """Reloads the settings. While they are invalid, the last good ones hold."""
        try:
            self._settings, self._settings_error = load_settings(self._root), None
        except InputError as error:
            self._settings_error = str(error)

    def _sources(self, listing: int) -> Sequence[str]:
        key = (listing, self._settings.exclude)
        if self._listed[0] != key:
            self._listed = key, find_sources(self._root, self._settings.exclude)
        return self._listed[1]

    def _analysis(self, report: Report, project: Project, wanted: Iterable[str]) -> Analysis:
        contents = {}
        for path in {*wanted, *(p.path for finding in report.findings for p in finding.places)}:
            with suppress(InputError):
                if _is_inside(path):
                    contents[path] = project.notebook(path) or project.text(path)
        return Analysis(report.findings, report.problems, contents, self._settings_error)


def _program_files(run: ReplayResult) -> list[str]:
    """Returns the source and config files whose editing makes the run's verdict stale."""
    return [path for path in run.files_read if path.endswith(_PROGRAM_SUFFIXES)]


def _first_parcel(units: Sequence[Unit]) -> bytes:
    """Pickles one script or a few other units: little enough that a new edit barely waits."""
    if not units:
        return b""
    others = takewhile(lambda unit: not unit.is_script, units[:_FUNCTION_UNITS_PER_PARCEL])
    return pickle.dumps(list(others) or units[:1])


def _is_inside(path: str) -> bool:
    """Whether a finding's path, which may be spelled as in a log, stays under the root."""
    spelled = PureWindowsPath(path)
    return not spelled.anchor and ".." not in spelled.parts and "\0" not in path


def _written(job: jobs.WriteReport) -> str:
    from torchsleuth.lsp.workspace.tracking import Revision
    from torchsleuth.reports.html import html_report
    from torchsleuth.reports.markdown import markdown_report

    project = Project(job.root, buffers=job.texts, paths=())
    report = Report(job.findings, replay=job.replay, rehearsal=job.rehearsal)
    if job.format == "markdown":
        return markdown_report(report, project, job.standing)
    return html_report(report, project, job.standing, Revision(job.texts, job.edited.get).place)


def main() -> None:
    analyst = Analyst()
    answer_jobs(lambda: analyst.do, Collector(analyst.forget_traces).tidy)
