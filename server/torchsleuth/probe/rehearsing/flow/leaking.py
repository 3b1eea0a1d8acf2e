"""Changes the later part of a sequence, and watches the predictions that should not know it."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from .masks import mask_on
from .rerun import along, rerun, varied
from .shifts import Shift, find_shift
from .step import CLASS_LOSSES, Comparison, Step, operands_of
from .tape import MOVES, Value, lineage

# A model's input may be these away from the sequence that its target is cut from.
_PREPARING = {*MOVES, "one_hot", "add", "sub", "mul", "div", "layer_norm", "normalize"}
_MOST_COMPARISONS = 3
# Not a half, which would also be the border between two heads or directions.
_KEPT = 0.63


class Task(NamedTuple):
    """The target of `comparison` is `source`, shifted. `entry` is what the first layer gets."""

    entry: Value
    source: Value
    comparison: Comparison
    shift: Shift

    @property
    def places(self) -> int:
        return self.source.shape[self.shift.input_axes[2]]


def tasks_of(step: Step) -> list[Task]:
    for comparison in step.comparisons[:_MOST_COMPARISONS]:
        tasks = [task for entry in step.entries for task in _task(entry, comparison)]
        if tasks:
            return tasks
    return []


def _task(entry: Value, comparison: Comparison) -> list[Task]:
    """With the earliest form of the input that fits, so that its preparation is measured too."""
    found: list[Task] = []
    source, ignored = entry, _ignored(comparison)
    while True:
        shift = find_shift(source.held, comparison.target.held, ignored)
        found = [Task(entry, source, comparison, shift)] if shift else found
        earlier = [o for o in operands_of(source) if o.is_data and o.held is not None][:1]
        if not (
            earlier and source.op and source.op.name in _PREPARING and len(earlier[0].shape) > 1
        ):
            return found
        source = earlier[0]


def _ignored(comparison: Comparison) -> int | None:
    if comparison.op.name not in CLASS_LOSSES:
        return None
    return int(comparison.op.kwargs.get("ignore_index", -100))


class Leaking:
    """`has_measured` says whether a change of the input ever reached a prediction."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self.has_measured = False

    def fault(self, tasks: list[Task]) -> dict[str, Any] | None:
        """An encoder may read what resembles the target, so every input that does has to leak."""
        distances = [self._distance(task) for task in tasks]
        if not tasks or not all(distances):
            return None
        return self._located(tasks[-1], distances[-1])

    def _rerun(self, task: Task, see: Any) -> None:
        later = torch.arange(task.places) >= _cut(task)
        variant = varied(task.source.held, task.shift.input_axes[2], later)
        rerun(task.source, [variant], [task.comparison.prediction], see)

    def _distance(self, task: Task) -> float:
        """How far the predictions moved whose targets are no later than the first change."""
        (_, prediction, target, classes), shift, found = task.comparison, task.shift, [0.0]

        def see(value: Value, compare: Any) -> None:
            change = compare() if value is prediction else None
            if change is None:
                return
            by = torch.where(change.moved[0], change.by[0], torch.zeros_like(change.by[0]))
            if by.numel() != target.held.numel() and classes is not None:
                by = by.max(classes)[0]
            if by.numel() != target.held.numel():
                return
            self.has_measured = self.has_measured or bool(by.max() > 0)
            by, ignored = by.reshape(target.shape), _ignored(task.comparison)
            if ignored is not None:
                by = by * (target.held != ignored)
            by = by.reshape(shift.shape).permute(shift.target_axes)
            found.append(float(by[..., : _cut(task) - shift.distance + 1].max()))

        self._rerun(task, see)
        return found[-1]

    def _located(self, task: Task, distance: float) -> dict[str, Any] | None:
        """At the operation after which the change is never again confined to the later places."""
        loose: set[Value] = set()

        def see(value: Value, compare: Any) -> None:
            change = compare()
            if change and not _is_confined(change.moved[0], task.places, _cut(task)):
                loose.add(value)

        self._rerun(task, see)
        path = [v for v in lineage([task.comparison.prediction], loose.__contains__) if v in loose]
        if not path or path[0].op is None:
            return None
        act, mask = mask_on(path, task.places, self._step)
        return {
            "act": self._step.describe(act),
            "mask": mask,
            "loss": self._step.describe(task.comparison.op),
            "shift": task.shift.distance,
            "places": task.places,
            "cut": _cut(task),
            "distance": distance,
        }


def _cut(task: Task) -> int:
    """The first place that is changed. Its own prediction counts, even among padding."""
    shift, ignored = task.shift, _ignored(task.comparison)
    cut = max(int(task.places * _KEPT), shift.distance)
    if ignored is None:
        return cut
    counts = (task.comparison.target.held != ignored).reshape(shift.shape)
    counted = along(counts, shift.target_axes[2]).nonzero().flatten() + shift.distance
    counted = counted[counted < task.places]
    return int(counted[int(len(counted) * _KEPT)]) if len(counted) else cut


def _is_confined(moved: Any, places: int, cut: int) -> bool:
    """Whether some axis could be that of the places, with nothing moved before the cut."""
    if not moved.any():
        return True
    for axis, size in enumerate(moved.shape):
        at = along(moved, axis).nonzero().flatten()
        first = int(at[0])
        # It may be padded behind, or have a prompt or padding in front.
        if first in (cut, cut + max(size - places, 0)) and size >= places - 1:
            return True
        # Rows and places may share the first axis, either way round.
        for length in (places, places - 1):
            is_shared = (size == length or axis == 0) and size % length == 0
            if is_shared and ((at % length).min() >= cut or first >= cut * (size // length)):
                return True
    return False
