"""Keeps a parameter frozen only for as long as nothing can have unfrozen it.

Programs often freeze everything and then unfreeze a selection, such as the layers that a setting
names. The interpreter may not know which parameters those are.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchsleuth.source.values import Autograd, Instance, Tensor, Value
from torchsleuth.source.values.modules import descendants, members

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

_MAY_LEARN = Autograd(None, True)


def remember(machine: Machine, tensor: Tensor) -> Tensor:
    """Records the tensor if it is a frozen parameter, and returns it."""
    if tensor.role == "parameter" and tensor.grad.requires is False:
        machine.frozen[tensor.identity] = tensor
    return tensor


def follow_switch(machine: Machine, result: Value) -> None:
    """Updates what is known to be frozen after `requires_grad` was set, giving `result`."""
    if type(result) is not Tensor:
        return
    if result.grad.requires is False:
        remember(machine, result)
    elif result.identity not in machine.frozen and (result.presumed or result.role == "parameter"):
        doubt_all(machine)


def doubt_all(machine: Machine) -> None:
    """Treats every frozen parameter as possibly unfrozen."""
    for parameter in machine.frozen.values():
        _doubt(machine, parameter)


def doubt_module(machine: Machine, module: Instance) -> None:
    """Treats a module's frozen parameters as possibly unfrozen by unfollowed code."""
    for _, part in descendants(module) if machine.frozen else ():
        for _, value in members(part):
            if type(value) is Tensor and value.identity in machine.frozen:
                _doubt(machine, value)


def _doubt(machine: Machine, parameter: Tensor) -> None:
    now = machine.refreshed(parameter)
    if now.grad.requires is False:
        machine.overwrite(now, now.updated(grad=_MAY_LEARN), None)
