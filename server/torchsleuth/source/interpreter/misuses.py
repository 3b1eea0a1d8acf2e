"""Finds where a module, its class or one of its methods is used as one of the others.

Each is a conflict of the kind `module-misuse`, whose operation has the misused value as `subject`.
"""

from __future__ import annotations

import ast
import re
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.names import MODULE, kinds_of
from torchsleuth.source.ops.common.dtypes import is_whole
from torchsleuth.source.trace import Conflict, Operand, Operation
from torchsleuth.source.values import (
    Class,
    Instance,
    Library,
    Method,
    Sequence,
    Span,
    Tensor,
    Text,
    Value,
)
from torchsleuth.source.values.modules import ITEMS, OPAQUE

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

MISUSE = "module-misuse"
_WEIGHTED = ("CrossEntropy", "NLL", "BCE", "BCEWithLogits", "MultiLabelSoftMargin", "_Weighted")
_TAKE_A_TENSOR_FIRST = {f"torch.nn.{name}Loss" for name in _WEIGHTED} | {"torch.nn.ParameterList"}
_ONLY_OF_TENSORS = {"backward", "item", "detach", "view", "size", "mean", "sum", "reshape"}
_CANNOT_BE_CALLED = ("torch.nn.ModuleList", "torch.nn.ModuleDict")
_PLAIN_BASES = {MODULE, "torch.utils.data.Dataset"}
_COMPUTES = re.compile(r"(?<!Identity)\.forward$|functional|torch\.(?:flatten|relu|sigmoid)$")
_ACTIONS = {"backward", "step", "zero_grad", "eval", "train"}


def note(
    machine: Machine, variant: str, span: Span, subject: Operand, name: str = "", **more: Operand
) -> None:
    """Reports a misuse, except in a `try` or undecided branch, which may guard against it."""
    if machine.context.within("try", "except", "choice", "branch"):
        return
    operands = {"subject": subject, "name": Operand(Text(name), span), **more}
    operation = machine.record("python.misuse", span, operands)
    machine.trace.conflicts.append(Conflict(MISUSE, operation, variant, variant=variant))


def is_module_class(value: Value) -> bool:
    if type(value) is Library:
        return value.name.startswith("torch.nn.") and MODULE in kinds_of(value.name)
    return type(value) is Class and MODULE in value.libraries


def is_given_data(machine: Machine, cls: Class | Library, arguments: Arguments) -> bool:
    """Reports `Net(x)`, where a module's class is given data that its instance should get.

    Returns whether it did. A scalar does not count, as it may be a setting.
    """
    settings = arguments.positional[cls.name in _TAKE_A_TENSOR_FIRST :]
    if not (settings and type(data := settings[0].value) is Tensor and is_module_class(cls)):
        return False
    may_be_sizes = data.rank == 1 and is_whole(data.dtype) and "Loss" not in cls.name
    if data.presumed or may_be_sizes or not (data.shape.dims or data.grad.requires):
        return False
    note(machine, "class-given-data", arguments.span, Operand(cls, arguments.span))
    return True


def check_layers(machine: Machine, arguments: Arguments) -> None:
    """Reports a class or a list among the layers that a `Sequential` is built from."""
    for operand in arguments.positional:
        if is_module_class(operand.value):
            note(machine, "class-as-layer", arguments.span, operand)
        elif type(content := machine.current(operand.value)) is Sequence and content.items:
            note(machine, "list-as-layer", arguments.span, operand)


def check_class_method(machine: Machine, method: Method, arguments: Arguments) -> None:
    """Reports `Net.parameters()`, unless an argument may be the instance."""
    if not arguments.open and all(type(one.value) is Text for one in arguments.positional):
        note(machine, "class-as-module", arguments.span, method.receiver, method.name)


def check_absent(machine: Machine, receiver: Operand, name: str, span: Span) -> None:
    """Checks a call of an unknown method, or of the receiver itself if `name` is empty."""
    owner = receiver.value
    if type(owner) is Sequence and not name and owner.complete and len(owner.items) == 1:
        if type(layer := owner.items[0]) is Instance and layer.is_module:
            note(machine, "tuple-as-layer", span, Operand(layer, receiver.span))
    elif type(owner) is not Instance or not machine.is_script:
        return
    elif owner.cls is None:
        if name == "forward" and owner.kinds[0] in _CANNOT_BE_CALLED:
            note(machine, "container-called", span, receiver)
        elif name in _ONLY_OF_TENSORS and owner.kinds[0].startswith("torch.nn."):
            note(machine, "module-as-tensor", span, receiver, name)
    elif is_plain(owner) and name not in owner.attributes:
        note(machine, "absent", span, receiver, name)


def is_plain(instance: Instance) -> bool:
    """Whether the project's source shows all its attributes, apart from those of `Module`."""
    cls = instance.cls
    if cls is None or cls.opaque or OPAQUE in instance.attributes:
        return False
    is_dynamic = any("__getattr__" in base.attributes for base in cls.order)
    return _PLAIN_BASES.issuperset(cls.libraries) and not is_dynamic


def check_statement(machine: Machine, value: Value, span: Span) -> None:
    """Reports `optimizer.step` without parentheses, which silently does nothing."""
    if type(value) is Method and value.name in _ACTIONS and type(span.node) is ast.Attribute:
        note(machine, "never-called", span, Operand(value, span), value.name)


def check_data(machine: Machine, operand: Operand, span: Span) -> None:
    """Reports a method or a layer that is iterated over, indexed or computed with."""
    if type(operand.value) is Method and operand.value.model != "":
        note(machine, "method-as-data", span, operand, operand.value.name)
    elif type(layer := operand.value) is Instance and layer.is_module:
        is_container = ITEMS in layer.attributes  # Containers support `+` and `*`.
        if layer.cls is None and layer.kinds[0].startswith("torch.nn.") and not is_container:
            note(machine, "module-as-tensor", span, operand)


def check_input(machine: Machine, operation: Operation) -> None:
    given = operation.operands.get("input")
    if given and type(given.value) is Instance and _COMPUTES.search(operation.spelling):
        check_data(machine, given, operation.span)


def check_assignment(machine: Machine, old: Value | None, new: Operand, span: Span) -> None:
    """Reports a plain tensor that is assigned to a module's parameter."""
    if type(old) is Tensor and old.role == "parameter" and type(new.value) is Tensor:
        made_by = new.value.origins[-1].note if new.value.origins else ""
        # A conversion gives the parameter itself when there is nothing to convert.
        may_be_same = made_by.rpartition(".")[2] in ("to", "cpu", "cuda", "float", "contiguous")
        if new.value.role is None and new.value.shape.dims and not may_be_same:
            note(machine, "tensor-as-parameter", span, new)
