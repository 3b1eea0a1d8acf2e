"""What a rehearsal saw of gradients that are not finite."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.rehearsal.readings import Reading, Stack

_FEWEST_PASSES = 16


@dataclass(frozen=True)
class Spoiling(Reading):
    """The last `in_a_row` passes gave such gradients, first in a `node` made at `origin`."""

    gauge = "spoiling"

    passes: int = 0
    in_a_row: int = 0
    scale: float = 1.0
    backward: Stack = ()
    origin: Stack = ()
    node: str = ""

    @property
    def is_hopeless(self) -> bool:
        """A scaler that has further to come down may yet find a scale that fits."""
        return self.in_a_row >= _FEWEST_PASSES and self.scale <= 1
