"""What a rehearsal showed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from torchsleuth.findings import Finding
from torchsleuth.rehearsal.course import Course, Doubt
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.replay.result import ReplayResult

Question = Literal["crash", "learn", "fit", "hang"]
Status = Literal["passed", "failed", "not-checked"]


@dataclass(frozen=True)
class Answer:
    """`text` is a sentence on what was checked, or on why it was not.

    The engine fills in `failed_by`: the errors and warnings that bear on the question.
    """

    question: Question
    is_checked: bool
    text: str
    details: tuple[str, ...] = ()
    failed_by: tuple[Finding, ...] = ()

    @property
    def status(self) -> Status:
        return "failed" if self.failed_by else "passed" if self.is_checked else "not-checked"


@dataclass(frozen=True)
class Rehearsal:
    """A rehearsal's result. `run` is `completed`, `failed` or, if too little ran, `not-reached`.

    `gpu_memory` is the card's size in bytes. `faults` says why a gauge gave no reading. The steps
    in `run` are the real run's; `course.real_step` converts a reading's step. `is_unfinished` means
    that the run could not get past the last of its `doubts`.
    """

    run: ReplayResult
    readings: Readings = field(default_factory=Readings)
    answers: tuple[Answer, ...] = ()
    gpu_memory: int | None = None
    faults: Mapping[str, str] = field(default_factory=dict)
    course: Course = field(default_factory=Course)
    doubts: tuple[Doubt, ...] = ()
    is_unfinished: bool = False

    @property
    def sources(self) -> list[str]:
        """The project's Python files that the run read."""
        return [path for path in self.run.files_read if path.endswith(".py")]

    @property
    def has_hung(self) -> bool:
        return any(f.observation and f.observation.parting for f in self.run.failures)
