"""What a rehearsal saw of gradients that are not finite."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.rehearsal.readings import Reading, Stack

_FEWEST_PASSES = 16


@dataclass(frozen=True)
class Spoiling(Reading):
    """The last `in_a_row` backward passes gave gradients that are not finite.

    They first appeared in the autograd `node` that was made at `origin`.
    """

    gauge = "spoiling"

    passes: int = 0
    in_a_row: int = 0
    scale: float = 1.0
    backward: Stack = ()
    origin: Stack = ()
    node: str = ""

    @property
    def is_hopeless(self) -> bool:
        """Whether the gradients will stay bad. A scale above 1 may still fall to one that works."""
        return self.in_a_row >= _FEWEST_PASSES and self.scale <= 1
