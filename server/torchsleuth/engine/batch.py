"""The engine for one command: on several cores, with assessments kept on disk."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from torchsleuth.engine.assessments import Assessment
from torchsleuth.engine.checking import LARGE_FILES, Judge
from torchsleuth.engine.engine import Engine
from torchsleuth.engine.liveness.census import Census
from torchsleuth.engine.report import Report
from torchsleuth.engine.settings import Settings
from torchsleuth.source.project import Project
from torchsleuth.source.units import Unit

if TYPE_CHECKING:
    from torchsleuth.engine.cache import AssessmentCache
    from torchsleuth.engine.workers.pool import Pool

# Each worker loads the interpreter and parses shared modules for itself.
_UNITS_PER_WORKER = 20
_STEPS_PER_WORKER = 15_000
_MOST_WORKERS = 8


class BatchEngine(Engine):
    def __init__(self, *, uses_cache: bool = True) -> None:
        super().__init__()
        self._uses_cache = uses_cache
        self._cache: AssessmentCache | None = None
        self._pool: Pool | None = None
        self._has_news = False
        self._saved_census: Census | None = None
        self._may_save_census = False

    def check(self, project: Project, settings: Settings) -> Report:
        report = super().check(project, settings)
        if self._may_save_census and self._registrar.latest is not self._saved_census:
            self._save()
        self._may_save_census = False
        return report

    @contextmanager
    def _judging(self, project: Project) -> Iterator[Judge]:
        if self._uses_cache and self._cache is None and len(project.paths) >= LARGE_FILES:
            from torchsleuth.engine.cache import AssessmentCache

            self._cache = AssessmentCache(project.root, self.registry)
            assessments, self._saved_census = self._cache.load()
            self._assessments.update((assessment.unit, assessment) for assessment in assessments)
            self._registrar.latest = self._saved_census
        self._has_news, self._may_save_census = False, True
        try:
            yield partial(self._judge_anywhere, project)
        finally:
            if self._pool:
                self._pool.close()
                self._pool = None
        if self._has_news:
            self._save()

    def _save(self) -> None:
        if self._cache:
            self._saved_census = self._registrar.latest
            self._cache.save(self._assessments.values(), self._saved_census)

    def _judge_anywhere(
        self, project: Project, units: Sequence[Unit], blames: bool
    ) -> Sequence[Assessment]:
        self._has_news |= bool(units)
        if self._pool is None and (count := self._workers_for(units)) > 1:
            from torchsleuth.engine.workers.pool import Pool

            # Read the files now, so that every worker sees the same text even if one is saved
            # meanwhile.
            for path in project.paths:
                self._analyzer.workspace(project).text(path)
            self._pool = Pool(project, count)
        if self._pool:
            return self._pool.judge(units, blames)
        return self._judge_here(project, units, blames)

    def _workers_for(self, units: Sequence[Unit]) -> int:
        """How many workers are worth starting, from the number of units or their last cost."""
        steps = sum(self._assessments[unit].steps for unit in units if unit in self._assessments)
        worth = max(len(units) // _UNITS_PER_WORKER, steps // _STEPS_PER_WORKER)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return min(cores or 1, _MOST_WORKERS, len(units), worth)
