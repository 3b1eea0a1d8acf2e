"""Builtins that look at types and attributes, and others that need the interpreter's state."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from torchsleuth.source.arrays import may_be_numpys, may_be_scalar
from torchsleuth.source.calls import MODELS
from torchsleuth.source.interpreter import collections, imports, narrowing
from torchsleuth.source.interpreter.attribute_views import attribute_view
from torchsleuth.source.interpreter.attributes import Super, instance_attribute
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.conditions import boolean
from torchsleuth.source.interpreter.forgetting import forget
from torchsleuth.source.interpreter.frames import Frame
from torchsleuth.source.interpreter.module_tree import OPAQUE
from torchsleuth.source.values import (
    NONE,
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
    Union,
    Unknown,
    Value,
    is_none,
    options_of,
)

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

_TYPE_NAMES = {"size": "tuple", "iterator": "generator"}
_CONCRETE = {
    *(
        f"builtins.{name}"
        for name in ["bool", "int", "float", "str", "list", "tuple", "dict", "set", "bytes"]
    ),
    *("torch.Tensor", "numpy.ndarray", "torch.nn.Module"),
}


def _type_names(value: Value) -> set[str] | None:
    """The concrete types that a value is an instance of; None if that is not known."""
    value = collections.content_of(value)
    if may_be_scalar(value) or (type(value) is Number and may_be_numpys(value)):
        return None
    if type(value) is Tensor and not value.presumed:
        return {"torch.Tensor" if value.library == "torch" else "numpy.ndarray"}
    if type(value) is Number and value.kind:
        return {f"builtins.{value.kind}", *(["builtins.int"] * (value.kind == "bool"))}
    if type(value) is Sequence:
        return {f"builtins.{_TYPE_NAMES.get(value.kind, value.kind)}"}
    if type(value) is Mapping:
        return {"builtins.dict"}
    if type(value) is Text:
        return {"builtins.str"}
    return set() if type(value) in (Constant, Function, Class) else None


def _is_instance(value: Value, kind: Value) -> bool | None:
    if type(kind) is Sequence and kind.complete:
        verdicts = [_is_instance(value, option) for option in kind.items]
        return True if any(verdicts) else None if None in verdicts else False
    if type(value) is Union:
        distinct = {_is_instance(option, kind) for option in value.options}
        return distinct.pop() if len(distinct) == 1 else None
    if type(value) is Instance:
        return _is_instance_of(value, kind)
    names = _type_names(value)
    if names is None:
        is_numpys = type(value) is Number or may_be_scalar(value)
        is_tensor_asked = type(kind) is Library and kind.name == "torch.Tensor"
        is_sure = is_numpys and is_tensor_asked and not getattr(value, "presumed", False)
        return False if is_sure else None
    if type(kind) is Class:
        return None if kind.opaque or type(value) is Mutable else False
    if type(kind) is Library and kind.name.endswith(
        ("abc.Mapping", "typing.Mapping", "typing.Dict")
    ):
        return "builtins.dict" in names
    if type(value) is Text and value.is_path:
        return _is_path_a(kind)
    if type(kind) is Library and (kind.name in _CONCRETE or is_none(value)):
        return kind.name in names
    return None


def _is_path_a(kind: Value) -> bool | None:
    name = kind.name if type(kind) is Library else ""
    if name in ("pathlib.Path", "pathlib.PurePath", "os.PathLike"):
        return True
    return False if name in _CONCRETE else None


def _is_instance_of(instance: Instance, kind: Value) -> bool | None:
    if type(kind) is Class:
        return instance.cls is not None and kind in instance.cls.order
    if type(kind) is not Library or (instance.cls is not None and instance.cls.opaque):
        return None
    if kind.name in instance.kinds:
        return True
    word = kind.name.rpartition(".")[2]
    is_leaf = kind.name.startswith("torch.nn.") and word[0] != "_" and not word.endswith("Base")
    return False if instance.is_module and (is_leaf or kind.name in _CONCRETE) else None


@builtin("builtins.isinstance", signature="value, kind")
def _isinstance(call: Invocation) -> Value:
    operand, kind, machine = call.operand("value"), call.value("kind"), call.machine
    value, verdict = operand.value, _is_instance(operand.value, kind)
    result = boolean(verdict)

    def assume(outcome: bool) -> None:
        node = operand.span.node
        if type(value) is Union:
            narrowing.keep_options(
                machine, node, value, lambda option: _is_instance(option, kind) in (None, outcome)
            )
        elif isinstance(node, ast.Name) and getattr(value, "presumed", False):
            machine.bind(node.id, Unknown(node.id))

    if verdict is None:
        machine.implications[result] = assume
    return result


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
    return boolean(None)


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


@builtin("builtins.type", signature="value")
def _type(call: Invocation) -> Value:
    value = call.value("value")
    if type(value) is Instance and len(call.positional) == 1:
        return call.machine.attribute(call.operand("value"), "__class__", call.span)
    content = collections.content_of(value)
    if type(content) is Sequence and content.kind in ("list", "tuple") and not content.fields:
        return Library(f"builtins.{content.kind}")
    return Unknown()


@builtin("builtins.vars", signature="value")
def _vars(call: Invocation) -> Value:
    value = call.value("value")
    return attribute_view(call.machine, value) if type(value) is Instance else Unknown()


@builtin("builtins.exec", "builtins.globals", "builtins.locals")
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


@builtin("builtins.print")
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


@builtin("typing.cast", signature="kind, value")
@builtin("builtins.staticmethod", signature="value")
def _unchanged(call: Invocation) -> Value:
    return call.value("value")


@builtin("importlib.import_module", signature="name")
def _import_module(call: Invocation) -> Value:
    name, module = call.text("name"), call.machine.frame.module
    if not name or name.startswith("."):
        return Unknown()
    return imports.import_by_name(call.machine, module, name)
