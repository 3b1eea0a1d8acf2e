"""Works out what a call refers to, and hands it to the function, class or model."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import TYPE_CHECKING

from torchsleuth.source.arrays import is_array
from torchsleuth.source.calls import MODELS
from torchsleuth.source.interpreter import (
    collections,
    failures,
    functions,
    imports,
    installed,
    instances,
    misuses,
    module_tree,
    unmodelled,
)
from torchsleuth.source.interpreter.attributes import (
    instance_attribute,
    refuse_as_tensor,
    type_name,
)
from torchsleuth.source.interpreter.branching import try_each
from torchsleuth.source.interpreter.builtin import BUILTINS
from torchsleuth.source.interpreter.classes import has_method, library_method
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.interpreter.heap import force
from torchsleuth.source.interpreter.modelled import USED_AS_TENSOR, call_library, tensor_behind
from torchsleuth.source.names import MODULE, kinds_of
from torchsleuth.source.ops.common.registering import WRONG_TYPE
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    TRUE,
    Bound,
    Class,
    DType,
    Function,
    Instance,
    Library,
    Mapping,
    Method,
    Number,
    Sequence,
    Tensor,
    Text,
    Union,
    Unknown,
    Value,
    as_tensor,
    join,
)
from torchsleuth.source.values.modules import ITEMS

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

# Calling one of these methods on an unknown value shows that it is a tensor. Modules have the
# _MOVING_METHODS too, so those do not show it.
_TENSOR_METHODS = frozenset(
    [
        "size",
        "dim",
        "numel",
        "view",
        "view_as",
        "unsqueeze",
        "permute",
        "contiguous",
        "detach",
        "backward",
        "chunk",
        "unbind",
        "expand",
        "expand_as",
        "masked_fill",
        "masked_fill_",
        "masked_select",
        "index_select",
        "softmax",
        "log_softmax",
        "sigmoid",
        "long",
        "type_as",
        "new_zeros",
        "new_ones",
        "new_full",
        "new_tensor",
        "new_empty",
        "topk",
        "clamp",
        "narrow",
        "data_ptr",
        "requires_grad_",
        "bmm",
        "mm",
    ]
)
_NAMESPACES = ("Tensor", "omegaconf.OmegaConf")
_CLASS_METHODS = ("from_pretrained", "apply", "_make")
_MOVING_METHODS = frozenset({"to", "cuda", "cpu", "float", "half", "double"})


def evaluate_call(machine: Machine, node: ast.Call) -> Value:
    function = node.func
    machine.budget.spent += 1
    if type(function) is ast.Attribute:
        receiver = machine.operand(function.value)
        return call_method(machine, receiver, function.attr, _arguments(machine, node))
    callee = machine.evaluate(function)
    return call(machine, callee, _arguments(machine, node))


def _arguments(machine: Machine, node: ast.Call) -> Arguments:
    arguments = Arguments(machine.span(node), [], {})
    for argument in node.args:
        if type(argument) is ast.Starred:
            operand = machine.operand(argument.value)
            spread = machine.iterate(operand)
            for item in spread.items:
                _add(arguments, Operand(item, operand.span))
            if spread.rest is not None:
                more = arguments.more_positional
                arguments.more_positional = join(more, spread.rest) if more else spread.rest
                arguments.more_count = None if more else spread.length - len(spread.items)
        elif arguments.more_positional is None:
            arguments.positional.append(machine.operand(argument))
        else:
            _add(arguments, machine.operand(argument))
    for keyword in node.keywords:
        operand = machine.operand(keyword.value)
        if keyword.arg is not None:
            arguments.keywords[keyword.arg] = operand
            continue
        mapping = collections.as_mapping(operand.value)
        arguments.more_keywords |= not mapping.complete
        for key, value in mapping.entries.items():
            if isinstance(key, str) and key not in mapping.optional:
                arguments.keywords[key] = Operand(value, operand.span)
    return arguments


def _add(arguments: Arguments, operand: Operand) -> None:
    if arguments.more_positional is None:
        arguments.positional.append(operand)
    else:
        arguments.more_positional = join(arguments.more_positional, operand.value)
        arguments.more_count = None


def call(machine: Machine, callee: Value, arguments: Arguments) -> Value:
    if type(callee) is Function:
        return functions.call_function(machine, callee, arguments)
    if type(callee) is Bound:
        arguments = arguments.after(*callee.positional)
        if callee.keywords:
            arguments.keywords = callee.keywords | arguments.keywords
        return call(machine, callee.function, arguments)
    if type(callee) is Library:
        return _call_by_name(machine, callee.name, arguments)
    if type(callee) is Instance:
        return _call_instance(machine, callee, arguments)
    if type(callee) is Class:
        return instances.instantiate(machine, callee, arguments)
    if type(callee) is Method:
        return _call_library_method(machine, callee, arguments)
    if type(callee) is Union:
        span = arguments.span
        return try_each(machine, callee.options, span, lambda one: call(machine, one, arguments))
    if type(callee) is DType:
        cast = replace(arguments, keywords={"dtype": Operand(callee, arguments.span)})
        return call_library(machine, "numpy.array", cast) or Unknown()
    operand = Operand(callee, arguments.span)
    if type(callee) is Text and callee.value is not None:
        failures.throw(machine, "TypeError")
    failures.misuse(machine, operand, arguments.span, "cannot be called")
    return unmodelled.call_unknown(machine, operand, "", arguments)


def call_method(machine: Machine, receiver: Operand, name: str, arguments: Arguments) -> Value:
    owner, span = receiver.value, arguments.span
    if type(owner) is Library:
        return call(machine, imports.library_member(machine, owner.name, name, span), arguments)
    if type(owner) is Tensor:
        return _call_tensor_method(machine, receiver, owner, name, arguments)
    if type(owner) is Unknown:
        return _call_method_of_unknown(machine, receiver, owner, name, arguments)
    if type(owner) is Union:
        return try_each(
            machine,
            owner.options,
            span,
            lambda option: call_method(machine, Operand(option, receiver.span), name, arguments),
        )
    if type(owner) is Instance:
        callee = instance_attribute(machine, owner, name, span)
        if callee is None and (name == "__class__" or _has_fallback(owner)):
            callee = machine.attribute(receiver, name, span)
        if callee is not None and type(callee) is not Unknown:
            return call(machine, callee, arguments)
        found = _call_container_method(machine, owner, name, arguments)
        return found or unmodelled.call_unknown(machine, receiver, name, arguments)
    content = collections.content_of(owner)
    if (
        type(content) in (Sequence, Mapping, Text, Number)
        and f"{type_name(content)}.{name}" in BUILTINS
    ):
        result = call_library(machine, f"{type_name(content)}.{name}", arguments, owner)
        return result or Unknown()
    if f"Tensor.{name}" in MODELS:
        refuse_as_tensor(machine, receiver, name, span)
        if type(content) is Number and name != "item":
            failures.misuse(machine, receiver, span, f"has no method `{name}`", name)
    if type(content) in (Text, Number):
        return owner if name == "item" else Unknown()
    callee = force(machine.attribute(receiver, name, span))
    if type(callee) is Unknown:
        return unmodelled.call_unknown(machine, receiver, name, arguments)
    return call(machine, callee, arguments)


def _has_fallback(owner: Instance) -> bool:
    """Whether missing methods go to `__getattr__`, as no library base could have them."""
    is_own = owner.cls is not None and not owner.cls.opaque and not owner.kinds
    return is_own and has_method(owner, "__getattr__")


def _call_container_method(
    machine: Machine, owner: Instance, name: str, arguments: Arguments
) -> Value | None:
    """Calls a list or dict method on the items of a `ModuleList`, `ModuleDict` or similar."""
    items = owner.attributes.get(ITEMS)
    if not isinstance(items, Sequence | Mapping) or f"{type_name(items)}.{name}" not in BUILTINS:
        return None
    container = machine.allocate(items)
    result = call_library(machine, f"{type_name(items)}.{name}", arguments, container)
    if container.content is not items:
        machine.store(owner.attributes, ITEMS, container.content)
    return owner if name in ("append", "extend") else result


def _call_by_name(machine: Machine, name: str, arguments: Arguments) -> Value:
    owner, _, word = name.rpartition(".")
    if not owner.rpartition(".")[2][:1].isupper() or owner in _NAMESPACES:
        result = call_library(machine, name, arguments)
    else:
        result = _call_through_class(machine, owner, word, arguments)
    result = result or instances.construct(machine, name, arguments)
    result = result or installed.construct(machine, name, arguments)
    return result or unmodelled.call_library(machine, name, arguments)


def _call_through_class(
    machine: Machine, owner: str, name: str, arguments: Arguments
) -> Value | None:
    """Handles `Module.__init__(self)` and class methods like `AutoModel.from_pretrained`."""
    model = library_method(kinds_of(owner), name)
    first = arguments.positional[0] if arguments.positional else None
    if first and type(first.value) is Instance and owner in first.value.kinds:
        rest = arguments.with_positional(arguments.positional[1:])
        return _call_library_method(machine, Method(first, name, model or ""), rest)
    is_class_method = name.startswith(("from", "load", "convert", "generate_square"))
    if model is None or not is_class_method:
        return None
    return call_library(machine, model, arguments, Library(owner))


def _call_library_method(machine: Machine, method: Method, arguments: Arguments) -> Value:
    receiver = method.receiver
    if method.model is None:
        return call_method(machine, receiver, method.name, arguments)
    if method.name == "__new__":
        return instances.allocate(machine, arguments)
    if type(receiver.value) not in (Instance, Class):  # As in `super(Layer, unknown)`.
        return unmodelled.call_unknown(machine, receiver, method.name, arguments)
    if type(receiver.value) is Class and method.model.startswith(MODULE):
        misuses.check_class_method(machine, method, arguments)
        return Unknown()
    if type(receiver.value) is Class and method.name not in _CLASS_METHODS:
        return Unknown()
    if method.name == "__init__" and type(receiver.value) is Instance:
        return instances.initialize_library_part(machine, receiver.value, arguments)
    result = call_library(machine, method.model, arguments, receiver.value)
    if result is None and type(receiver.value) is Instance:
        result = _call_container_method(machine, receiver.value, method.name, arguments)
    return result or unmodelled.call_unknown(machine, receiver, method.name, arguments)


def _call_instance(machine: Machine, callee: Instance, arguments: Arguments) -> Value:
    receiver = Operand(callee, arguments.span)
    cls = callee.cls
    overrides = cls is not None and any(
        "__call__" in base.attributes and base not in cls.behind_module for base in cls.order
    )
    if callee.is_module and not overrides:
        return instances.call_module(machine, callee, arguments)
    if has_method(callee, "__call__"):
        return call_method(machine, receiver, "__call__", arguments)
    if cls is not None and (cls.opaque or cls.libraries) and has_method(callee, "forward"):
        # Its base class from another library is probably a module, so it will have been moved along
        # with its owner.
        module_tree.forget_placement(machine, callee)
        return call_method(machine, receiver, "forward", arguments)
    return unmodelled.call_unknown(machine, receiver, "", arguments)


def _call_tensor_method(
    machine: Machine, receiver: Operand, tensor: Tensor, name: str, arguments: Arguments
) -> Value:
    full = f"{'Tensor' if tensor.library == 'torch' else 'ndarray'}.{name}"
    if full in BUILTINS or (full in MODELS and not MODELS[full].attribute):
        result = call_library(machine, full, arguments.after(receiver))
        if result is not None:
            return result
    if is_array(tensor) and not tensor.presumed and name != "view" and name in _TENSOR_METHODS:
        operation = machine.record("python.attribute", arguments.span, {"input": receiver})
        failures.report(machine, WRONG_TYPE, operation, f"an array has no method `{name}`")
    if tensor.presumed:
        return unmodelled.call_unknown(machine, receiver, name, arguments)
    return unmodelled.call_library(machine, full, arguments.after(receiver))


def _call_method_of_unknown(
    machine: Machine, receiver: Operand, owner: Unknown, name: str, arguments: Arguments
) -> Value:
    stored = owner.views.get(name)
    if stored is not None and type(stored) is not Unknown:
        return call(machine, stored, arguments)
    if "inplace" in arguments.keywords:  # No method of tensors has this option.
        return unmodelled.call_unknown(machine, receiver, name, arguments)
    if name in _TENSOR_METHODS:
        owner.views[USED_AS_TENSOR] = TRUE
    tensor = as_tensor(owner) if name in _MOVING_METHODS else tensor_behind(owner)
    if tensor is None:
        return unmodelled.call_unknown(machine, receiver, name, arguments)
    return _call_tensor_method(machine, Operand(tensor, receiver.span), tensor, name, arguments)
