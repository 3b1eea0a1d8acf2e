"""Reading and writing `owner.name`."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchsleuth.source.calls import MODELS
from torchsleuth.source.interpreter import (
    collections,
    enumerations,
    failures,
    forgetting,
    freezing,
    imports,
    misuses,
    module_tree,
)
from torchsleuth.source.interpreter.attribute_views import SHARED, attribute_view, namespace_of
from torchsleuth.source.interpreter.branching import try_each
from torchsleuth.source.interpreter.builtin import BUILTINS
from torchsleuth.source.interpreter.classes import CONSTRUCTOR, find_member, library_method
from torchsleuth.source.interpreter.frames import Arguments, Module
from torchsleuth.source.interpreter.heap import force
from torchsleuth.source.interpreter.indexing import with_item, with_named_item
from torchsleuth.source.interpreter.modelled import call_library, call_model, tensor_behind
from torchsleuth.source.ops.common.registering import WRONG_TYPE
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    FALSE,
    NONE,
    Bound,
    Class,
    Constant,
    Device,
    DType,
    Function,
    Instance,
    Library,
    Mapping,
    Method,
    Mutable,
    Number,
    Origins,
    Sequence,
    Slice,
    Span,
    Tensor,
    Text,
    Union,
    Unknown,
    Value,
    as_tensor,
    options_of,
)
from torchsleuth.source.values.modules import ITEMS, OPAQUE, item_names
from torchsleuth.source.values.record import replace

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

_STORAGE_KINDS = ("is_sparse", "is_sparse_csr", "is_nested", "is_quantized", "is_mkldnn")
_TENSOR_ATTRIBUTES = frozenset({"shape", "device", "ndim", "is_cuda"})


@dataclass(slots=True, eq=False)
class Super(Value):
    receiver: Value
    after: Class
    origins: Origins = ()


def evaluate_attribute(machine: Machine, node: ast.Attribute) -> Value:
    owner = machine.evaluate(node.value)
    value = owner.attributes.get(node.attr) if type(owner) is Instance else None
    if value is None:
        file = machine.frame.file
        operand = Operand(owner, Span(file, node.value))
        value = read_attribute(machine, operand, node.attr, Span(file, node))
    if type(value) is Tensor:
        value = machine.refreshed(value)
        machine.note(node, value)
    return value


def read_attribute(machine: Machine, operand: Operand, name: str, span: Span) -> Value:
    owner = operand.value
    if type(owner) is Instance:
        return instance_attribute(machine, owner, name, span) or _absent(machine, owner, name, span)
    if type(owner) is Unknown:
        return _of_unknown(machine, operand, owner, name, span)
    if type(owner) is Tensor:
        return _of_tensor(machine, operand, owner, name, span)
    if type(owner) is Library:
        if name == "__name__":
            return Text(None if ".Auto" in owner.name else owner.name.rpartition(".")[2])
        return imports.library_member(machine, owner.name, name, span)
    if type(owner) is Module:
        if name == "__dict__":
            return namespace_of(owner, span)
        return imports.module_member(machine, owner, name) or Unknown(name)
    if type(owner) is Class:
        return _of_class(machine, owner, name, span)
    if type(owner) is Super:
        return _of_super(machine, owner, name, span)
    if type(owner) is Union:
        return try_each(
            machine,
            owner.options,
            span,
            lambda option: read_attribute(machine, Operand(option, operand.span), name, span),
        )
    return _of_plain(machine, operand, name, span)


def instance_attribute(machine: Machine, owner: Instance, name: str, span: Span) -> Value | None:
    value = owner.attributes.get(name)
    if value is not None:
        return value
    member = find_member(owner.cls, name) if owner.cls else None
    if member is not None:
        return _bound(machine, member, owner, span)
    model = library_method(owner.kinds, name)
    if model is not None:
        if (BUILTINS.get(model) or MODELS[model]).attribute:
            return call_library(machine, model, Arguments(span), owner)
        return Method(Operand(owner, span), name, model)
    items = owner.attributes.get(ITEMS)
    if type(items) is Mapping:
        return items.entries.get(name)
    if type(items) is Sequence and name in (names := item_names(items)[: len(items.items)]):
        return items.items[names.index(name)]
    return None


def _absent(machine: Machine, owner: Instance, name: str, span: Span) -> Value:
    if name == "__class__":
        return owner.cls or Library(owner.kinds[0] if owner.kinds else "builtins.object")
    if name == "__dict__":
        return attribute_view(machine, owner)
    fallback = find_member(owner.cls, "__getattr__") if owner.cls else None
    if type(fallback) is Function and fallback.node not in machine.active:
        return machine.invoke(fallback, span, owner, Text(name))
    if "DataParallel" in owner.kinds or (name == "module" and owner.is_module):
        machine.record("Module.__getattr__", span, {}, layer=owner)
    unset = machine.memory["unset attributes"]
    return unset.setdefault((owner, name), Unknown(name))


def _bound(machine: Machine, member: Value, receiver: Value, span: Span) -> Value:
    if type(member) is not Function or member.binding == "staticmethod":
        return member
    if member.binding == "classmethod" and type(receiver) is Instance:
        receiver = receiver.cls or Unknown()
    elif member.binding != "classmethod" and type(receiver) is Class:
        return member
    if member.binding == "property":
        return machine.invoke(member, span, receiver)
    return Bound(member, (Operand(receiver, span),))


def _of_class(machine: Machine, owner: Class, name: str, span: Span) -> Value:
    member = find_member(owner, name)
    if member is not None:
        return _bound(machine, member, owner, span)
    if name == "__name__":
        return Text(owner.name)
    if name == "_fields" and owner.is_record:
        return Sequence.of(map(Text, owner.fields))
    if name == "__new__" and owner.is_record:
        # Old code gives a named tuple its defaults by setting `__new__.__defaults__`.
        return owner.attributes.setdefault(CONSTRUCTOR, Unknown(name))
    model = library_method(owner.libraries, name)
    return Method(Operand(owner, span), name, model) if model else Unknown(name)


def _of_super(machine: Machine, owner: Super, name: str, span: Span) -> Value:
    receiver = owner.receiver
    cls = receiver.cls if type(receiver) is Instance else receiver
    cls = cls if type(cls) is Class else owner.after
    member = find_member(cls, name, owner.after)
    if member is not None:
        return _bound(machine, member, receiver, span)
    return Method(Operand(receiver, span), name, library_method(cls.libraries, name) or "")


def _of_unknown(machine: Machine, operand: Operand, owner: Unknown, name: str, span: Span) -> Value:
    value = owner.views.get(name)
    if value is not None:
        return value
    tensor = as_tensor(owner) if name in _TENSOR_ATTRIBUTES else tensor_behind(owner)
    if tensor is not None and f"Tensor.{name}" in MODELS:
        return _of_tensor(machine, Operand(tensor, operand.span), tensor, name, span)
    value = owner.views[name] = Unknown(name)
    return value


def _of_tensor(machine: Machine, operand: Operand, owner: Tensor, name: str, span: Span) -> Value:
    full = f"{'Tensor' if owner.library == 'torch' else 'ndarray'}.{name}"
    model = MODELS.get(full)
    if model is None:
        is_dense = owner.rank is not None and not any("sparse" in o.note for o in owner.origins)
        if is_dense and name in (*_STORAGE_KINDS, "layout"):
            return Library("torch.strided") if name == "layout" else FALSE
        if full == "ndarray.flat":  # The array can be changed through `.flat`.
            forgetting.forget(machine, owner)
        return Unknown(name)
    if not model.attribute:
        return Method(operand, name)
    return call_model(machine, full, Arguments(span, [operand])) or Unknown()


def _of_plain(machine: Machine, operand: Operand, name: str, span: Span) -> Value:
    owner = collections.content_of(operand.value)
    if type(owner) is Sequence and name in owner.fields:
        return owner.items[owner.fields.index(name)]
    if type(owner) in (Number, Text) and name == "value":
        return owner  # A member of an enumeration is held as its value.
    if type(owner) in (Number, Text) and name == "name":
        return enumerations.name_of(machine, owner)
    if type(owner) is Function and name == "__name__":
        return (
            Text(owner.name)
            if not getattr(owner.node, "decorator_list", None) and owner.scope.parent is None
            else Text()
        )
    if type(owner) is DType and name == "is_floating_point":
        return Number("float" in owner.name)
    if type(owner) is DType and name == "is_complex":
        return FALSE
    if type(owner) is Slice and name in ("start", "stop", "step"):
        return {"start": owner.start, "stop": owner.stop, "step": owner.step}[name]
    if name == "__class__":
        return machine.invoke(Library("builtins.type"), span, operand.value)
    if type(owner) is Device and name == "type":
        return Text(None if owner.kind == "symbolic" else owner.kind, owner.origins)
    if type(owner) is Mapping and name in owner.entries and f"dict.{name}" not in BUILTINS:
        return owner.entries[name]  # Configs are dictionaries that are read by attribute.
    model = f"{type_name(owner)}.{name}"
    if model not in BUILTINS:
        # Calls of this method will not be followed, so forget what they could change.
        forgetting.forget(machine, Method(operand, name))
        failures.misuse(machine, operand, span, f"has no attribute `{name}`", name)
        if name in _TENSOR_ATTRIBUTES:
            refuse_as_tensor(machine, operand, name, span)
        return Unknown(name)
    if BUILTINS[model].attribute:
        return call_library(machine, model, Arguments(span), owner) or Unknown()
    return Method(operand, name)


def refuse_as_tensor(machine: Machine, operand: Operand, name: str, span: Span) -> None:
    """Fails if a list or a tuple is asked for what only a tensor has."""
    content = collections.content_of(operand.value)
    if type(content) is Sequence and content.complete and name not in content.fields:
        failures.throw(machine, "AttributeError")
        operation = machine.record("python.attribute", span, {"input": operand})
        failures.report(machine, WRONG_TYPE, operation, f"a {content.kind} has no `{name}`")


def type_name(content: Value) -> str:
    """The type name under which the methods of a plain value are registered."""
    if type(content) is Sequence:
        return "list"
    if type(content) is Number:
        return "float"
    return "dict" if type(content) is Mapping else "str" if type(content) is Text else ""


def write_attribute(
    machine: Machine, owner: Value, name: str, operand: Operand, span: Span
) -> None:
    value = operand.value
    if type(owner) is Instance:
        _write_instance(machine, owner, name, operand, span)
    elif tensor := tensor_behind(owner):
        _write_tensor(machine, machine.refreshed(tensor), name, operand, span)
    elif type(owner) is Unknown:
        if name == "requires_grad" and getattr(value, "constant", None) != 0:
            freezing.doubt_all(machine)
        owner.views.setdefault(name, Unknown(name))
        machine.store(owner.views, name, value)
    elif type(owner) is Module:
        imports.module_member(machine, owner, name)
        machine.store(owner.frame.variables, name, value)
    elif type(owner) is Class:
        machine.store(owner.attributes, name, value)
    elif type(owner) is Mutable and type(owner.content) is Mapping:
        machine.set_item(Operand(owner, span), Operand(Text(name), span), operand, span)
    elif type(owner) is Union:

        def write(option: Value) -> Value:
            write_attribute(machine, option, name, operand, span)
            return NONE

        try_each(machine, owner.options, span, write)


def _write_instance(
    machine: Machine, owner: Instance, name: str, operand: Operand, span: Span
) -> None:
    value, old = operand.value, owner.attributes.get(name)
    if old is not None and SHARED + name in owner.attributes:
        value = Unknown(name)
    if old is None and owner.cls is not None:
        inherited = find_member(owner.cls, name)
        is_property = type(inherited) is Function and inherited.binding == "property"
        if is_property and (setter := find_member(owner.cls, f"{name}.setter")):
            machine.invoke(setter, span, owner, value)
            return
        # Record the inherited value first, for the paths that do not assign the attribute.
        if inherited is not None and type(inherited) is not Function:
            owner.attributes[name] = force(inherited)
    elif old is None and OPAQUE in owner.attributes:
        owner.attributes[name] = Unknown(name)
    items = owner.attributes.get(ITEMS)
    if type(items) is Mapping and (name in items.entries or _keeps_attributes_as_items(owner)):
        machine.store(
            owner.attributes, ITEMS, replace(items, entries=items.entries | {name: value})
        )
        return
    if type(items) is Sequence and owner.is_module and name in item_names(items):
        index = Number(item_names(items).index(name))
        machine.set_item(Operand(owner, span), Operand(index, span), operand, span)
        return
    if items is not None and _joins_the_items(owner, value):
        if type(items) is Sequence:
            machine.store(owner.attributes, ITEMS, with_named_item(items, name, value))
        else:
            machine.store(owner.attributes, ITEMS, with_item(items, Text(name), value))
        machine.remove(owner.attributes, name)
        return
    if owner.is_module:
        misuses.check_assignment(machine, old, operand, span)
        if module_tree.is_buffer(owner, name):
            value = module_tree.as_buffer(value)
        if type(value) in (Tensor, Mutable, Sequence, Instance):
            operands = {"value": operand, "name": Operand(Text(name), span)}
            machine.record("python.setattr", span, operands, layer=owner)
    machine.store(owner.attributes, name, value)


def _keeps_attributes_as_items(owner: Instance) -> bool:
    setter = find_member(owner.cls, "__setattr__") if owner.cls else None
    return type(setter) is Library and setter.name == "builtins.dict.__setitem__"


def _joins_the_items(owner: Instance, value: Value) -> bool:
    """Whether the value is a module that becomes a layer of a Sequential or ModuleDict."""
    is_container = "torch.nn.Sequential" in owner.kinds or "torch.nn.ModuleDict" in owner.kinds
    return is_container and all(
        type(one) is Instance and one.is_module for one in options_of(value)
    )


def _write_tensor(
    machine: Machine, tensor: Tensor, name: str, operand: Operand, span: Span
) -> None:
    if name == "requires_grad":
        arguments = Arguments(span, [Operand(tensor, span), operand])
        call_model(machine, "Tensor.requires_grad_", arguments)
    elif name == "data":
        data = as_tensor(machine.current(operand.value)) or Tensor()
        machine.overwrite(tensor, data.updated(grad=tensor.grad), None)
    elif name in ("real", "imag") and tensor.library == "torch":
        part = machine.attribute(Operand(tensor, span), name, span)
        machine.set_item(Operand(part, span), Operand(Constant(Ellipsis), span), operand, span)
        forgetting.forget(machine, tensor)
    elif name in ("shape", "dtype", "flat", "real") and tensor.library == "numpy":
        machine.overwrite(tensor, Tensor(library="numpy", grad=tensor.grad), None)
