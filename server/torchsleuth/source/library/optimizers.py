"""Optimizers, their schedulers and the gradient scaler."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.source.interpreter import collections, misuses
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.heap import map_elements
from torchsleuth.source.interpreter.indexing import FACTORY
from torchsleuth.source.trace import Operand, Operation
from torchsleuth.source.values import (
    ANY_RANGE,
    NONE,
    Instance,
    Library,
    Mapping,
    Method,
    Sequence,
    Tensor,
    Unknown,
    Value,
)


def _keep(call: Invocation, name: str) -> Value:
    operation = call.record(name, call.receiver)
    operation.spelling = f"{call.instance.kinds[0]}.__init__"
    call.instance.arguments = operation.operands
    return NONE


@builtin("Optimizer.__init__", signature="params, lr")
def _optimizer(call: Invocation) -> Value:
    if type(call.value("params")) is Method:
        misuses.check_data(call.machine, call.operand("params"), call.span)
    if (earlier := call.machine.started.get(call.value("params"))) and earlier.origins:
        call.operands["read"] = Operand(earlier, earlier.origins[0].span)
    if call.instance.cls is not None and call.instance.kinds[0] == "torch.optim.Optimizer":
        _set_up_groups(call)
    return _keep(call, "Optimizer.__init__")


def _set_up_groups(call: Invocation) -> None:
    """Sets up `param_groups`, `defaults` and `state` for the `step` of a project's optimizer."""
    machine, given = call.machine, call.sequence("params")
    defaults = call.value("defaults" if "defaults" in call.operands else "lr")
    groups = [collections.as_mapping(item) for item in given.items]
    if given.items and all(type(item) is Tensor for item in given.items):
        groups = [Mapping({"params": machine.allocate(replace(given, kind="list", source=None))})]
    elif not (given.complete and groups and all(group.complete for group in groups)):
        return
    settings = collections.as_mapping(defaults)
    filled = (replace(settings, entries=settings.entries | group.entries) for group in groups)
    call.store("param_groups", machine.allocate(Sequence.of(map(machine.allocate, filled), "list")))
    call.store("defaults", defaults)
    state = machine.allocate(Mapping({}))
    state.slots[FACTORY] = Library("builtins.dict")
    call.store("state", state)


@builtin("LRScheduler.__init__", signature="optimizer")
def _scheduler(call: Invocation) -> Value:
    return _keep(call, "LRScheduler.__init__")


@builtin("GradScaler.__init__")
def _scaler(call: Invocation) -> Value:
    return _keep(call, "GradScaler.__init__")


@builtin("Optimizer.zero_grad", "Optimizer.add_param_group", "Optimizer.load_state_dict")
@builtin("LRScheduler.step", "GradScaler.update")
@builtin("GradScaler.unscale_", signature="optimizer")
def _event(call: Invocation) -> Value:
    call.record(call.name)
    if call.word in ("add_param_group", "load_state_dict"):
        for name in call.instance.attributes.keys() & {"param_groups", "state"}:
            call.store(name, Unknown(name))
    return NONE


@builtin("Optimizer.state_dict", "LRScheduler.state_dict", "GradScaler.state_dict")
def _state(call: Invocation) -> Value:
    return call.machine.allocate(Mapping({}, Unknown(), Unknown(), source=call.receiver))


@builtin("Optimizer.step", signature="closure")
def _step(call: Invocation) -> Value:
    loss = call.machine.invoke(call.value("closure"), call.span) if call.given("closure") else NONE
    _write_parameters(call, call.instance, call.record("Optimizer.step", loss))
    return loss


@builtin("GradScaler.step", signature="optimizer")
def _scaled_step(call: Invocation) -> Value:
    optimizer, operation = call.value("optimizer"), call.record("GradScaler.step")
    if type(optimizer) is Instance:
        _write_parameters(call, optimizer, operation)
    return Unknown()


def _write_parameters(call: Invocation, optimizer: Instance, step: Operation) -> None:
    """Records the step as a write to each parameter that a backward pass has reached."""
    given = optimizer.arguments.get("params")
    for tensor in _tensors(given.value) if given else ():
        if tensor.storage in call.machine.differentiated:
            tensor.storage.writes += (step,)


def _tensors(value: Value) -> Iterator[Tensor]:
    if type(value) is Tensor:
        yield value
    elif type(value) is Sequence:
        for item in value.items:
            yield from _tensors(item)
    elif type(value) is Mapping and "params" in value.entries:
        yield from _tensors(value.entries["params"])


@builtin("GradScaler.scale", signature="outputs")
def _scale(call: Invocation) -> Value:
    operation = call.record("GradScaler.scale")

    def scaled(value: Value) -> Value:
        if type(value) is not Tensor:
            return (
                map_elements(value, scaled)
                if type(value) is Sequence
                else Unknown("", (call.origin,))
            )
        return value.derive(values=ANY_RANGE, origins=(*value.origins, call.origin))

    operation.result = scaled(operation.value("outputs") or Unknown())
    return operation.result
