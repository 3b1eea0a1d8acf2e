"""Follows each backward pass of a timeline to the step that uses it, or to its clearing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from torchsleuth.rehearsal.gauges.timeline import Event, Timeline


@dataclass(eq=False)
class Pass:
    """A backward pass, and what became of its gradients."""

    event: Event
    left: set[int]
    is_read: bool = False
    is_used: bool = False
    is_altered: bool = False
    wiped_by: Event | None = None


@dataclass
class Update:
    event: Event
    lost: list[Pass] = field(default_factory=list)
    used: list[Pass] = field(default_factory=list)


def updates_in(timeline: Timeline) -> Iterator[Update]:
    """Yields each update, with the backward passes that it used and those cleared before it."""
    passes: list[Pass] = []
    for event in timeline.events:
        weights = set(event.weights)
        touched = [each for each in passes if each.left & weights]
        if event.kind == "gap":
            passes = []
        elif event.kind == "backward" and weights:
            passes = [*passes[-255:], Pass(event, weights)]
        elif event.kind == "update":
            update = Update(event, used=touched)
            for each in touched:
                each.is_used = True
                each.left -= weights
            held = set(event.held)
            update.lost = [
                each
                for each in passes
                if each.wiped_by and not each.is_used and held & set(each.event.weights)
            ]
            passes = [each for each in passes if each not in update.lost]
            yield update
        for each in touched:
            each.is_read |= event.kind == "read"
            each.is_altered |= event.kind == "change"
            if event.kind == "clear":
                each.left -= weights
                each.wiped_by = event


def lost_to_empty_steps(updates: list[Update]) -> list[Pass]:
    if len(updates) < 2 or any(update.event.weights for update in updates):
        return []
    lost = [update.lost[-1] for update in updates if update.lost]
    return lost if 2 * len(lost) > len(updates) else []


def lost_beside_others(updates: list[Update]) -> list[Pass]:
    """Returns the lost passes of the line that loses most, if they are lost on most steps."""
    lost = [each for update in updates for each in update.lost if not each.left]
    lost = [each for each in lost if not each.event.has_other_use]
    if not lost:
        return []
    [(place, _)] = Counter(each.event.place for each in lost).most_common(1)
    lost = [each for each in lost if each.event.place == place]
    used = [each for update in updates for each in update.used if each.event.place == place]
    counts = [n for update in updates if (n := sum(each in lost for each in update.lost))]
    if len(counts) < 2 or len(counts) < 0.75 * len(updates) or len(lost) < 0.75 * len(used):
        return []
    if any(each.is_read for each in lost):
        # Code that read the gradients may have saved them. Report them only if the loss is regular
        # and the step uses the remaining pass unaltered.
        is_regular = Counter(counts).most_common(1)[0][1] >= 0.75 * len(counts)
        if not (used and is_regular) or any(each.is_altered for each in used):
            return []
    return lost
