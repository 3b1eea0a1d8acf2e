"""What the source shows about values that should be probabilities."""

from __future__ import annotations

import math

from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Activation, Number, Tensor
from torchsleuth_rules.support.lineage import path_back
from torchsleuth_rules.support.names import functional, short_name

_REARRANGING = (
    *("squeeze", "unsqueeze", "view", "reshape", "flatten", "transpose", "permute", "contiguous"),
    *("getitem", "float", "to", "cuda", "cpu", "masked_fill", "from_numpy", "clone"),
)
_NOISE = ("rand", "rand_like", "uniform", "uniform_")


def overflowing_step(loss: Operation) -> tuple[Operation, str, str] | None:
    """Finds a last step that can leave 0 to 1. Returns (step, description, fix template)."""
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
    """Returns the tensor's activation, unless a weight or a mask was applied after it."""
    activation = tensor.activation if tensor else None
    return (
        activation.kind
        if tensor and activation and tensor.origins[-1:] == (activation.origin,)
        else None
    )


def reached_bounds(loss: Operation, name: str, tensor: Tensor) -> tuple[Number, ...]:
    """Returns the tensor's bounds if it is scaled uniform noise, which comes near both."""
    if not math.isfinite(tensor.values.high - tensor.values.low):
        return ()
    for step in path_back(loss, name):
        if short_name(step) in _NOISE:
            return Number(tensor.values.low), Number(tensor.values.high)
        is_affine = short_name(step) in ("add", "sub", "mul", "div") and step.number("other")
        if not (is_affine or short_name(step) in _REARRANGING):
            break
    return ()


def is_squashed_elsewhere(activation: Activation, facts: Facts) -> bool:
    """Whether other code treats these outputs as raw scores, so the model must not change."""
    readers = facts.operations("torch.sigmoid", *functional("binary_cross_entropy_with_logits"))
    inputs = (reader.tensor("input") for reader in readers)
    return any(t and t.activation and t.activation.origin == activation.origin for t in inputs)


def serves_one_layer(scoring: Operation, facts: Facts) -> bool:
    """Whether the expression runs for just one layer, and not in a block that is reused."""
    function = scoring.context.function
    if function and any(s.span.location.touches(function.location) for s in scoring.context.loops):
        return False
    runs = (o for o in facts.operations(scoring.name) if o.span == scoring.span)
    last_of_each_call = {run.context.stack: run.layer for run in runs if run.trace is scoring.trace}
    return len(set(last_of_each_call.values())) == 1
