"""What a rehearsal saw of the labels, and the code that made them."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from torchsleuth.rehearsal.readings import Reading, Stack
from torchsleuth.source.values import Span
from torchsleuth_rules.feeding.tracing import Sources

_FEWEST_BATCHES = 4


@dataclass(frozen=True)
class Labels(Reading):
    """Counts over the batches that were trained on, or skipped.

    Of the `empty` ones, the `masked` had labels of which the loss's mask kept none, the `full` had
    no padding, and the `short` had some. `distances` are from tokens to their targets, one for
    each batch and head. `shifter` is a library's model that shifts labels itself. `only_label` is
    set if no other counted, and `padded` counts the batches in which a row began or ended with it.
    """

    gauge = "labels"

    stack: Stack = ()
    batches: int = 0
    empty: int = 0
    masked: int = 0
    full: int = 0
    short: int = 0
    places: int = 0
    labels: int = 0
    ignored: int = -100
    classes: int = 0
    is_sequence: bool = False
    is_first_nan_empty: bool = False
    distances: tuple[int, ...] = ()
    shifter: str = ""
    only_label: int | None = None
    padded: int = 0


def making_of(labels: Labels, sources: Sources) -> list[Span]:
    """The expressions behind the labels, nearest to the loss first."""
    handed = [
        stored
        for member in sources.index.members("labels")
        for stored in _given_to(member, sources)
    ]
    near = sources.behind([*sources.at(labels.stack[-1:]), *handed])
    return sources.behind([*near, *sources.at(labels.stack)])


def _given_to(member: Span, sources: Sources) -> list[Span]:
    """A library finds the labels by their key."""
    statement = sources.index.parent(member)
    is_target = isinstance(statement, ast.Assign) and member.node in statement.targets
    return [Span(member.file, vars(statement)["value"])] if is_target else [member]


def has_one_label(labels: Labels) -> bool:
    """With others that are ignored: a discriminator's or a contrastive loss's are all alike."""
    if labels.only_label is None or labels.batches < _FEWEST_BATCHES or labels.labels < 32:
        return False
    if labels.is_sequence:
        is_padding = labels.padded * 2 >= labels.batches
        return is_padding and labels.labels < labels.places and labels.labels > 8 * labels.batches
    return labels.labels < labels.places and 0 <= labels.ignored < labels.classes
