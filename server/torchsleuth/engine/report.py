"""The result of one check, explanation or replay."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchsleuth.findings import Finding, Problem

if TYPE_CHECKING:
    from torchsleuth.rehearsal.result import Rehearsal
    from torchsleuth.replay.result import ReplayResult


@dataclass(frozen=True)
class Report:
    """For a run, causes come in the order in which it hit them, each followed by its fallout."""

    findings: tuple[Finding, ...] = ()
    problems: tuple[Problem, ...] = ()
    replay: ReplayResult | None = None
    rehearsal: Rehearsal | None = None

    @property
    def is_clean(self) -> bool:
        if self.replay and self.replay.outcome == "not-reproduced":
            return False
        rehearsal = self.rehearsal
        if rehearsal and (rehearsal.run.outcome != "completed" or rehearsal.is_unfinished):
            return False
        return all(finding.severity == "hint" for finding in self.findings)
