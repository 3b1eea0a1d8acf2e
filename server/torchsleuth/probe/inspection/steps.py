"""The history of a tensor: a graph of the operations that led to it, holding no tensors."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from .sites import Site

_MOST_PARENTS = 6


class Fault(NamedTuple):
    """The step that made a NaN or an infinity. `step` is None for a deliberate infinity."""

    step: Step | None
    phase: str = "forward"
    kind: str = "inf"


DELIBERATE = Fault(None)


class Step:
    """One result of one operation. Class attributes are the defaults, which most steps keep.

    `era` counts the backward passes before it, and `crossings` the eras that its history spans.
    `held` lists the storages and versions that autograd may have saved, each with its step.
    """

    operation = ""
    stack: tuple[Site, ...] = ()
    direct = True
    shape: tuple[int, ...] = ()
    dtype: Any = ""
    device = ""
    requires_grad = False
    grad_enabled = True
    minimum: Any = None
    maximum: Any = None
    fault: Fault | None = None
    arguments: tuple[tuple[str, Any], ...] = ()
    parents: tuple[Step, ...] = ()
    layer: Any = None
    sizes: Any = None
    sample: Any = None
    field_name = ""
    batch: Any = None
    draw: Any = None
    order = 0
    version = -1
    era = 0
    crossings = 0
    is_leaf = True
    held: tuple[tuple[int, int, Step | None], ...] = ()
    kept: Any = None

    def __init__(self, **known: Any) -> None:
        self.__dict__ = known

    @property
    def site(self) -> Site | None:
        return self.stack[0] if self.stack else None

    @property
    def is_finite(self) -> bool:
        return self.minimum is None or (math.isfinite(self.minimum) and math.isfinite(self.maximum))

    @property
    def has_nan(self) -> bool:
        return self.minimum is not None and math.isnan(self.minimum)

    def altered(self, **changes: Any) -> Step:
        twin = copy.copy(self)
        vars(twin).update(changes)
        return twin

    def ancestry(self, most: int) -> Iterator[Step]:
        """This step and those before it, nearest first."""
        queue, seen = [self], {self}
        for step in queue:
            yield step
            for parent in step.parents:
                if parent not in seen and len(queue) < most:
                    seen.add(parent)
                    queue.append(parent)


def representatives(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """Reduces many inputs, such as a batch's samples, to the extreme ones and one of each form."""
    if len(steps) <= _MOST_PARENTS:
        return steps
    measured = [step for step in steps if step.minimum is not None and step.is_finite]
    chosen = [step for step in steps if not step.is_finite][:1]
    if measured:
        chosen += [min(measured, key=lambda s: s.minimum), max(measured, key=lambda s: s.maximum)]
    forms = {(s.shape, s.dtype, s.device, s.requires_grad, s.site): s for s in reversed(steps)}
    wanted = {*chosen, *list(forms.values())[-_MOST_PARENTS:]}
    return tuple(step for step in dict.fromkeys(steps) if step in wanted)


def portable(step: Step, depth: int = 24, done: dict[Step, Step] | None = None) -> Step:
    """A copy of the recent history that can be pickled for another process."""
    done = {} if done is None else done
    if step not in done:
        parents = representatives(step.parents) if depth else ()
        twin = done[step] = step.altered(
            layer=None, sizes=None, held=(), dtype=str(step.dtype), fault=None
        )
        twin.parents = tuple(portable(parent, depth - 1, done) for parent in parents)
        maker = step.fault and step.fault.step
        twin.fault = (
            step.fault._replace(step=portable(maker, 1, done))
            if step.fault and maker
            else step.fault
        )
    return done[step]
