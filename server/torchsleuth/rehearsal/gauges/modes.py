"""Which mode layers ran in, against what their output was used for."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.rehearsal.readings import Reading, Stack


@dataclass(frozen=True)
class LeftInEvaluation:
    """A `layer` that `switch` left in evaluation mode while `updates` trained its `model`.

    `evaluation` is the model's first run after the switch, unless that was a `training` run.
    `was_meant_to_train` means that the layer had trained before, or was told to. `is_confirmed`
    means that a later `eval()` led straight to training.
    """

    switch: Stack = ()
    training: Stack = ()
    evaluation: Stack = ()
    layer: str = ""
    model: str = ""
    updates: int = 0
    was_meant_to_train: bool = False
    is_of_loader: bool = False
    is_confirmed: bool = False


@dataclass(frozen=True)
class Modes(Reading):
    gauge = "modes"

    left: tuple[LeftInEvaluation, ...] = ()
    updates_in_training: int = 0


@dataclass(frozen=True)
class Use:
    """A `call` of a model in which `operation` dropped values or used batch statistics.

    No backward pass used the result. `score` is where it became one number by way of a comparison
    with targets. `repeats` is how often one input was run between two steps.
    """

    call: Stack = ()
    operation: Stack = ()
    score: Stack = ()
    model: str = ""
    layer_name: str = ""
    drops: bool = False
    repeats: int = 0
    is_in_training_mode: bool = False
    is_layer_training: bool = False
    is_trained: bool = False
    follows_updates: bool = False
    repeats_training_batch: bool = False
    is_for_spread: bool = False
    is_exported: bool = False
    is_over_data: bool = False


@dataclass(frozen=True)
class Scores(Reading):
    """The calls that were only scored, not trained on.

    `has_rivals` means that optimizers take turns, each with a backward pass of its own.
    """

    gauge = "scores"

    uses: tuple[Use, ...] = ()
    has_trained: bool = False
    has_rivals: bool = False
