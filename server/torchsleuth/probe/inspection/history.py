"""Keeps each live tensor's history up to date as operations run."""

from __future__ import annotations

import collections
import itertools
import math
from typing import Any

import torch

from .. import devices
from ..interception.tensors import ObjectNotes, StorageNotes, storage_of
from .layers import Layers
from .sites import Place
from .steps import DELIBERATE, Fault, Step

_SAME_VALUES = {
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "transpose", "permute", "t", ".T"),
    *("contiguous", "detach", ".data", "clone", "cuda", "cpu", "view_as", "requires_grad_"),
}
_UNINITIALIZED = {"empty", "empty_like", "new_empty", "empty_strided", "new", "resize_", "set_"}
_MOST_CROSSINGS = 3
_WRITES_KEPT = 8
_LARGE = 1 << 14
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_aminmax = getattr(torch, "aminmax", None)


def version_of(tensor: Any) -> int:
    try:
        return int(tensor._version)
    except RuntimeError:
        return -1  # Tensors made in inference mode have no version counter.


def value_range(tensor: Any) -> tuple[Any, Any]:
    """The least and greatest element, both NaN if any is; None for what cannot be read."""
    if type(tensor) not in _PLAIN_TYPES:
        return None, None
    try:
        if tensor.numel() == 1:
            value = tensor.item() + 0
            return (None, None) if isinstance(value, complex) else (value, value)
        tensor = tensor.detach()
        low, high = _aminmax(tensor) if _aminmax else (tensor.min(), tensor.max())
        return low.item() + 0, high.item() + 0
    except (RuntimeError, TypeError):
        return None, None


def _is_finite(low: Any, high: Any) -> bool:
    return low is None or (math.isfinite(low) and math.isfinite(high))


