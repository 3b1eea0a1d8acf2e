"""The order in which gradients were made, clipped, used and cleared."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.rehearsal.readings import Reading, Stack


@dataclass(frozen=True)
class Event:
    """`weights` are numbers of the few that were watched.

    | `kind` | `weights` are those whose gradients |
    |---|---|
    | `backward` | it added to; it `has_other_use` if an input or a hook gets gradients too |
    | `read`, `change` | the program read, or wrote to, by hand |
    | `clear` | it took away |
    | `clip` | were among the `given` ones, and had this `norm` |
    | `unscale` | are divided by `scale`, unless they have been |
    | `update` | it used, of those `held`; `optimizer` is -1 for an update by hand |
    | `gap` | none: turns were left out, a scaler skipped, or more weights are watched from here |
    """

    kind: str
    place: int = -1
    step: int = 0
    weights: tuple[int, ...] = ()
    held: tuple[int, ...] = ()
    optimizer: int = -1
    has_other_use: bool = False
    given: int = 0
    limit: float = 0.0
    norm: float = 0.0
    scale: float = 1.0


@dataclass(frozen=True)
class Timeline(Reading):
    """Events refer by position to `places`, and to the names of `optimizers` and `weights`."""

    gauge = "timeline"

    events: tuple[Event, ...] = ()
    places: tuple[Stack, ...] = ()
    optimizers: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()

    def stack(self, event: Event) -> Stack:
        return self.places[event.place] if 0 <= event.place < len(self.places) else ()

    def optimizer(self, event: Event) -> str:
        known = 0 <= event.optimizer < len(self.optimizers)
        return self.optimizers[event.optimizer] if known else ""

    def weight(self, number: int) -> str:
        return self.weights[number] if 0 <= number < len(self.weights) else ""
