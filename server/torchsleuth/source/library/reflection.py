"""Builtins that look at attributes, and others that need the interpreter's state."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from torchsleuth.source.arrays import may_be_numpys
from torchsleuth.source.calls import MODELS
from torchsleuth.source.interpreter import collections, imports, instances
from torchsleuth.source.interpreter.attribute_views import OWNER, attribute_view, namespace_of
from torchsleuth.source.interpreter.attributes import Super, instance_attribute
from torchsleuth.source.interpreter.builtin import Invocation, builtin, is_modelled
from torchsleuth.source.interpreter.classes import find_member
from torchsleuth.source.interpreter.conditions import assumptions_of, boolean
from torchsleuth.source.interpreter.forgetting import forget
from torchsleuth.source.interpreter.frames import Frame, Module
from torchsleuth.source.library.type_tests import has_protocol
from torchsleuth.source.names import canonical
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    NONE,
    TRUE,
    Bound,
    Class,
    Constant,
    Function,
    Instance,
    Library,
    Mapping,
    Mutable,
    Number,
    Sequence,
    Tensor,
    Text,
    Unknown,
    Value,
    is_none,
    options_of,
)
from torchsleuth.source.values.modules import OPAQUE

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine


def _is_closed(machine: Machine, owner: Value) -> bool:
    """Whether all of the object's attributes are known, so that any other is absent."""
    if type(owner) is not Instance or OPAQUE in owner.attributes or not machine.is_script:
        return False
    if owner.cls is not None and any("__getattr__" in cls.attributes for cls in owner.cls.order):
        return False
    plain = ("torch.nn.Module", "Namespace", "argparse.Namespace", "DataParallel")
    return machine.trace.complete and (owner.kinds[:1] or plain[:1])[0] in plain


def _lacks(owner: Value, name: str) -> bool:
    """Whether None or a Python number is sure to lack the attribute.

    `name` and `value` are allowed, as an enum member may be modelled as its number.
    """
    if type(owner) is Number and owner.kind and not may_be_numpys(owner):
        return not (hasattr(0, name) or hasattr(0.0, name) or name in ("name", "value"))
    return is_none(owner) and not hasattr(None, name) and not assumptions_of(owner)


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
    if type(owner) is Module and imports.module_member(call.machine, owner, name):
        return boolean(True if name in owner.outline.declarations else None)
    if type(owner) is Class and find_member(owner, name):
        return boolean(True)
    if _lacks(owner, name):
        return boolean(False)
    return boolean(has_protocol(owner, name))


@builtin("builtins.getattr", signature="owner, name, default")
def _getattr(call: Invocation) -> Value:
    owner, name, machine = call.operand("owner"), call.text("name"), call.machine
    if name is None:
        return Unknown()
    if type(owner.value) is Instance and "default" in call.operands:
        found = instance_attribute(machine, owner.value, name, call.span)
        return found or (call.value("default") if _is_closed(machine, owner.value) else Unknown())
    if "default" not in call.operands:
        return machine.attribute(owner, name, call.span)
    if _lacks(owner.value, name):
        return call.value("default")
    # With a default, an attribute that is missing raises nothing.
    content = collections.content_of(owner.value)
    if type(content) is Sequence and name not in content.fields:
        return Unknown()
    return machine.attribute(owner, name, call.span)


@builtin("builtins.delattr", signature="owner, name")
def _delattr(call: Invocation) -> Value:
    owner, name = call.value("owner"), call.text("name")
    if type(owner) is Instance and name is not None:
        call.machine.remove(owner.attributes, name)
    else:
        forget(call.machine, owner)
    return NONE


@builtin("builtins.setattr", signature="owner, name, value")
def _setattr(call: Invocation) -> Value:
    owner, name, machine = call.value("owner"), call.text("name"), call.machine
    if name is not None:
        machine.set_attribute(owner, name, call.operand("value"), call.span)
        return NONE
    for option in options_of(owner):
        if type(option) is Instance and option.is_module:
            machine.store(option.attributes, OPAQUE, Number(True))
            # The name is unknown, but the value is still registered and moves with its owner.
            machine.store(option.attributes, f"?{len(option.attributes)}", call.value("value"))
        else:
            forget(machine, option)
    return NONE


