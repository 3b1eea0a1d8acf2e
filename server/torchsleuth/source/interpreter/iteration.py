"""What iterating over a value gives, and how long it is."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchsleuth.source.interpreter import collections, enumerations, failures
from torchsleuth.source.interpreter.attribute_views import set_content
from torchsleuth.source.interpreter.branching import attempt
from torchsleuth.source.interpreter.classes import has_method
from torchsleuth.source.interpreter.heap import force, is_iterator
from torchsleuth.source.interpreter.modelled import tensor_behind
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    ONE,
    ZERO,
    Class,
    Deferred,
    Instance,
    Mapping,
    Mutable,
    Number,
    Origin,
    Sequence,
    Span,
    Tensor,
    Text,
    Union,
    Unknown,
    Value,
    as_number,
    is_none,
    join_all,
    unknown_size,
)
from torchsleuth.source.values.containers import MAX_ENTRIES
from torchsleuth.source.values.modules import ITEMS
from torchsleuth.source.values.record import replace

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

_MAX_ROWS = 4


def iterate(machine: Machine, operand: Operand, target: Span | None = None) -> Sequence:
    """The elements of a value. `target` is the tuple that it is unpacked into, if any."""
    value, span = collections.content_of(force(operand.value)), operand.span
    if type(value) is Sequence:
        return _read(machine, operand, value) if is_iterator(operand.value) else value
    if type(value) is Mapping:
        return collections.mapping_view(value, "keys")
    if type(value) is Union:
        usable = [option for option in value.options if not is_none(option)]
        if any(map(_is_model_output, usable)) and not all(map(_is_model_output, usable)):
            return collections.unknown_sequence()
        options = (Operand(option, span) for option in usable)
        with attempt(machine, len(usable) > 1):
            joined = join_all([iterate(machine, option, target) for option in options])
        return joined if type(joined) is Sequence else collections.unknown_sequence()
    if type(value) is Tensor and not (value.presumed and value.shape.open):
        return _rows(machine, Operand(value, span))
    if type(value) is Text:
        if value.value is not None and len(value.value) <= MAX_ENTRIES:
            return Sequence.of(map(Text, value.value), "list", value.origins)
        return Sequence.repeating(Text(), length(machine, Operand(value, span)), "list")
    if type(value) is Instance:
        return _iterate_instance(machine, value, span, target)
    if type(value) is Class and enumerations.is_enumeration(value):
        return enumerations.members(value)
    failures.misuse(machine, operand, target or span, "cannot be iterated over")
    return collections.elements_of(value)


def _read(machine: Machine, operand: Operand, content: Sequence) -> Sequence:
    """Reads an iterator. Its position is not tracked, so only the first read is exact."""
    iterator = operand.value
    if type(iterator) is Mutable:
        set_content(machine, iterator, collections.some_of(content))
        machine.start(iterator)
        return content
    if was_read(machine, iterator):
        return remainder(content)
    machine.store(machine.started, content, Unknown(origins=(Origin(operand.span),)))
    # A copy, so that it counts as unread when a wrapper such as `tqdm` passes it on.
    return replace(content)


def was_read(machine: Machine, iterator: Value) -> bool:
    output = iterator.result if type(iterator) is Deferred else None
    return iterator in machine.started or output in machine.started


def remainder(content: Sequence) -> Sequence:
    """What may be left of an iterator. For a loader, any batch stands for the next one."""
    if content.source is not None and not content.complete:
        return replace(content, length=Number.unknown(low=len(content.items)))
    return replace(collections.some_of(content), source=content.source)


def _is_model_output(value: Value) -> bool:
    return type(value) is Instance and value.kinds[:1] == ("transformers.ModelOutput",)


def _rows(machine: Machine, tensor: Operand) -> Sequence:
    count = length(machine, tensor)

    is_listed = type(tensor.value) is Tensor and tensor.value.rank == 1 and tensor.value.listing

    def row(index: Number) -> Value:
        return machine.item(tensor, Operand(index, tensor.span), tensor.span)

    if count.integer is not None and (count.integer <= _MAX_ROWS or is_listed):
        return Sequence.of(row(Number(index)) for index in range(count.integer))
    return Sequence.repeating(row(Number.unknown(low=0, high=count.high - 1)), count)


def _iterate_instance(
    machine: Machine, instance: Instance, span: Span, target: Span | None
) -> Sequence:
    if _is_model_output(instance):
        machine.record("python.unpack", target or span, {"value": Operand(instance, span)})
        return collections.unknown_sequence()
    if has_method(instance, "__iter__"):
        iterator = machine.invoke_method(instance, "__iter__", span)
        if type(iterator) is not Instance:
            return iterate(machine, Operand(iterator, span))
        instance = iterator
    if has_method(instance, "__next__"):
        return Sequence.repeating(machine.invoke_method(instance, "__next__", span))
    if ITEMS in instance.attributes:
        return iterate(machine, Operand(instance.attributes[ITEMS], span))
    if has_method(instance, "__getitem__"):
        count = length(machine, Operand(instance, span))
        item = machine.invoke_method(instance, "__getitem__", span, any_index(count))
        return Sequence.repeating(item, count)
    return collections.unknown_sequence()


def any_index(count: Number) -> Number:
    if count.integer is not None and count.integer > 0:
        return Number.varying(ZERO, count - ONE)
    return Number.unknown(low=0)


def length(machine: Machine, operand: Operand) -> Number:
    value = machine.current(tensor_behind(operand.value) or ONE)
    if type(value) is Tensor:
        if value.rank == 0 and value.library == "torch" and not value.presumed:
            message = "a tensor without dimensions has no length"
            failures.fail(machine, "TypeError", failures.WRONG_SORT, operand.span, message)
        return value.size(0)
    failures.misuse(machine, operand, operand.span, "has no length")
    value = collections.content_of(force(operand.value))
    found: Value | None = None
    if type(value) is Sequence:
        found = machine.current(value.length)
    elif type(value) is Mapping:
        found = collections.mapping_length(value)
    elif type(value) is Text and value.value is not None:
        found = Number(len(value.value), value.origins)
    elif type(value) is Class and enumerations.is_enumeration(value):
        found = enumerations.members(value).length
    elif type(value) is Unknown:
        found = machine.current(collections.elements_of(value).length)
    elif type(value) is Instance and has_method(value, "__len__"):
        found = machine.invoke_method(value, "__len__", operand.span)
    elif type(value) is Instance and ITEMS in value.attributes:
        found = length(machine, Operand(value.attributes[ITEMS], operand.span))
    number = as_number(found) or unknown_size()
    return number if number.kind == "int" else number.restated("int", number.origins)