class History:
    """`era` counts backward passes. `gradient_fault` is from the latest pass that had one.

    `update_fault` is the first update that spoiled a weight whose gradient was finite.
    """

    def __init__(self, layers: Layers) -> None:
        self.era = 0
        self.gradient_fault: Fault | None = None
        self.update_fault: Fault | None = None
        self.steps: ObjectNotes[Step] = ObjectNotes()
        self.writes: StorageNotes[collections.deque[tuple[int, Step]]] = StorageNotes()
        self.allocations: StorageNotes[tuple[int, Step]] = StorageNotes()
        self._layers = layers
        self._orders = itertools.count(1)

    def outline(self, tensor: Any, operation: str, place: Place, **details: Any) -> Step:
        """Returns a step with the tensor's shape, type and device, but no value range yet."""
        return Step(
            operation=operation,
            stack=place.stack,
            direct=place.direct,
            sizes=place.sizes,
            shape=() if getattr(tensor, "is_nested", False) else tuple(tensor.shape),
            dtype=tensor.dtype,
            device=devices.device_of(tensor),
            requires_grad=tensor.requires_grad,
            version=version_of(tensor),
            era=self.era,
            order=next(self._orders),
            **details,
        )

    def step_of(self, tensor: Any, place: Place) -> Step:
        """Returns the tensor's latest step, or a new one if it was made or changed unobserved."""
        step = self.steps.get(tensor)
        if isinstance(tensor, torch.nn.Parameter):
            return self._parameter(tensor, step, place)
        if step is not None and step.version == version_of(tensor):
            return step
        writes = self.writes.get(storage_of(tensor))
        if step is not None and writes:
            # It was changed through another view of the same memory.
            write = writes[-1][1]
            written = Place(write.stack, write.direct, None, False)
            step = self.outline(tensor, write.operation, written, parents=(write, self._aged(step)))
            step.arguments = write.arguments
        elif step is not None:
            step = step.altered(version=version_of(tensor), fault=None)
        else:
            step = self.outline(tensor, "unknown", place._replace(direct=False))
            step.is_leaf = tensor.is_leaf
        self.measure(tensor, step)
        return step

    def _parameter(self, tensor: Any, step: Step | None, place: Place) -> Step:
        form = (tuple(tensor.shape), tensor.dtype, devices.device_of(tensor), tensor.requires_grad)
        if (
            step is None
            or step.operation != "parameter"
            or form != (step.shape, step.dtype, step.device, step.requires_grad)
        ):
            layer = self._layers.owner_of(tensor, place.module)
            built = layer.built if layer and layer.built else Place((), False, None, False)
            step = self.outline(tensor, "parameter", built, layer=layer)
            if layer is not None:
                self.steps.set(tensor, step)
        return step

    def record(self, tensor: Any, step: Step, operands: list[Any]) -> None:
        """Completes and stores the step of an operation's result. Its parents must be set."""
        parents = step.parents
        if parents and (step.operation in _SAME_VALUES) and parents[0].operation != "parameter":
            first = parents[0]
            step.minimum, step.maximum, step.fault = first.minimum, first.maximum, first.fault
            self.steps.set(tensor, step)
        elif step.operation in _UNINITIALIZED:
            self.steps.set(tensor, step)
        else:
            self.measure(tensor, step, operands)
        step.parents = tuple(map(self._aged, step.parents))
        step.crossings = max((p.crossings + (p.era != self.era) for p in step.parents), default=0)
        if tensor.numel() >= _LARGE:
            storage = storage_of(tensor)
            if self.allocations.get(storage) is None:
                size = tensor.numel() * tensor.element_size()
                self.allocations.set(storage, (size, step.altered(parents=(), held=(), fault=None)))

    def note_write(self, tensor: Any, step: Step) -> None:
        storage = storage_of(tensor)
        writes = self.writes.get(storage)
        if writes is None:
            writes = collections.deque(maxlen=_WRITES_KEPT)
            self.writes.set(storage, writes)
        writes.append((version_of(tensor), step))

    def check_update(self, weight: Any, step: Step) -> None:
        """Notes an optimizer's write that spoiled a weight, whose name goes in `field_name`."""
        if self.update_fault is not None:
            return
        low, high = value_range(weight)
        if _is_finite(low, high) or not _is_finite(*value_range(weight.grad)):
            return
        used = self.steps.get(weight)
        step.layer = used.layer if used else None
        module = step.layer and step.layer.module()
        own = module._parameters.items() if module is not None else ()
        step.field_name = next((name for name, other in own if other is weight), "")
        self.update_fault = Fault(step, "update", "nan" if math.isnan(low) else "inf")

    def earliest(self, fault: Fault) -> Fault:
        """Prefers an earlier bad update, as NaNs cannot always be traced back to the weights."""
        update = self.update_fault
        is_later = update and update.step and fault.step and update.step.order < fault.step.order
        return update if update and is_later else fault

    def _aged(self, step: Step) -> Step:
        """Cuts off old ancestors, so that carried state does not keep the whole run's history."""
        if step.crossings < _MOST_CROSSINGS or step.era == self.era:
            return step
        return step.altered(parents=(), held=(), crossings=0)

    def measure(self, tensor: Any, step: Step, operands: Any = ()) -> None:
        step.minimum, step.maximum = value_range(tensor)
        if not step.is_finite:
            step.fault = self._fault(step, operands)
        self.steps.set(tensor, step)

    def _fault(self, step: Step, operands: Any) -> Fault:
        kind = "nan" if step.has_nan else "inf"
        inherited = [parent.fault for parent in step.parents if parent.fault]
        weights = [tensor for tensor in operands if isinstance(tensor, torch.nn.Parameter)]
        inherited += filter(None, map(self._weight_fault, weights))
        made = [fault for fault in inherited if fault.step is not None]
        if made:
            return next((fault for fault in made if fault.kind == kind), made[0])
        asked_for = any(isinstance(v, float) and math.isinf(v) for _, v in step.arguments)
        if kind == "inf" and (inherited or asked_for or step.operation == "unknown"):
            return DELIBERATE
        from_outside = all(parent.minimum is None and not parent.shape for parent in step.parents)
        return Fault(step, "data" if from_outside else "forward", kind)

    def _weight_fault(self, weight: Any) -> Fault | None:
        low, high = value_range(weight)
        if _is_finite(low, high):
            return None
        writes = self.writes.get(storage_of(weight))
        kind = "nan" if math.isnan(low) else "inf"
        if self.update_fault or self.gradient_fault:
            return self.update_fault or self.gradient_fault
        if writes:
            return writes[-1][1].fault or Fault(writes[-1][1], "update", kind)
        return Fault(self.steps.get(weight) or Step(operation="parameter"), "data", kind)
