"""Tells the probe where a run failed, and keeps what was measured there to compare an edit with."""

from __future__ import annotations

from dataclasses import dataclass, field

from torchsleuth.replay.documents import Json
from torchsleuth.replay.guards import Place
from torchsleuth.replay.measurements import Learning, LoopPasses
from torchsleuth.replay.messages import Position
from torchsleuth.replay.records import FailureRecord, RunRecord


@dataclass(frozen=True)
class Target:
    """The failure that an attempt heads for.

    `last_step` is that of the run's last failure, and `data_loop` is the site of the loop over
    batches. `tolerates_earlier` says that the run had survived another failure before this one.
    """

    step: int
    last_step: int
    position: Position
    data_loop: str | None
    role: str
    rank: int | None
    exception: str
    tolerates_earlier: bool

    # Measured when the failure was reproduced, mostly as in `ReplayFacts`. The failing statement
    # `always_ran` if no step skipped it. A failure `is_erratic` if it came at another step.
    input: Json | None = None
    resumed_at: int | None = None
    always_ran: bool = False
    watched_runs: int = 0
    watched_rows: int = 0
    learning: Learning = field(default_factory=Learning)
    passes: dict[str, LoopPasses] = field(default_factory=dict)
    is_about_data: bool = False
    had_varied_targets: bool = False
    is_erratic: bool = False

    # Set when an edit is judged: the attempt goes on for `patience` seconds, but not past the
    # `deadline`. `guards` are the edit's new jumps and conditions, by path. `is_cleared` says that
    # the failing step has already passed from a snapshot.
    patience: float | None = None
    deadline: float | None = None
    guards: dict[str, list[Place]] = field(default_factory=dict)
    is_cleared: bool = False

    def passes_of(self, site: str) -> LoopPasses:
        return self.passes.get(site, LoopPasses())


def target_of(failure: FailureRecord, run: RunRecord) -> Target:
    process = next((p for p in run.processes if p.role == failure.role), None)
    data_loops = process.data_loops if process else ()
    enclosing = [site for site, _, _ in failure.position if site in data_loops]
    return Target(
        step=failure.step,
        last_step=max(other.step for other in (failure, *run.failures)),
        position=failure.position,
        data_loop=next(iter(enclosing or data_loops), None),
        role=failure.role,
        rank=failure.incident.rank,
        exception=failure.incident.exception.rpartition(".")[2],
        tolerates_earlier=any(other.time < failure.time for other in run.failures),
    )
