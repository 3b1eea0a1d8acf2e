"""What the probe measures only in a replay."""

from __future__ import annotations

from dataclasses import dataclass, field

from torchsleuth.replay.documents import Json


@dataclass(frozen=True)
class Learning:
    """Whether the model learned. What could not be measured is None.

    `spoiled` names a weight or buffer that became NaN or infinite.
    """

    backward_passes: int | None = None
    has_optimizer: bool = False
    has_gradients: bool | None = None
    has_moved: bool | None = None
    distinct_targets: int = 0
    bypasses_wrapper: bool = False
    spoiled: str | None = None


@dataclass(frozen=True)
class LoopPasses:
    """How one loop went through its data, over all the times that it ran.

    `length` is the number of turns in a whole pass, `rows` the size of a batch, and `turns` the
    most that one pass took. `taken` counts all turns, and `skipped` those that a new guard skipped.
    A new guard `left` the loop early that many times, which `abandoned` that many turns.
    """

    length: int = 0
    rows: int = 0
    turns: int = 0
    trains: bool = False
    is_outermost: bool = False
    taken: int = 0
    skipped: int = 0
    left: int = 0
    abandoned: int = 0


@dataclass(frozen=True)
class Sweep:
    """How far the replay went on through the data after the failing step."""

    first_turn: int = 0
    turns: int = 0
    length: int = 0
    skipped: int = 0
    is_finished: bool = False
    has_ended_short: bool = False


@dataclass(frozen=True)
class ReplayFacts:
    """What one process measured. It was `stopped` if the probe ended it.

    `watched_share` is how often the failing statement ran, and how often it could have. `input`
    identifies what it failed on, and `changes` are the variables that resuming had to set; both are
    only passed back to the probe. `passes` are keyed by the loop's site. `values` are decoded by
    `parse_line_values`, and `course` and `readings` by the rehearsal, which defines their classes.
    """

    steps_executed: int = 0
    stopped: bool = False
    resumed_at: int | None = None
    changes: Json | None = None
    resume_problem: str | None = None
    device_problem: str | None = None
    debug_problem: str | None = None

    input: Json | None = None
    same_input: bool = False
    watched_share: tuple[int, int] = (0, 0)
    watched_rows: int = 0
    bad_losses_skipped: int = 0
    values: list[Json] | None = None

    has_loaders: bool = False
    whole_pass: bool = False
    last_turn: int | None = None
    passes: dict[str, LoopPasses] = field(default_factory=dict)
    diversions: int = 0
    sweep: Sweep | None = None
    learning: Learning = field(default_factory=Learning)
    still_weights: str = ""

    had_gpu: bool = False
    cuda_requested: bool = False
    unprotected: tuple[str, ...] = ()

    course: Json | None = None
    readings: Json = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)

    def passes_of(self, site: str) -> LoopPasses:
        return self.passes.get(site, LoopPasses())
