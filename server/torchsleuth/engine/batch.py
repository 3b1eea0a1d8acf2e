"""The engine for one command: on several cores, with assessments kept on disk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from torchsleuth.engine.assessments import Assessment
from torchsleuth.engine.checking import LARGE_FILES, Judge
from torchsleuth.engine.engine import Engine
from torchsleuth.source.project import Project
from torchsleuth.source.units import Unit

if TYPE_CHECKING:
    from torchsleuth.engine.cache import AssessmentCache
    from torchsleuth.engine.workers.pool import Pool


class BatchEngine(Engine):
    def __init__(self, *, uses_cache: bool = True) -> None:
        super().__init__()
        self._uses_cache = uses_cache
        self._cache: AssessmentCache | None = None
        self._pool: Pool | None = None
        self._has_news = False

    @contextmanager
    def _judging(self, project: Project) -> Iterator[Judge]:
        if self._uses_cache and self._cache is None and len(project.paths) >= LARGE_FILES:
            from torchsleuth.engine.cache import AssessmentCache

            self._cache = AssessmentCache(project.root, self.registry)
            self._assessments.update(
                (assessment.unit, assessment) for assessment in self._cache.load()
            )
        self._has_news = False
        try:
            yield partial(self._judge_anywhere, project)
        finally:
            if self._pool:
                self._pool.close()
                self._pool = None
        if self._cache and self._has_news:
            self._cache.save(self._assessments.values())

    def _judge_anywhere(
        self, project: Project, units: Sequence[Unit], blames: bool
    ) -> Sequence[Assessment]:
        return self._spread(units, project) or self._judge_here(project, units, blames)

    def _spread(self, units: Sequence[Unit], project: Project) -> Sequence[Assessment]:
        """No assessments when workers are not worth starting."""
        self._has_news |= bool(units)
        if self._pool is None and len(units) >= LARGE_FILES:
            from torchsleuth.engine.workers.pool import Pool

            if (count := Pool.worth_for(units)) > 1:
                # Read now, the files are the same to every worker, whatever is saved meanwhile.
                for path in project.paths:
                    self._analyzer.workspace(project).text(path)
                self._pool = Pool(project, count)
        return self._pool.judge(units) if self._pool else ()
