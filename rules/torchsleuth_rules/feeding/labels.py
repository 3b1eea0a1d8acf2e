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
    """Counts of labels over the batches that were trained on or skipped.

    Of the `empty` batches, `masked` had labels that the loss's mask removed, `full` had no padding,
    and `short` had some. `distances` holds the offset from tokens to their targets, for each batch
    and head. `shifter` names a library model that shifts labels itself. `only_label` is set if it
    was the only label that counted, and `padded` counts the batches in which a row began or ended
    with it.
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
    """The value stored under a `labels` key, which is how a library finds the labels."""
    statement = sources.index.parent(member)
    is_target = isinstance(statement, ast.Assign) and member.node in statement.targets
    return [Span(member.file, vars(statement)["value"])] if is_target else [member]


def has_one_label(labels: Labels) -> bool:
    """Whether all labels that count are equal, while others are ignored.

    Equal labels alone are normal for a discriminator or a contrastive loss.
    """
    if labels.only_label is None or labels.batches < _FEWEST_BATCHES or labels.labels < 32:
        return False
    if labels.is_sequence:
        is_padding = labels.padded * 2 >= labels.batches
        return is_padding and labels.labels < labels.places and labels.labels > 8 * labels.batches
    return labels.labels < labels.places and 0 <= labels.ignored < labels.classes
