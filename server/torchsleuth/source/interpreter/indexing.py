"""Reading and writing `container[index]`."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

from torchsleuth.source.interpreter import collections, failures, forgetting
from torchsleuth.source.interpreter.attribute_views import MANY, OWNER, set_content
from torchsleuth.source.interpreter.branching import try_each
from torchsleuth.source.interpreter.classes import has_method
from torchsleuth.source.interpreter.comparisons import NO_KEY, entry_key, key_of
from torchsleuth.source.interpreter.conditions import assumptions_of, with_origins
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.interpreter.modelled import call_model, tensor_behind
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    NONE,
    TRUE,
    Class,
    Instance,
    Library,
    Mapping,
    Mutable,
    Number,
    Sequence,
    Slice,
    Span,
    Text,
    Union,
    Unknown,
    Value,
    as_tensor,
    describe,
    join,
    unwrapped,
)
from torchsleuth.source.values.modules import ITEMS, item_names
from torchsleuth.source.values.record import replace

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

FACTORY = "<factory>"
_GENERIC = ("typing.", "torch.utils.data.", "builtins.tuple", "builtins.list", "builtins.dict")


def evaluate_subscript(machine: Machine, node: ast.Subscript) -> Value:
    container, index = machine.operand(node.value), machine.operand(node.slice)
    value = read_item(machine, container, index, machine.span(node))
    return _dimension(machine, node, container.value, index.value) or value


def _dimension(machine: Machine, node: ast.Subscript, shape: Value, index: Value) -> Value | None:
    """Reads `x.shape[-1]` and the like, which can be known even when the rank is not."""
    if type(shape) is not Sequence or shape.complete or type(index) is not Number:
        return None
    source = node.value.func if type(node.value) is ast.Call else node.value
    if index.integer is None or getattr(source, "attr", None) not in ("shape", "size"):
        return None
    name = getattr(getattr(source, "value", None), "id", None)
    tensor = as_tensor(machine.frame.variables.get(name))
    return machine.current(machine.refreshed(tensor).size(index.integer)) if tensor else None


def read_item(machine: Machine, container: Operand, index: Operand, span: Span) -> Value:
    value, key = collections.content_of(container.value), index.value
    if type(value) is Sequence:
        return _from_sequence(machine, container, index, value, span)
    if type(value) is Mapping:
        if type(container.value) is Mutable and FACTORY in container.value.slots:
            value = _with_default(machine, container.value, value, key, span)
        is_whole = value.complete and OWNER not in getattr(container.value, "slots", ())
        if is_whole and (name := entry_key(key)) is not NO_KEY and name not in value.entries:
            message = f"there is no key {describe(key)}"
            operands = {"key": index, "input": container}
            failures.fail(machine, "KeyError", failures.MISSING_KEY, span, message, **operands)
        found = collections.look_up(value, key)
        return with_origins(found, assumptions_of(key)) if key.origins else found
    if tensor_behind(value) and type(key) is not Text:
        arguments = Arguments(span, [container, index])
        return call_model(machine, "operator.getitem", arguments) or Unknown()
    if type(value) is Unknown:
        constant = key_of(key)
        if constant is NO_KEY:
            return Unknown()
        name = constant if isinstance(constant, str) else ""
        return value.views.setdefault((constant,), Unknown(name))
    if type(value) is Union:
        return try_each(
            machine,
            value.options,
            span,
            lambda option: read_item(machine, Operand(option, container.span), index, span),
        )
    if type(value) is Instance:
        if has_method(value, "__getitem__"):
            return machine.call_method(container, "__getitem__", Arguments(span, [index]))
        items = value.attributes.get(ITEMS)
        return read_item(machine, Operand(items, span), index, span) if items else Unknown()
    if type(value) is Text:
        return _from_text(value, key)
    return _from_other(machine, container, key, span)


def _from_other(machine: Machine, container: Operand, key: Value, span: Span) -> Value:
    value, name = container.value, key.value if type(key) is Text else None
    if type(value) is Class and value.members and name:
        return value.attributes.get(name) or Unknown()
    if type(value) is Library and value.name.endswith(".__dict__") and name:
        owner = Library(value.name.removesuffix(".__dict__"))
        return machine.attribute(Operand(owner, span), name, span)
    if type(value) is Library and value.name == "sys.modules" and name:
        is_own = name == "__main__" and machine.frame.module.is_main
        return machine.frame.module if is_own else machine.modules.get(name) or Unknown()
    if type(value) is Library and value.name == "numpy.s_":
        return key
    failures.misuse(machine, container, span, "cannot be indexed")
    return value if type(value) is Class or _is_generic(value) else Unknown()


def _with_default(
    machine: Machine, table: Mutable, content: Mapping, key: Value, span: Span
) -> Mapping:
    """Adds the default for `key` to a `defaultdict`, and returns the new content."""
    constant = entry_key(key)
    if constant in content.entries and constant not in content.optional:
        return content
    default = machine.invoke(table.slots[FACTORY], span)
    if constant is NO_KEY and type(default) is Mutable:
        default.slots[MANY] = TRUE
    builder = collections.MappingBuilder(content)
    builder.set(key, collections.look_up(content, key, default))
    set_content(machine, table, builder.mapping)
    return builder.mapping


def _is_generic(value: Value) -> bool:
    return type(value) is Library and value.name.startswith(_GENERIC)


def _from_sequence(
    machine: Machine, container: Operand, index: Operand, sequence: Sequence, span: Span
) -> Value:
    key, sequence = unwrapped(index.value) or index.value, collections.spelled_out(sequence)
    if type(key) is Slice:
        part = collections.sliced(sequence, key)
        return machine.allocate(part) if sequence.kind == "list" else part
    element = collections.element_at(sequence, key)
    position = key.integer if type(key) is Number else None
    count = len(sequence.items)
    if position is not None and sequence.complete and not -count <= position < count:
        failures.throw(machine, "IndexError")
        operation = machine.record("python.index", span, {"input": container, "index": index})
        message = f"there is no item {position} among {count}"
        failures.report(machine, failures.INDEXING, operation, message, (key, sequence.length))
    exact = position is not None and (sequence.complete or 0 <= position < len(sequence.items))
    return element if exact else forgetting.one_of(element)


def _from_text(text: Text, key: Value) -> Text:
    parts = (key.start, key.stop, key.step) if type(key) is Slice else (key,)
    bounds: list[Any] = [key_of(part) for part in parts]
    if text.value is None or not all(bound is None or type(bound) is int for bound in bounds):
        return Text()
    try:
        return Text(text.value[slice(*bounds) if len(bounds) == 3 else bounds[0]])
    except (IndexError, TypeError, ValueError):
        return Text()


def write_item(
    machine: Machine, container: Operand, index: Operand, operand: Operand, span: Span
) -> None:
    value, key = container.value, index.value
    if type(value) is Mutable:
        set_content(machine, value, with_item(value.content, key, operand.value))
    elif tensor_behind(value) and type(key) is not Text:
        arguments = Arguments(span, [container, index, operand])
        if call_model(machine, "operator.setitem", arguments) is None:
            forgetting.forget(machine, value)
    elif type(value) is Unknown and key_of(key) is not NO_KEY:
        read_item(machine, container, index, span)
        machine.store(value.views, (key_of(key),), operand.value)
    elif type(value) is Union:

        def write(option: Value) -> Value:
            write_item(machine, Operand(option, container.span), index, operand, span)
            return NONE

        try_each(machine, value.options, span, write)
    elif type(value) is Instance and has_method(value, "__setitem__"):
        machine.call_method(container, "__setitem__", Arguments(span, [index, operand]))
    elif type(value) is Instance and ITEMS in value.attributes:
        items = with_item(value.attributes[ITEMS], key, operand.value)
        machine.store(value.attributes, ITEMS, items)


def with_item(content: Value, key: Value, item: Value) -> Value:
    if type(content) is Mapping:
        builder = collections.MappingBuilder(content)
        builder.set(key, item)
        return builder.mapping
    if type(content) is not Sequence:
        return content
    if type(key) is Slice:
        new = collections.content_of(item)
        if type(new) is not Sequence:
            return collections.unknown_sequence(content.kind)
        return collections.with_slice(content, key, new)
    position, items = key.integer if type(key) is Number else None, list(content.items)
    if position is not None and -len(items) * content.complete <= position < len(items):
        items[position] = item
        return replace(content, items=tuple(items))
    if not content.elements:
        return content
    element = join(collections.any_element(content), item)
    return Sequence.repeating(element, content.length, content.kind, content.origins)


def with_named_item(items: Sequence, name: str | None, value: Value) -> Sequence:
    """The content of a `Sequential` once a module is registered under `name`."""
    names = item_names(items)[: len(items.items)]
    if name in names:
        index = names.index(name)
        return replace(items, items=(*items.items[:index], value, *items.items[index + 1 :]))
    longer = collections.concatenate(items, Sequence.of([value]))
    return replace(longer, fields=(*names, name or f"?{len(names)}")) if longer.complete else longer
