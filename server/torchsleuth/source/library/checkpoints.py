"""State dictionaries, and what `torch.load` gets back from a `torch.save` in the same run."""

from __future__ import annotations

from torchsleuth.source.calls import Call
from torchsleuth.source.interpreter import module_tree
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.heap import map_elements
from torchsleuth.source.library.configs import path_of
from torchsleuth.source.library.modules import is_complete, method, named_tensors
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    ANY_RANGE,
    NO_GRAD,
    NONE,
    Instance,
    Mapping,
    Tensor,
    Text,
    Unknown,
    Value,
)


def _state(call: Invocation) -> Mapping:
    module = call.instance
    entries: dict[object, Value] = {
        name: tensor.derive(grad=NO_GRAD)
        for name, tensor in named_tensors(module, "parameter", "buffer")
    }
    more = None if is_complete(module) else Unknown()
    return Mapping(entries, more, more and Text(), origins=(call.origin,), source=module)


@method("state_dict")
def _state_dict(call: Invocation) -> Value:
    state = _state(call)
    call.record("Module.state_dict", state)
    return call.machine.allocate(state)


@method("load_state_dict", signature="state_dict, strict")
def _load_state_dict(call: Invocation) -> Value:
    if type(call.receiver) is not Instance:  # Called on the class, not on an instance.
        return Unknown()
    call.record("Module.load_state_dict", own=Operand(_state(call), call.instance.span))
    module_tree.change_tensors(
        call.machine,
        call.instance,
        lambda tensor: tensor if tensor.values is ANY_RANGE else tensor.updated(values=ANY_RANGE),
    )
    return Unknown()


def _file_key(call: Invocation) -> object:
    path = path_of(call.value("f"))
    return path.value if type(path) is Text and path.value is not None else path


@builtin("torch.save", signature="obj, f")
def _save(call: Invocation) -> Value:
    saved = call.record("torch.save").value("obj")
    call.machine.memory["saved files"][_file_key(call)] = saved or Unknown()
    return NONE


@builtin("torch.load", signature="f, map_location")
def _load(call: Invocation) -> Value:
    saved = call.machine.memory["saved files"].get(_file_key(call))
    more = {"saved": Operand(saved, call.span)} if saved else {}
    model = Call(call.record("torch.load", NONE, **more), call.machine, call.arguments.open)

    def restored(value: Value) -> Value:
        if type(value) is Tensor and model.given("map_location"):
            return value.derive(device=model.device(model.value("map_location")))
        if type(value) is Instance and value.is_module:
            return Unknown()
        return value.derive() if type(value) is Tensor else map_elements(value, restored)

    model.operation.result = restored(saved) if saved else Unknown("", (call.origin,))
    return call.machine.thaw(model.operation.result)
