"""Helpers shared by the rules about weights that do not learn."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from torchsleuth.findings import Location
from torchsleuth.rehearsal.gauges.weights import Weight, Weights
from torchsleuth.rehearsal.readings import Readings
from torchsleuth_rules.support.wording import code, listed

_MOST_NAMED = 3


def subject(weights: Sequence[Weight]) -> str:
    """Names the weights for a message: by their layer, its parent, or the first few layers."""
    if all(weight.container for weight in weights):
        return f"the contents of {code(weights[0].container)}"
    layers = list(dict.fromkeys(_part(weight, weights) for weight in weights))
    levels = zip(*(layer.replace("[", ".[").split(".") for layer in layers), strict=False)
    shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
    if len(layers) > 1 and shared:
        return f"{len(layers)} layers of {code('.'.join(shared).replace('.[', '['))}"
    named = [code(layer) for layer in layers[:_MOST_NAMED]]
    more = len(layers) - len(named)
    return listed([*named, f"{more} more"] if more else named)


def _part(weight: Weight, weights: Sequence[Weight]) -> str:
    is_alone = sum(other.layer == weight.layer for other in weights) == 1
    return weight.name if is_alone or not weight.layer else weight.layer


def learns_more(before: Readings, after: Readings) -> bool:
    """Whether more weights learn after a fix than before it.

    It is not enough for the finding to vanish: freezing or removing the layer does that too.
    """
    then, now = before.first(Weights), after.first(Weights)
    return then is not None and now is not None and now.learning > then.learning


def line_of(place: Location, seen_from: Location) -> str:
    return f"line {place.line}" + ("" if place.path == seen_from.path else f" of {place.path}")
