"""One measurement of a rehearsal. The probe only measures; a rule says what the reading means."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..tracking.loops import Loop
    from .stage import Stage


class ModuleCall:
    """One call of a module. A model's has no `parent`. `output` is set once it returns."""

    __slots__ = ("args", "kwargs", "module", "output", "parent")

    def __init__(self, module: Any, args: Any, kwargs: Any, parent: ModuleCall | None) -> None:
        self.module, self.args, self.kwargs, self.parent = module, args, kwargs, parent
        self.output: Any = None


class Gauge:
    """Observes what the program does, and sums it up as JSON in `reading`.

    A gauge's own torch calls are hidden from all gauges. One that raises is dropped, and the report
    says so. A rehearsal goes on a little longer while a gauge `wants_steps`.
    """

    name = ""
    wants_steps = False

    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    @property
    def may_measure(self) -> bool:
        """Whether it is the program's turn, and this gauge has not been dropped."""
        return self.stage.is_programs_turn and self.name not in self.stage.faults

    def install(self, torch: Any) -> None:
        """Sets up hooks for events that the stage lacks. See `Stage.measuring`."""

    def before_call(self, call: ModuleCall) -> None:
        """Comes for every layer, so it has to be quick."""

    def after_call(self, call: ModuleCall) -> None:
        """The call has returned."""

    def before_backward(self, losses: list[Any]) -> None:
        """Not called for a backward pass that checkpointing nests in another."""

    def after_backward(self, losses: list[Any]) -> None:
        """The gradients are in place."""

    def before_update(self, optimizer: Any) -> None:
        """The optimizer is about to read the gradients, so its closure has run."""

    def after_update(self, optimizer: Any) -> None:
        """The weights have been written."""

    def on_step(self) -> None:
        """A turn with a backward pass in it has ended."""

    def on_skip(self, loop: Loop) -> None:
        """Turns are being skipped, so the next batch is not the one that would have followed."""

    def reading(self) -> dict[str, Any] | None:
        """None if there was nothing to measure. It may be asked for more than once."""
        return None
