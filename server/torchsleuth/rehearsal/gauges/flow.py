"""What flows where inside a model, as one step's operations showed when they were run again."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.rehearsal.readings import Reading, Stack


@dataclass(frozen=True)
class Layer:
    """A module. `kind` is its class, and `library` the package of its `forward`, if any."""

    name: str
    kind: str = ""
    library: str = ""
    made: Stack = ()
    batch_first: bool = False
    bidirectional: bool = False


@dataclass(frozen=True)
class Act:
    """A torch operation, in the innermost module that was running. Its stack may have columns."""

    name: str
    stack: Stack = ()
    shapes: tuple[tuple[int, ...], ...] = ()
    layer: Layer | None = None


@dataclass(frozen=True)
class Mix:
    """A mixing of samples: `sequence`, `scrambled`, `softmax`, `pooling` or `misordered`.

    `act` has the samples along `axis`, and `turn` is the transposition just before it. `distance`
    is how far a prediction moved when other samples changed; 0 means that it only ended up in
    another's place. If `misordered`, `act` flattens the targets, and `turn` the predictions, of
    shape `result`.
    """

    kind: str
    act: Act
    samples: int
    distance: float
    axis: int = 0
    result: tuple[int, ...] = ()
    turn: Act | None = None


@dataclass(frozen=True)
class Mask:
    """An attention mask, whose pattern comes from `made` or from a module's `attribute`.

    `effect` is `absent`, `added` to the scores (`added-above` if it marks the later places),
    `inverted`, `partial`, `open` as for padding, `weak` in what it fills in, `late` or `unknown`.
    """

    effect: str
    use: Act | None = None
    made: Act | None = None
    attribute: str = ""


@dataclass(frozen=True)
class Leak:
    """A leak from the future, where the target of `loss` is the input `shift` places ahead.

    Changing the input from place `cut` (of `places`) moved earlier predictions by `distance`,
    through `act`. With no shift, `act` makes the target, and the prediction at `cut` moved.
    """

    act: Act
    loss: Act
    shift: int
    places: int
    cut: int
    distance: float
    mask: Mask | None = None


@dataclass(frozen=True)
class Crossing:
    """`act` broadcasts a `column` against a `flat` tensor, and may be the loss itself."""

    act: Act
    column: tuple[int, ...]
    flat: tuple[int, ...]
    is_column_first: bool = True
    is_loss: bool = False


@dataclass(frozen=True)
class Flow(Reading):
    """The faults found in the model's data flow, with flags for what could be checked.

    Leaks are checked only if the target is a later input (`has_future`). `reached_samples` means
    that a change reached the predictions, even if that left open whether samples mix.
    """

    gauge = "flow"

    checked_losses: bool = False
    checked_samples: bool = False
    reached_samples: bool = False
    has_future: bool = False
    checked_future: bool = False
    square: Crossing | None = None
    mix: Mix | None = None
    leak: Leak | None = None
