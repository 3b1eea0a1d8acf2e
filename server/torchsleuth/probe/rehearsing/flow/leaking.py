"""Changes the later part of a sequence, and checks that earlier predictions stay the same."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from .masks import mask_on
from .rerun import GOLDEN, along, replaced, rerun
from .shifts import Shift, cubic, find_shift
from .step import CLASS_LOSSES, Comparison, TapedStep, operands_of
from .tape import MOVES, Op, TapedValue, lineage

# Operations that may lie between a model's input and the sequence that its target is cut from.
_PREPARING = {*MOVES, "one_hot", "add", "sub", "mul", "div", "layer_norm", "normalize"}
_MOST_COMPARISONS = 3
# Where the sequence is cut. Not at half, which could be the border of two heads or directions.
_KEPT = 0.63
_FEWEST_CUTS, _MOST_ROUNDS = 8, 3
_MASKING = {"mul", "mul_", "where", "getitem", "masked_select", "masked_fill", "masked_fill_"}


class Task(NamedTuple):
    """The target of `comparison` is `source`, shifted. `entry` is what the first layer gets."""

    entry: TapedValue
    source: TapedValue
    comparison: Comparison
    shift: Shift

    @property
    def rows(self) -> int:
        return cubic(self.source.shape)[self.shift.input_axes[0]]

    @property
    def places(self) -> int:
        return self.source.shape[self.shift.input_axes[2]]


def tasks_of(step: TapedStep) -> list[Task]:
    """Finds inputs whose target is a shifted copy, or failing that an unshifted one."""
    unshifted: list[Task] = []
    for comparison in step.comparisons[:_MOST_COMPARISONS]:
        tasks = [task for entry in step.entries for task in _task(entry, comparison)]
        if any(task.shift.distance for task in tasks):
            return [task for task in tasks if task.shift.distance]
        if comparison.classes is not None:
            unshifted = unshifted or [task for task in tasks if not task.source.is_float]
    return unshifted


def _task(entry: TapedValue, comparison: Comparison) -> list[Task]:
    """Uses the earliest form of the input that fits, so its preparation is measured too."""
    found: list[Task] = []
    source, ignored = entry, _ignored(comparison)
    while True:
        shift = find_shift(source.held, comparison.target.held, ignored)
        if shift and (shift.distance or not found):
            found = [Task(entry, source, comparison, shift)]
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

    def __init__(self, step: TapedStep) -> None:
        self._step = step
        self.has_measured = False

    def fault(self, tasks: list[Task]) -> dict[str, Any] | None:
        """Reports a leak only if every matching input leaks, as an encoder's may just be alike."""
        if tasks and not tasks[0].shift.distance:
            return next(filter(None, map(self._copying, tasks)), None)
        leaks = [self._leak(task) for task in tasks]
        return self._located(tasks[-1], *leaks[-1]) if leaks and all(d for _, d in leaks) else None

    def _rerun(self, task: Task, where: Any, see: Any) -> None:
        """`where` marks the places to change, for each row or for all."""
        given, axes = task.source.held, task.shift.input_axes
        marks = where.view(-1, 1, task.places).permute([axes.index(axis) for axis in range(3)])
        variant = replaced(given.reshape(cubic(given.shape)), marks).view(given.shape)
        rerun({task.source: [variant]}, [task.comparison.prediction], see)

    def _moved(self, task: Task, where: Any) -> Any:
        """Returns how far each row's and position's prediction moved, or 0 if it is ignored."""
        (_, prediction, target, classes), shift = task.comparison, task.shift
        found = [torch.zeros(task.rows, task.places)]

        def see(value: TapedValue, compare: Any) -> None:
            change = compare() if value is prediction else None
            if change is None:
                return
            by = change.by[0].masked_fill_(~change.moved[0], 0)
            if by.numel() != target.held.numel() and classes is not None:
                by = by.max(classes)[0]
            if by.numel() != target.held.numel():
                return
            self.has_measured = self.has_measured or bool(shift.distance and by.max() > 0)
            by, ignored = by.reshape(target.shape), _ignored(task.comparison)
            if ignored is not None:
                by = by * (target.held != ignored)
            found.append(by.reshape(shift.shape).permute(shift.target_axes).max(1)[0].cpu())

        self._rerun(task, where, see)
        return found[-1]

    def _early(self, task: Task, cuts: list[int]) -> Any:
        """For each row, how far predictions moved whose targets are no later than its cut."""
        firsts = torch.tensor(cuts)[:, None]
        by = self._moved(task, torch.arange(task.places) >= firsts)
        is_early = torch.arange(by.shape[1]) + task.shift.distance <= firsts
        return (by * is_early.cpu()).max(1)[0]

    def _leak(self, task: Task) -> tuple[int, float]:
        """Returns a cut, and how far changing the input after it moved earlier predictions.

        A leak within blocks, or at some positions only, shows at few cuts, so each row is cut at a
        different position. A hit is confirmed with one cut for all rows, since rows may mix by
        design.
        """
        cut = _cut(task)
        distance = float(self._early(task, [cut]).max())
        rounds = min(-(-_FEWEST_CUTS // task.rows), _MOST_ROUNDS)
        others = _other_cuts(task, rounds * task.rows, self._is_masked(task.comparison))
        while others and not distance:
            cuts, others = others[: task.rows], others[task.rows :]
            by = self._early(task, cuts)
            if by.max() > 0:
                cut = cuts[int(by.argmax())]
                distance = float(self._early(task, [cut]).max())
        return cut, distance

    def _is_masked(self, comparison: Comparison) -> bool:
        """Whether the loss may be masked at some positions afterwards, as over a prompt."""
        after = {value for value in self._step.values if value.op is comparison.op and value.shape}
        for value in self._step.values:
            operands = operands_of(value)
            if value.op and value.shape and not after.isdisjoint(operands):
                is_given = len(operands) > 1 or value.op.name == "getitem"
                if value.op.name in _MASKING and is_given:
                    return True
                after.add(value)
        return False

    def _copying(self, task: Task) -> dict[str, Any] | None:
        """Finds a causal model whose target is its unshifted input, so it only has to copy."""
        cut = _cut(task)
        by = self._moved(task, torch.arange(task.places) == cut).max(0)[0]
        if not 0 < cut < len(by) - 1 or by[:cut].max() > 0 or not by[cut + 1 :].max() > 0:
            return None
        self.has_measured = True
        shared = set(lineage([task.source]))
        own = [value.op for value in lineage([task.comparison.target]) if value not in shared]
        slices = [op for op in own if op and op.name == "getitem" and op.frames and _is_slice(op)]
        act = slices[-1] if slices else task.comparison.op
        return self._described(task, act, cut, float(by[cut])) if by[cut] > 0 else None

    def _located(self, task: Task, cut: int, distance: float) -> dict[str, Any] | None:
        """Blames the operation from which the change spreads for good to earlier positions."""
        loose: set[TapedValue] = set()

        def see(value: TapedValue, compare: Any) -> None:
            change = compare()
            if change and not _is_confined(change.moved[0], task.places, cut):
                loose.add(value)

        self._rerun(task, torch.arange(task.places) >= cut, see)
        path = [v for v in lineage([task.comparison.prediction], loose.__contains__) if v in loose]
        if not path or path[0].op is None:
            return None
        act, mask = mask_on(path, task.places, self._step)
        return {**self._described(task, act, cut, distance), "mask": mask}

    def _described(self, task: Task, act: Op, cut: int, distance: float) -> dict[str, Any]:
        return {
            "act": self._step.describe(act),
            "loss": self._step.describe(task.comparison.op),
            "shift": task.shift.distance,
            "places": task.places,
            "cut": cut,
            "distance": distance,
        }


def _is_slice(op: Op) -> bool:
    index = op.argument(1, "index")
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(part, slice) and part != slice(None) for part in parts)


def _counted(task: Task) -> list[int]:
    """Returns the input positions that are the target of a prediction that is not ignored."""
    shift, ignored, target = task.shift, _ignored(task.comparison), task.comparison.target.held
    counts = (target == target if ignored is None else target != ignored).reshape(shift.shape)
    counted = along(counts, shift.target_axes[2]).nonzero().flatten() + shift.distance
    return counted[counted < task.places].tolist() or [max(task.places - 1, shift.distance)]


def _cut(task: Task) -> int:
    """Returns the first position to change, chosen among those that are not padding."""
    counted = _counted(task)
    return counted[int(len(counted) * _KEPT)]


def _other_cuts(task: Task, count: int, is_masked: bool) -> list[int]:
    """Returns more cuts to try, first the next position: two in a row cannot both border blocks.

    With a mask, none is earlier than the first cut, as a prompt may be attended both ways.
    """
    counted, cut = _counted(task), _cut(task)
    counted = [place for place in counted if place >= cut or not is_masked]
    spread = [counted[int((turn * GOLDEN + 0.2) % 1 * len(counted))] for turn in range(count)]
    return [min(cut + 1, counted[-1]), spread[0], counted[-1], *spread[1:]][:count]


def _is_confined(moved: Any, places: int, cut: int) -> bool:
    """Whether some axis could be the sequence's, with nothing moved before the cut."""
    if not moved.any():
        return True
    for axis, size in enumerate(moved.shape):
        at = along(moved, axis).nonzero().flatten()
        first = int(at[0])
        # It may be padded behind, or have a prompt or padding in front.
        if first in (cut, cut + max(size - places, 0)) and size >= places - 1:
            return True
        # Rows and positions may be flattened into the first axis, in either order.
        for length in (places, places - 1):
            is_shared = (size == length or axis == 0) and size % length == 0
            if is_shared and ((at % length).min() >= cut or first >= cut * (size // length)):
                return True
    return False
