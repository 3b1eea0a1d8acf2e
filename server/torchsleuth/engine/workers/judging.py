"""What a process of the pool does: it is given a project, and then one unit after another."""

from __future__ import annotations

import gc
import sys
from typing import TYPE_CHECKING

from torchsleuth.engine.assessments import Assessment, judge
from torchsleuth.engine.registry import installed_rules
from torchsleuth.engine.workers.loop import answer_jobs
from torchsleuth.source.analysis import Analyzer
from torchsleuth.source.project import Project
from torchsleuth.source.units import Unit

if TYPE_CHECKING:
    from torchsleuth.blame.rereading import Memory

_MOST_BLOCKS = 6_000_000  # About 500 MB.
_UNITS_BETWEEN_WEIGHINGS = 16


class _Judge:
    def __init__(self) -> None:
        self._rules = installed_rules().checking
        self._analyzer = Analyzer(kept_operations=0)
        self._project: Project
        self._memory: Memory = {}
        self._count = 0

    def do(self, job: Project | tuple[Unit, bool]) -> tuple[Assessment, bool] | None:
        """Takes a project, or a unit and whether to blame it.

        For a unit, returns its assessment and whether this process has grown enough to be replaced.
        """
        if isinstance(job, Project):
            self._project = job
            return None
        self._count += 1
        unit, blames = job
        assessment = judge(
            unit, self._project, self._analyzer, self._rules, self._memory, blames=blames
        )
        is_due = self._count % _UNITS_BETWEEN_WEIGHINGS == 0
        return assessment, is_due and sys.getallocatedblocks() > _MOST_BLOCKS


def main() -> None:
    gc.disable()
    answer_jobs(lambda: _Judge().do)
