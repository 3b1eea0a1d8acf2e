"""Builtins that look at attributes, and others that need the interpreter's state."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchsleuth.source.calls import MODELS
from torchsleuth.source.interpreter import imports
from torchsleuth.source.interpreter.attribute_views import attribute_view
from torchsleuth.source.interpreter.attributes import Super, instance_attribute
from torchsleuth.source.interpreter.builtin import Invocation, builtin, is_modelled
from torchsleuth.source.interpreter.classes import find_member
from torchsleuth.source.interpreter.conditions import boolean
from torchsleuth.source.interpreter.forgetting import forget
from torchsleuth.source.interpreter.frames import Frame
from torchsleuth.source.library.type_tests import has_protocol
from torchsleuth.source.names import canonical
from torchsleuth.source.values import (
    NONE,
    Bound,
    Class,
    Constant,
    Instance,
    Library,
    Mapping,
    Mutable,
    Number,
    Tensor,
    Text,
    Unknown,
    Value,
    options_of,
)
from torchsleuth.source.values.modules import OPAQUE

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine


def _is_closed(machine: Machine, owner: Value) -> bool:
    """Whether an attribute that is not known is not there."""
    if type(owner) is not Instance or OPAQUE in owner.attributes or not machine.is_script:
        return False
    if owner.cls is not None and any("__getattr__" in cls.attributes for cls in owner.cls.order):
        return False
    plain = ("torch.nn.Module", "Namespace", "argparse.Namespace", "DataParallel")
    return machine.trace.complete and (owner.kinds[:1] or plain[:1])[0] in plain


@builtin("builtins.hasattr", signature="owner, name")
def _hasattr(call: Invocation) -> Value:
    owner, name = call.value("owner"), call.text("name")
    if type(owner) is Tensor and not owner.presumed:
        kind = "Tensor" if owner.library == "torch" else "ndarray"
        return boolean(True if f"{kind}.{name}" in MODELS else None)
    if type(owner) is Instance and name is not None:
        if instance_attribute(call.machine, owner, name, call.span) is not None:
            return boolean(True if call.machine.is_script else None)
        if name == "module" or _is_closed(call.machine, owner):
            return boolean(False if call.machine.is_script else None)
    if name is None or type(owner) is Instance:
        return boolean(None)
    if type(owner) is Library and is_modelled(canonical(f"{owner.name}.{name}")):
        return boolean(True)
    if type(owner) is Class and find_member(owner, name):
        return boolean(True)
    return boolean(has_protocol(owner, name))


@builtin("builtins.getattr", signature="owner, name, default")
def _getattr(call: Invocation) -> Value:
    owner, name, machine = call.operand("owner"), call.text("name"), call.machine
    if name is None:
        return Unknown()
    if type(owner.value) is Instance and "default" in call.operands:
        found = instance_attribute(machine, owner.value, name, call.span)
        return found or (call.value("default") if _is_closed(machine, owner.value) else Unknown())
    return machine.attribute(owner, name, call.span)


@builtin("builtins.setattr", signature="owner, name, value")
def _setattr(call: Invocation) -> Value:
    owner, name, machine = call.value("owner"), call.text("name"), call.machine
    if name is not None:
        machine.set_attribute(owner, name, call.operand("value"), call.span)
        return NONE
    for option in options_of(owner):
        if type(option) is Instance and option.is_module:
            machine.store(option.attributes, OPAQUE, Number(True))
            # It is registered under some name, and so moves with its owner.
            machine.store(option.attributes, f"?{len(option.attributes)}", call.value("value"))
        else:
            forget(machine, option)
    return NONE


@builtin("builtins.super", signature="cls, instance")
def _super(call: Invocation) -> Value:
    cls, frame = call.value("cls"), call.machine.frame
    if type(cls) is Class:
        return Super(call.value("instance"), cls)
    scope: Frame | None = frame
    while scope is not None and not (scope.function and scope.function.owner):
        scope = scope.parent
    if scope and scope.function and scope.function.owner and scope.receiver:
        return Super(scope.receiver, scope.function.owner)
    return Unknown()


@builtin("builtins.vars", signature="value")
def _vars(call: Invocation) -> Value:
    value = call.value("value")
    return attribute_view(call.machine, value) if type(value) is Instance else Unknown()


@builtin("builtins.locals")
def _locals(call: Invocation) -> Value:
    frame = call.machine.frame
    if frame.function is None:
        return Unknown()
    return call.machine.allocate(Mapping(dict(frame.variables), origins=(call.origin,)))


@builtin("builtins.object")
def _sentinel(call: Invocation) -> Value:
    return call.new()


@builtin("builtins.exec", "builtins.globals")
def _anything_may_change(call: Invocation) -> Value:
    module = call.machine.frame.module
    if call.word == "exec":
        for name, value in list(module.frame.variables.items()):
            if type(value) in (Number, Text, Constant, Mutable):
                module.frame.variables[name] = Unknown(name)
    return Unknown()


@builtin("sys.exit", "os._exit", "builtins.exit", "builtins.quit")
def _exit(call: Invocation) -> Value:
    call.machine.halted = True
    return Unknown()


@builtin("builtins.print", "torch._assert")
def _print(call: Invocation) -> Value:
    return NONE


@builtin("builtins.bool", signature="value")
def _bool(call: Invocation) -> Value:
    value = call.value("value")
    return boolean(call.machine.truth(value), value.origins)


@builtin("functools.partial")
def _partial(call: Invocation) -> Value:
    if not call.positional or call.arguments.open:
        return Unknown()
    function, *given = call.positional
    return Bound(function.value, tuple(given), call.arguments.keywords)


@builtin("typing.cast", "torch.jit.annotate", signature="kind, value")
@builtin("functools.update_wrapper", "builtins.staticmethod", signature="value")
def _unchanged(call: Invocation) -> Value:
    return call.value("value")


@builtin("importlib.import_module", signature="name")
def _import_module(call: Invocation) -> Value:
    name, module = call.text("name"), call.machine.frame.module
    if not name or name.startswith("."):
        return Unknown()
    return imports.import_by_name(call.machine, module, name)
