"""Traces values that should be probabilities back to the step at which they leave 0 to 1."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from torchsleuth.findings import Location
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Activation, Number, Tensor
from torchsleuth_rules.support.lineage import path_back
from torchsleuth_rules.support.names import functional, short_name
from torchsleuth_rules.support.strays import data_entry, observed_entry

if TYPE_CHECKING:
    from torchsleuth.replay import observations

_SCORING = (
    *("linear", "bilinear", "matmul", "bmm", "einsum", "cosine_similarity", "sum"),
    *("conv1d", "conv2d", "conv3d", "conv_transpose2d"),
)
_REARRANGING = (
    *("squeeze", "unsqueeze", "view", "reshape", "flatten", "transpose", "permute", "contiguous"),
    *("getitem", "float", "to", "cuda", "cpu", "masked_fill", "from_numpy", "clone"),
)
_NOISE = ("rand", "rand_like", "uniform", "uniform_")


def where_it_left(
    loss: Operation | None, name: str, value: observations.Value | None
) -> Location | None:
    """For a target, where the data comes in; for scores, the step that left them unbounded."""
    steps = _outside_path(loss, name) if loss else []
    if name == "target":
        was_valid = steps and (source := steps[-1].tensor("input")) and source.values.within(0, 1)
        parsed = steps[-1].span if was_valid else loss and data_entry(loss, name)
        return parsed.location if parsed else observed_entry(value, _is_outside)
    path = [origin for origin in value.trace(_is_outside) if origin.location] if value else []
    if path:
        return next((origin for origin in path if origin.operation in _SCORING), path[-1]).location
    step = unbounded_step(loss, name) if loss else None
    return step.location if step else None


def unbounded_step(loss: Operation, name: str) -> Operation | None:
    """The last one that computes scores, or else the first whose result leaves 0 to 1."""
    steps = _outside_path(loss, name)
    return next((s for s in steps if short_name(s) in _SCORING), steps[-1] if steps else None)


def _outside_path(loss: Operation, name: str) -> list[Operation]:
    return path_back(loss, name, lambda tensor: not tensor.values.within(0, 1))


def last_scoring(loss: Operation) -> Operation | None:
    """The last step that changes the scores, other than by reshaping or masking them."""
    for step in path_back(loss, "input", lambda tensor: tensor.activation is not None):
        masks = (step.tensor(name) for name in ("input", "other") if step.name == "torch.mul")
        is_masking = any(mask and mask.values.within(0, 1) for mask in masks)
        if not is_masking and short_name(step) not in _REARRANGING:
            return step
    return None


def overflowing_step(loss: Operation) -> tuple[Operation, str, str] | None:
    """A last step that is sure to be able to leave 0 to 1: what it does, and how to undo that."""
    steps = (step for step in path_back(loss, "input") if short_name(step) not in _REARRANGING)
    step = next(steps, None)
    if step is None:
        return None
    given = (step.tensor(name) for name in ("input", "other") if name in step.operands)
    kinds = [_last_applied(tensor) for tensor in given]
    name, rate = short_name(step), step.number("p")
    if name == "add" and kinds == ["sigmoid", "sigmoid"]:
        return step, "a sum of two sigmoids, which can reach 2", "{} / 2"
    if name == "cosine_similarity" and kinds == ["raw", "raw"]:
        return step, "cosine similarities, which run from -1 to 1", "({} + 1) / 2"
    drops = name.startswith("dropout") and step.training and not (rate and rate.low <= 0)
    if drops and kinds == ["sigmoid"]:
        return step, "probabilities that dropout scales up, past 1", ""
    return None


def _last_applied(tensor: Tensor | None) -> str | None:
    """Its activation, unless a weight or a mask came after it."""
    activation = tensor.activation if tensor else None
    return (
        activation.kind
        if tensor and activation and tensor.origins[-1:] == (activation.origin,)
        else None
    )


def reached_bounds(loss: Operation, name: str, tensor: Tensor) -> tuple[Number, ...]:
    """Uniform noise fills its range, so after mere arithmetic it still comes near both ends."""
    if not math.isfinite(tensor.values.high - tensor.values.low):
        return ()
    for step in path_back(loss, name):
        if short_name(step) in _NOISE:
            return Number(tensor.values.low), Number(tensor.values.high)
        is_affine = short_name(step) in ("add", "sub", "mul", "div") and step.number("other")
        if not (is_affine or short_name(step) in _REARRANGING):
            break
    return ()


def _is_outside(origin: observations.Origin) -> bool:
    return (origin.minimum or 0) < 0 or (origin.maximum or 0) > 1


def is_squashed_elsewhere(activation: Activation, facts: Facts) -> bool:
    """Whether other code takes these outputs for raw scores, so that the model must stay."""
    readers = facts.operations("torch.sigmoid", *functional("binary_cross_entropy_with_logits"))
    inputs = (reader.tensor("input") for reader in readers)
    return any(t and t.activation and t.activation.origin == activation.origin for t in inputs)


def serves_one_layer(scoring: Operation, facts: Facts) -> bool:
    """Whether the expression is this head's alone, and not a block's that others are made of."""
    function = scoring.context.function
    if function and any(s.span.location.touches(function.location) for s in scoring.context.loops):
        return False
    runs = (o for o in facts.operations(scoring.name) if o.span == scoring.span)
    last_of_each_call = {run.context.stack: run.layer for run in runs if run.trace is scoring.trace}
    return len(set(last_of_each_call.values())) == 1
