"""What the rules about weights that do not learn share."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from torchsleuth.engine.rule import Measured
from torchsleuth.findings import Location
from torchsleuth.rehearsal.gauges.weights import Weight, Weights
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.support.places import header, statement_at
from torchsleuth_rules.support.wording import code, listed

_MOST_NAMED = 3


def subject(weights: Sequence[Weight]) -> str:
    """Their layer, the part that their layers are in, or else the first few."""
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
    """Freezing the weights, or dropping their layer, also leaves nothing to report."""
    then, now = before.first(Weights), after.first(Weights)
    return then is not None and now is not None and now.learning > then.learning


def line_of(place: Location, seen_from: Location) -> str:
    return f"line {place.line}" + ("" if place.path == seen_from.path else f" of {place.path}")


def underlined(facts: Facts, place: Location) -> Location:
    statement = statement_at(facts, place)
    if statement is None:
        return place
    return header(statement) if hasattr(statement.node, "body") else statement.location


def nodes_that_ran(measured: Measured, words: Iterable[str]) -> Iterator[Span]:
    """Those on the lines with one of the words, in the files that the run read."""
    facts, wanted = measured.facts(), set(words)
    paths = (path for path in measured.rehearsal.run.files_read if path.endswith(".py"))
    for syntax in filter(None, map(facts.syntax, paths)):
        nodes = syntax.nodes_mentioning(wanted)
        yield from (syntax.span(node) for node in nodes if not isinstance(node, ast.Module))