@builtin("builtins.object.__setattr__", signature="owner, name, value")
def _set_directly(call: Invocation) -> Value | None:
    owner, name = call.value("owner"), call.text("name")
    if type(owner) is not Instance or name is None or owner.is_module:
        return None
    call.machine.store(owner.attributes, name, call.value("value"))
    return NONE


@builtin("builtins.object.__new__")
def _new(call: Invocation) -> Value:
    return instances.allocate(call.machine, call.arguments)


@builtin("builtins.property", "builtins.classmethod", signature="function")
def _rebound(call: Invocation) -> Value | None:
    function = call.value("function")
    if type(function) is not Function or len(call.operands) > 1:
        return None
    return replace(function, binding=call.word)


@builtin("types.MethodType", signature="function, receiver")
def _as_method(call: Invocation) -> Value:
    return Bound(call.value("function"), (call.operand("receiver"),))


@builtin("functools.wraps", "functools.lru_cache", signature="value")
def _decorator(call: Invocation) -> Value:
    is_applied = call.word == "lru_cache" and type(call.value("value")) in (Function, Bound)
    return call.value("value") if is_applied else Library("builtins.staticmethod")


@builtin("inspect.signature", "inspect.getfullargspec", signature="function")
def _signature(call: Invocation) -> Value | None:
    function, skipped = call.value("function"), 0
    if type(function) is Class:
        function, skipped = find_member(function, "__init__") or Unknown(), 1
    elif type(function) is Instance and function.is_module and call.word == "getfullargspec":
        return _specification(call, ["self"], [])
    elif type(function) is Bound and not function.keywords:
        skipped, function = len(function.positional), function.function
    # Give up on a nested function: it may be a wrapper that shows another's signature.
    if type(function) is not Function or function.scope.parent is not None:
        return None
    written = function.node.args
    ordered = [*written.posonlyargs, *written.args]
    if call.word == "getfullargspec":
        return _specification(call, *([p.arg for p in ps] for ps in (ordered, written.kwonlyargs)))
    shown = (*ordered[skipped:], written.vararg, *written.kwonlyargs, written.kwarg)
    found = call.new(call.name)
    found.attributes["parameters"] = Mapping({one.arg: Unknown() for one in shown if one})
    found.attributes[OPAQUE] = TRUE
    return found


def _specification(call: Invocation, *names: list[str]) -> Value:
    found = call.new(call.name)
    for field, words in zip(("args", "kwonlyargs"), names, strict=True):
        found.attributes[field] = call.machine.allocate(Sequence.of(map(Text, words), "list"))
    found.attributes[OPAQUE] = TRUE
    return found


@builtin("builtins.eval", signature="text")
def _named_in_text(call: Invocation) -> Value | None:
    first, *rest = words = (call.text("text") or "").split(".")
    if not all(map(str.isidentifier, words)) or len(call.operands) > 1:
        return None
    frame = call.machine.frame
    found = frame.variables.get(first) or imports.global_name(call.machine, frame.module, first)
    for name in rest:
        found = call.machine.attribute(Operand(found, call.span), name, call.span)
    return found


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
    if type(value) is Module:
        return namespace_of(value, call.span)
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


@builtin("builtins.globals")
def _globals(call: Invocation) -> Value:
    return namespace_of(call.machine.frame.module, call.span)


@builtin("Globals.__getitem__", "Globals.get", signature="name, default")
def _global(call: Invocation) -> Value:
    module, name = call.instance.attributes[OWNER], call.text("name")
    found = (
        imports.module_member(call.machine, module, name)
        if type(module) is Module and name
        else None
    )
    # Trust only definitions. Other globals may have been reassigned through `globals()`.
    return found if found and type(found) in (Class, Function, Library, Bound) else Unknown()


@builtin("builtins.exec")
def _anything_may_change(call: Invocation) -> Value:
    variables = call.machine.frame.module.frame.variables
    for name, value in list(variables.items()):
        if type(value) in (Number, Text, Constant, Mutable):
            variables[name] = Unknown(name)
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
@builtin("torch.jit.unused", "torch.jit.export", "torch.fx.wrap", signature="value")
@builtin("functools.update_wrapper", "builtins.staticmethod", signature="value")
def _unchanged(call: Invocation) -> Value:
    return call.value("value")


@builtin("importlib.import_module", signature="name")
def _import_module(call: Invocation) -> Value:
    name, module = call.text("name"), call.machine.frame.module
    if not name or name.startswith("."):
        return Unknown()
    return imports.import_by_name(call.machine, module, name)
