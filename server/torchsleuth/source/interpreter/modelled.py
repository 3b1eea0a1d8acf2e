"""Runs the model of a library call."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchsleuth.source.arrays import asks_for_other_elements, is_numpy_name
from torchsleuth.source.calls import MODELS, Call, Model
from torchsleuth.source.interpreter import freezing, misuses
from torchsleuth.source.interpreter.builtin import BUILTINS, Invocation
from torchsleuth.source.interpreter.failures import WRONG_SORT
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.interpreter.module_tree import change_tensors
from torchsleuth.source.ops import contents
from torchsleuth.source.ops.common.misplaced import misplaced_number
from torchsleuth.source.ops.common.registering import forgets_output
from torchsleuth.source.trace import Operand, Operation
from torchsleuth.source.values import (
    NONE,
    Constant,
    Instance,
    Mapping,
    Sequence,
    Tensor,
    Union,
    Unknown,
    Value,
    as_tensor,
    is_none,
    join,
)

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

# In `Unknown.views`: a method that only tensors have was called on it.
USED_AS_TENSOR = "<tensor>"


def tensor_behind(value: Value) -> Tensor | None:
    """The tensor that the value is, or has shown itself to be."""
    if type(value) is Tensor:
        return value
    return as_tensor(value) if type(value) is Unknown and USED_AS_TENSOR in value.views else None


def call_library(
    machine: Machine, name: str, arguments: Arguments, receiver: Value = NONE
) -> Value | None:
    """Runs the model of a library call. Returns None if there is no model."""
    if name in BUILTINS:
        return BUILTINS[name].function(Invocation(machine, name, arguments, receiver))
    return call_model(machine, name, arguments, receiver if type(receiver) is Instance else None)


def call_model(
    machine: Machine, name: str, arguments: Arguments, layer: Instance | None = None
) -> Value | None:
    model = MODELS.get(name)
    if model is None:
        return None
    operands = _bind(model, arguments)
    if is_numpy_name(name) and not _is_understood(model, arguments, operands):
        return None
    if name.startswith("einops.") and "input" in arguments.keywords:
        return None  # An axis named `input` would replace the tensor operand.
    operation = machine.record(model.name, arguments.span, operands, NONE, layer)
    operation.spelling = name
    operands = operation.operands
    supposed = _simplify(operands)
    if layer is not None and name.endswith(".__init__"):
        remember_arguments(machine, layer, operands, arguments)
    misuses.check_input(machine, operation)
    call = Call(operation, machine, arguments.open)
    conflicts = len(machine.trace.conflicts)
    result = operation.result = model.function(call)
    if supposed:
        met = machine.trace.conflicts
        met[conflicts:] = [found for found in met[conflicts:] if found.found not in supposed]
    if len(machine.trace.conflicts) == conflicts and (misplaced := misplaced_number(call)):
        key, number = misplaced
        call.conflict(WRONG_SORT, "a tensor is needed, not a number", key, found=number)
    if "out" in operands and type(result) is not Unknown and forgets_output(call):
        result = operation.result = Unknown()
    if type(result) is Tensor and model.name in contents.RULES and not arguments.open:
        contents.follow(operation, result)
    elif name == "operator.setitem" and operation.written and operation.written.listing:
        contents.follow(operation, machine.refreshed(operation.written))
    elif model.name == "Tensor.requires_grad_":
        freezing.follow_switch(machine, result)
    if machine.changed_defaults:
        result = operation.result = _without_defaults(machine, operation)
    if type(result) is Mapping or (type(result) is Sequence and result.kind == "list"):
        return machine.allocate(result)
    return result


def _simplify(operands: dict[str, Operand]) -> tuple[Value, ...]:
    """Replaces each union among the operands with a single value.

    Returns those that are a sequence on one path and unknown on others. Being a sequence is no
    fault in them, since they may be tensors whenever the call really runs.
    """
    supposed: tuple[Value, ...] = ()
    for key, operand in operands.items():
        if type(operand.value) is Union:
            operands[key] = Operand(single := _single(operand.value), operand.span)
            supposed += (single,) if type(single) is Sequence else ()
        elif type(operand.value) is Constant and _is_unset_flag(operand.value):
            operands[key] = Operand(Unknown(origins=operand.value.origins), operand.span)
    return supposed


def _is_unset_flag(constant: Constant) -> bool:
    """Whether it is the None of a flag with no default, which the user is expected to give."""
    return is_none(constant) and any(origin.role == "default" for origin in constant.origins)


def _is_understood(model: Model, arguments: Arguments, operands: dict[str, Operand]) -> bool:
    if asks_for_other_elements(operands):
        return False
    return model.keywords is None or (
        model.keywords.issuperset(arguments.keywords)
        and not arguments.more_keywords
        and (model.variadic is not None or len(arguments.positional) <= len(model.parameters))
    )


def _without_defaults(machine: Machine, operation: Operation) -> Value:
    """Makes the dtype or device unknown if the program changed torch's default for it.

    The models assume float32 and the CPU.
    """
    result, operands = operation.result, operation.operands
    unknown = {name: None for name in machine.changed_defaults if name not in operands}
    if operation.layer is not None and operation.spelling.endswith(".__init__"):
        change_tensors(machine, operation.layer, lambda tensor: tensor.updated(**unknown))
    is_made = not any(type(operand.value) is Tensor for operand in operands.values())
    if type(result) is Tensor and result.library == "torch" and is_made:
        return result.updated(**unknown)
    return result


def remember_arguments(
    machine: Machine, instance: Instance, operands: dict[str, Operand], arguments: Arguments
) -> None:
    """Stores a library constructor's arguments, most as attributes of the same name."""
    instance.arguments = dict(operands)
    if arguments.open:
        instance.arguments["**"] = Operand(Unknown(), arguments.span)
    for name, operand in operands.items():
        if name not in _NOT_KEPT and type(operand.value) is not Instance:
            machine.store(instance.attributes, name, operand.value)


# Layers keep these as parameters, as tuples, or not at all.
_NOT_KEPT = frozenset(
    {"bias", "weight", "device", "dtype", "kernel_size", "stride", "padding", "dilation"}
    | {"output_padding", "normalized_shape", "dropout", "activation"}
)


def _bind(model: Model, arguments: Arguments) -> dict[str, Operand]:
    positional, count = arguments.positional, len(model.parameters)
    operands = dict(zip(model.parameters, positional))  # noqa: B905 - the keyword doubles its cost
    if model.variadic and (len(positional) > count or arguments.more_positional):
        span = positional[count].span if len(positional) == count + 1 else arguments.span
        operands[model.variadic] = Operand(arguments.from_position(count), span)
    return operands | arguments.keywords if arguments.keywords else operands


def _single(union: Union) -> Value:
    """One value for a model to work on, which claims no more than the union does."""
    options = [option for option in union.options if not is_none(option)]
    known = [option for option in options if type(option) is not Unknown]
    if len(known) != 1:
        return Unknown()
    (value,) = known
    if type(value) is Tensor:
        return value if len(options) == 1 else join(value, Unknown())
    if type(value) is Sequence and len(options) == len(union.options):
        return join(value, Sequence.repeating(Unknown(), kind=value.kind))
    return Unknown()
