"""What became of the weights. `order` tells when a weight or an optimizer was made."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.rehearsal.readings import Reading, Stack


@dataclass(frozen=True)
class Cut:
    """An operation that passes a weight's value on towards a loss, but no gradient back.

    `kind` is `value`, `discrete`, `flat`, `switched-off` or `checkpoint`. `through` has the
    library's function that the user called, if the operation is inside one.
    """

    kind: str
    operation: str
    stack: Stack = ()
    through: tuple[str, ...] = ()
    is_in_layer: bool = False


@dataclass(frozen=True)
class Weight:
    """A trainable weight that has not learned.

    `passes` counts the backward passes that gave it a gradient. `sat_out` counts the first updates
    after such a pass, and `followers` are the optimizers that made them. `holders` are the
    optimizers that hold it: `offered` counts their updates in which it had a gradient, and
    `starved` those by which it had only had zeros or none. It was frozen when the optimizers in
    `frozen_for` were made. `container` is the attribute whose plain list or dict it is in, and
    `model` tells models apart.
    """

    name: str
    layer: str = ""
    container: str = ""
    model: int = 0
    order: int = 0
    made: Stack = ()
    passes: int = 0
    sat_out: int = 0
    offered: int = 0
    starved: int = 0
    rate: float = 0.0
    holders: tuple[int, ...] = ()
    followers: tuple[int, ...] = ()
    frozen_for: tuple[int, ...] = ()
    cuts: tuple[Cut, ...] = ()
    has_changed: bool = False
    has_gradient: bool = False
    is_nonzero: bool = False
    is_evaluated: bool = False
    is_loaded: bool = False
    is_copy: bool = False
    is_target: bool = False

    @property
    def is_untrained(self) -> bool:
        """Whether it still holds its random initial values, which is hardly ever intended."""
        return not (self.is_loaded or self.is_evaluated or self.has_changed)


@dataclass(frozen=True)
class Rounding:
    """How far updates to 16-bit weights are rounded away.

    `shares` are the shares of the weights that changed in the first updates, and in some later
    ones. `within_reach` is the share that a step as large as the `peak` rate could change.
    `is_normalized` means that steps are about that large, as with Adam. `is_plain` means that the
    optimizer keeps nothing of what is rounded off.
    """

    shares: tuple[float, ...]
    dtype: str
    typed: Stack = ()
    peak: float = 0.0
    has_schedule: bool = False
    within_reach: float = 1.0
    is_normalized: bool = False
    is_plain: bool = False


@dataclass(frozen=True)
class Optimizer:
    """An optimizer. `rates` has each update's highest learning rate.

    `learning` counts its weights that learned. It `has_strays` if it holds weights of no model in
    use, and `is_shared` if other optimizers hold all its weights too.
    """

    name: str
    order: int
    made: Stack = ()
    scheduled: Stack = ()
    rates: tuple[float, ...] = ()
    models: tuple[int, ...] = ()
    holds_layers: bool = False
    learning: int = 0
    has_strays: bool = False
    is_shared: bool = False
    rounding: Rounding | None = None

    @property
    def warms_up(self) -> bool:
        return any(rate > self.rates[0] for rate in self.rates)


@dataclass(frozen=True)
class Remade:
    """A place where a weight in no optimizer was made anew for each of `passes` passes.

    `is_layer` means that a layer's constructor made it while a model ran.
    """

    stack: Stack
    passes: int
    is_layer: bool = False


@dataclass(frozen=True)
class Weights(Reading):
    """What became of all the weights. `learning` counts those that had a gradient and changed.

    `backward_lines` and `update_lines` are in the user's code.
    """

    gauge = "weights"

    passes: int = 0
    learning: int = 0
    idle: tuple[Weight, ...] = ()
    optimizers: tuple[Optimizer, ...] = ()
    remade: tuple[Remade, ...] = ()
    backward_lines: Stack = ()
    update_lines: Stack = ()
