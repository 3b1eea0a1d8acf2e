"""What an editor knows of a run beyond its findings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from torchsleuth.findings import Finding, Fix


@dataclass(frozen=True)
class FixTrial:
    """A replay with a fix, which `worked` if it cleared its failure.

    `failure` is another failure that the run met, located in the files as they are now.
    """

    summary: str
    worked: bool
    failure: Finding | None = None


@dataclass(frozen=True)
class Standing:
    """A run's state. `title` names it, and `activity` is, for example, `Replaying`.

    It is `closed_by` a later run that did not fail, or by the user. `edited` are the files that
    have changed since its verdict. `trials` are keyed by a fix's incident and title.
    """

    title: str = ""
    activity: str = ""
    closed_by: Literal["pass", "dismissal"] | None = None
    edited: tuple[str, ...] = ()
    trials: Mapping[tuple[str | None, str], FixTrial] = field(default_factory=dict)

    def trial_of(self, finding: Finding, fix: Fix) -> FixTrial | None:
        return self.trials.get((finding.incident, fix.title))
