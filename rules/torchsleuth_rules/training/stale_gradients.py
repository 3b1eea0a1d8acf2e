"""Steps that use gradients which belong to an earlier step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from torchsleuth.rehearsal.gauges.timeline import Event, Timeline

_FEWEST_STEPS = 3
_MOST_OPTIMIZERS = 8


@dataclass(frozen=True)
class Stale:
    """An optimizer that used an old gradient of `weight` in `count` of its `steps`.

    The gradient summed up to `passes` backward passes. `leftover` is another optimizer's pass that
    left it behind, or `None` if this optimizer's previous step had used it. `backward` is the first
    pass that was meant for the step.
    """

    update: Event
    backward: Event
    weight: int
    count: int
    steps: int
    passes: int
    has_rivals: bool
    clear: Event | None
    leftover: Event | None


def stale_gradients(timeline: Timeline) -> Iterator[Stale]:
    """Yields at most one `Stale` for each place that steps an optimizer."""
    optimizers = {event.optimizer for event in timeline.events if event.kind == "update"}
    found: dict[int, Stale] = {}
    for weight in range(len(timeline.weights)):
        for stale in _of_weight(timeline, weight, len(optimizers) > 1):
            found.setdefault(stale.update.place, stale)
    yield from found.values()


def _of_weight(timeline: Timeline, weight: int, has_rivals: bool) -> Iterator[Stale]:
    # The passes that the gradient is the sum of, each with the steps that have followed it.
    held: list[tuple[Event, list[Event]]] = []
    steps: Counter[int] = Counter()
    stale: dict[int, list[tuple[Event, Event, Event | None, int]]] = {}
    clear: Event | None = None
    for event in timeline.events:
        is_own = weight in event.weights
        if event.kind == "gap":
            held = []
        elif event.kind == "backward" and is_own:
            held.append((event, []))
        elif event.kind == "clear" and is_own:
            held, clear = [], event
        elif event.kind == "change" and is_own and held and held[-1][1]:
            # A write to a gradient after its step, such as a decay, shows that it is kept on
            # purpose.
            held = []
        elif event.kind == "update":
            if is_own and held:
                steps[event.optimizer] += 1
                if old := _old_part(held, event, weight):
                    stale.setdefault(event.optimizer, []).append((event, *old, len(held)))
            for backward, following in held:
                if len(following) < _MOST_OPTIMIZERS and set(event.weights) & set(backward.weights):
                    following.append(event)
    for optimizer, cases in stale.items():
        update, backward, leftover, _ = cases[-1]
        share = 0.7 if leftover else 0.4
        if len(cases) >= max(_FEWEST_STEPS - (not clear), share * steps[optimizer]):
            passes = max(case[3] for case in cases)
            counts = (len(cases), steps[optimizer], passes)
            yield Stale(update, backward, weight, *counts, has_rivals, clear, leftover)


def _old_part(
    held: list[tuple[Event, list[Event]]], update: Event, weight: int
) -> tuple[Event, Event | None] | None:
    """Returns (first new pass, leftover pass or `None`) if the gradient also holds old passes."""
    # Other optimizers may have stepped on the new passes too.
    latest = held[-1][1]
    if any(step.optimizer == update.optimizer for step in latest):
        return None
    new = [backward for backward, following in held if following[:1] == latest[:1]]
    if any(step.optimizer == update.optimizer for _, following in held for step in following):
        return new[0], None
    for backward, following in held:
        is_apart = backward.step < new[0].step and all(backward.place != n.place for n in new)
        if following and is_apart and all(weight not in step.held for step in following):
            return new[0], backward
    return None
