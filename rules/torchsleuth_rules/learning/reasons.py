"""Why a weight that gets gradients is not updated, going by the measurements alone."""

from __future__ import annotations

from typing import NamedTuple

from torchsleuth.rehearsal.gauges.weights import Optimizer, Weight, Weights

_FEWEST_UPDATES = 3
_FEWEST_AT_ONE_RATE = 8


class Reason(NamedTuple):
    """Why a weight is not updated. Weights with equal reasons share one finding."""

    kind: str
    optimizer: Optimizer | None = None
    container: str = ""
    may_be_meant: bool = False


def reason_for(weight: Weight, reading: Weights) -> Reason | None:
    holders = [each for each in reading.optimizers if each.order in weight.holders]
    if holders:
        return _despite(weight, holders)
    optimizer = _meant_for(weight, reading)
    if optimizer is None:
        return Reason("by-hand") if weight.is_untrained and not reading.learning else None
    if weight.sat_out < _FEWEST_UPDATES:
        return None
    # A loaded model made after the optimizer may be a teacher and not a replacement, even if the
    # optimizer happens to hold an unused layer.
    is_successor = weight.is_untrained or weight.model in optimizer.models or not optimizer.learning
    is_later = weight.order > optimizer.order and not weight.is_target
    is_added = weight.is_untrained and not weight.is_copy and weight.model in optimizer.models
    if is_later and (is_added or (optimizer.has_strays and is_successor)):
        return Reason("replaced", optimizer)
    if optimizer.order in weight.frozen_for and weight.model in optimizer.models:
        return Reason("unfrozen", optimizer)
    if weight.is_copy or weight.is_target:
        return None
    # If the optimizer holds only an input, the model is meant to stay fixed.
    may_be_meant = not weight.is_untrained or not optimizer.holds_layers
    if weight.container:
        return Reason("unregistered", optimizer, weight.container, may_be_meant)
    return Reason("left-out", optimizer, "", may_be_meant)


def _despite(weight: Weight, holders: list[Optimizer]) -> Reason | None:
    stepped = [each for each in holders if each.rates]
    if not stepped:
        return Reason("unstepped", holders[-1])
    optimizer = stepped[-1]
    if weight.offered < _FEWEST_AT_ONE_RATE or optimizer.warms_up:
        return None
    if weight.rate == 0:
        # A rate of 0 for one group is a way to freeze it.
        return Reason("no-rate", optimizer, "", any(optimizer.rates))
    return None


def _meant_for(weight: Weight, reading: Weights) -> Optimizer | None:
    def fitness(each: Optimizer) -> tuple[int, ...]:
        is_stale = each.has_strays and each.order < weight.order
        follows = each.order in weight.followers
        is_spare = each.has_strays or each.is_shared
        return (
            bool(each.rates),
            is_stale,
            is_spare,
            weight.model in each.models,
            follows,
            each.order,
        )

    return max((each for each in reading.optimizers if each.made), key=fitness, default=None)
