"""Changes that reach all of an `nn.Module`: its tensors, its mode and its placement."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter.heap import map_elements
from torchsleuth.source.values import (
    Device,
    Instance,
    Number,
    Tensor,
    Union,
    Unknown,
    Value,
    new_identity,
)
from torchsleuth.source.values.modules import ITEMS, descendants

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

_FORGOTTEN = "<forgotten>"
# The prefix of an attribute that marks a name as a buffer's, even while it holds None.
BUFFER = "<buffer>"


def _map_options(value: Union, change: Callable[[Value], Value]) -> Union:
    options = tuple(map(change, value.options))
    return value if options == value.options else Union(options, value.origins)


def as_buffer(value: Value) -> Value:
    """Makes a tensor move with its module, also one that is None on another path."""
    if type(value) is Union:
        return _map_options(value, as_buffer)
    return value.updated(role="buffer") if type(value) is Tensor else value


def is_buffer(module: Instance, name: str) -> bool:
    held = module.attributes.get(name)
    return BUFFER + name in module.attributes or (type(held) is Tensor and held.role == "buffer")


def change_tensors(machine: Machine, module: Instance, change: Callable[[Tensor], Tensor]) -> None:
    def changed(value: Value) -> Value:
        if type(value) is Union:
            return _map_options(value, changed)
        if type(value) is Tensor and value.role is not None:
            before = machine.refreshed(value)
            after = change(before)
            return machine.overwrite(before, after, None) if before.storage.slots else after
        return value

    machine.placement = Unknown()
    parts = descendants(module)
    machine.budget.spent += len(parts) // 2
    for _, child in parts:
        for name, value in list(child.attributes.items()):
            if type(value) not in (Tensor, Union) and name != ITEMS:
                continue
            new = map_elements(value, changed) if name == ITEMS else changed(value)
            if new is not value:
                machine.store(child.attributes, name, new)


def set_mode(machine: Machine, module: Instance, training: Value) -> None:
    machine.placement = Unknown()
    for _, child in descendants(module):
        if child.attributes.get("training") is not training:
            machine.store(child.attributes, "training", training)


def forget_placement(machine: Machine, module: Instance) -> None:
    """Forgets a module's device, dtype and mode, but assumes that its layers are unchanged."""
    if module.attributes.get(_FORGOTTEN) is machine.placement:
        return
    device = Device("symbolic", new_identity())
    change_tensors(machine, module, lambda tensor: tensor.updated(device=device, dtype=None))
    set_mode(machine, module, Number.unknown("training", 0, 1, "bool"))
    machine.store(module.attributes, _FORGOTTEN, machine.placement)
