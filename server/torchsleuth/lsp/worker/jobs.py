"""What the server asks of its workers, and what they answer: plain data that can be pickled."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

from torchsleuth.findings import Finding, Location, Problem, Related

if TYPE_CHECKING:
    from torchsleuth.logs import Incident
    from torchsleuth.rehearsal import result as rehearsals
    from torchsleuth.rehearsal.gauges.memory import Memory
    from torchsleuth.replay.result import ReplayResult
    from torchsleuth.reports.standing import Standing
    from torchsleuth.source.notebook import Notebook

Answer = TypeVar("Answer")

# This folder is never created. It is the root of a project for documents that have no file yet.
UNSAVED_ROOT = Path(os.path.abspath(os.sep), "torchsleuth-unsaved")


class Job(Generic[Answer]):
    """A request whose answer has the type `Answer`."""


@dataclass(frozen=True)
class Snapshot:
    """A folder at one `version`. A new `listing` says that files may have come or gone.

    With no `listing`, the project is only the `buffers` and what they import. `keystrokes` counts
    those of the changes that were typing.
    """

    root: Path
    version: int
    listing: int | None
    buffers: Mapping[str, str | Notebook]
    python: str | None
    keystrokes: int = 0

    def is_retyped(self, before: Snapshot) -> bool:
        """Whether typing is the only change since `before`."""
        is_alike = self.listing == before.listing and self.buffers.keys() == before.buffers.keys()
        return is_alike and self.version - before.version == self.keystrokes - before.keystrokes


@dataclass(frozen=True)
class Analysis:
    """A worker's findings. `contents` hold the files that they point into, as analysed.

    While there are `postponed` units, findings far from the latest edit may be out of date. Only a
    rehearsal's analysis has `answers` and `memory`.
    """

    findings: tuple[Finding, ...] = ()
    problems: tuple[Problem, ...] = ()
    contents: Mapping[str, str | Notebook] = field(default_factory=dict)
    settings_error: str | None = None
    postponed: bytes = b""
    answers: tuple[rehearsals.Answer, ...] = ()
    memory: Memory | None = None


@dataclass(frozen=True)
class Sighting:
    """What the source shows of a tensor at one place. `hint` is empty where none should show."""

    location: Location
    name: str
    description: str
    hint: str
    origins: tuple[Related, ...]


@dataclass(frozen=True)
class Check(Job[Analysis]):
    """Checks a snapshot. `wanted` are further files whose contents the answer should hold."""

    snapshot: Snapshot
    wanted: frozenset[str]
    assessments: bytes = b""


@dataclass(frozen=True)
class JudgeUnits(Job[bytes]):
    """Turns an analysis's `postponed` into a check's `assessments`. Only workers read either."""

    snapshot: Snapshot
    units: bytes


@dataclass(frozen=True)
class ExplainIncidents(Job[Analysis]):
    """Explains a run's incidents. The buffers, and `cell` if any, are the code that ran."""

    snapshot: Snapshot
    incidents: tuple[Incident, ...]
    cell: Location | None
    wanted: frozenset[str]


@dataclass(frozen=True)
class ExplainReplay(Job[Analysis]):
    snapshot: Snapshot
    result: ReplayResult


@dataclass(frozen=True)
class ExplainRehearsal(Job[Analysis]):
    """Explains a rehearsal. `has_trials` if edits can be tried against its crash."""

    snapshot: Snapshot
    rehearsal: rehearsals.Rehearsal
    has_trials: bool = False


@dataclass(frozen=True)
class Question:
    """A worker's blocking call of a `Trials` method, or of a rehearsal's `again`."""

    method: Literal["screen", "setback", "judge", "may_screen", "may_judge", "report", "again"]
    arguments: tuple[object, ...] = ()


@dataclass(frozen=True)
class FindTensors(Job[tuple[Sighting, ...]]):
    snapshot: Snapshot
    path: str


@dataclass(frozen=True)
class WriteReport(Job[str]):
    """Writes a report on findings made from `texts`. `edited` are the changed ones, as now."""

    root: Path
    texts: Mapping[str, str | Notebook]
    edited: Mapping[str, str | Notebook]
    findings: tuple[Finding, ...]
    replay: ReplayResult | None
    rehearsal: rehearsals.Rehearsal | None
    standing: Standing
    format: Literal["markdown", "html"]


@dataclass(frozen=True)
class ForgetFolder(Job[None]):
    root: Path


@dataclass(frozen=True)
class Reading:
    """The incidents so far. `is_first` is also true when a new process takes over mid-run.

    `limits` has a sentence for each limit that the output went past.
    """

    incidents: tuple[Incident, ...]
    is_first: bool
    limits: tuple[str, ...]


@dataclass(frozen=True)
class ReadOutput(Job[Reading]):
    run_id: str
    text: str
    is_last: bool


@dataclass(frozen=True)
class ReadLog(Job["tuple[Incident, ...]"]):
    """A whole log: a file, or text that may be no more than a pasted message."""

    log: Path | str
