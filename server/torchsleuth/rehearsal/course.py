"""What the pacer ran of a program, and what it left out."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from torchsleuth.findings import Location
from torchsleuth.replay.decoding import salvage
from torchsleuth.replay.records import FailureRecord, ProcessRecord, RunRecord
from torchsleuth.replay.result import ReplayResult


@dataclass(frozen=True)
class PacedLoop:
    """A loop's totals over all its `passes`. `kind` is `trains`, `infers` or `warms up`.

    `place` is in the user's files, so for a framework's loop it is the call that led there.
    `first_cut` is the step at which turns were first left out. `was_left` means that the loop was
    left early, as it had no end in sight. `unfilled` names the containers that lack what the
    skipped turns would have added.
    """

    site: str
    kind: str
    place: Location | None = None
    passes: int = 0
    ran: int = 0
    skipped: int = 0
    seconds: float = 0.0
    first_cut: int | None = None
    was_left: bool = False
    unfilled: tuple[str, ...] = ()

    @property
    def trains(self) -> bool:
        return self.kind == "trains"


@dataclass(frozen=True)
class Block:
    path: str
    first: int
    last: int


@dataclass(frozen=True)
class Landing:
    """The end of a jump: the rehearsal's `step` stands for the real run's step `real`."""

    step: int
    real: int


@dataclass(frozen=True)
class Question:
    """The place and step at which the program tried to read input."""

    stack: tuple[Location, ...] = ()
    step: int = 0


@dataclass(frozen=True)
class Doubt:
    """A failure that is not reported, because it `is_disproved` or could not be confirmed.

    `needs_gpu` means that it is in code which simulated CUDA cannot run.
    """

    failure: FailureRecord
    reason: str
    is_disproved: bool = False
    needs_gpu: bool = False


@dataclass(frozen=True)
class Course:
    """What was run and skipped. `gave_up` says why the probe ended the program, at `stack`.

    It is `endless`, `unfollowed`, `non-finite`, `hollow`, `input`, `sleep` or `time`.
    """

    loops: tuple[PacedLoop, ...] = ()
    landings: tuple[Landing, ...] = ()
    unreached: tuple[Block, ...] = ()
    opening: int | None = None
    has_drained: bool = False
    step_seconds: float = 0.0
    gave_up: str = ""
    stack: tuple[Location, ...] = ()
    asked: Question | None = None

    @classmethod
    def of(cls, run: RunRecord) -> Course:
        """Returns the failing process's course, else rank 0's, which takes the most branches."""
        # Sort the launcher last: it takes no steps, and has the lowest pid.
        ordered = sorted(run.processes, key=lambda p: (not p.steps, p.rank or 0, -p.pid))
        process = run.main if run.cause else next(iter(ordered), None)
        return cls.of_process(process) if process else cls()

    @classmethod
    def of_process(cls, process: ProcessRecord) -> Course:
        return salvage(cls, process.replay.course) or cls()

    def real_step(self, step: int) -> int:
        ahead = (at.real - at.step for at in reversed(self.landings) if at.step <= step)
        return step + next(ahead, 0)

    def cut_before(self, failure: FailureRecord) -> list[PacedLoop]:
        return [
            loop
            for loop in self.loops
            if loop.first_cut is not None and loop.first_cut <= failure.step
        ]

    def in_real_steps(self, result: ReplayResult) -> ReplayResult:
        real, failures = self.real_step, []
        for failure in result.failures:
            incident, steps = failure.incident, failure.incident.steps
            if not incident.exception:
                message = re.sub(
                    r"(?<=at step )\d+", lambda n: str(real(int(n[0]))), incident.message
                )
                incident = replace(incident, message=message)
            incident = replace(incident, steps=steps and (real(steps[0]), real(steps[1])))
            failures.append(replace(failure, incident=incident))
        return replace(
            result,
            failing_step=result.failing_step and real(result.failing_step),
            failures=tuple(failures),
            losses=tuple((real(step), loss) for step, loss in result.losses),
        )
