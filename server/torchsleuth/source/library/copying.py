"""Copies of objects, and records: dataclasses and named tuples."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter.attribute_views import attributes_of
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.classes import find_member
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.interpreter.heap import map_elements
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    TRUE,
    Class,
    Instance,
    Mapping,
    Mutable,
    Sequence,
    Tensor,
    Text,
    Union,
    Unknown,
    Value,
)
from torchsleuth.source.values.modules import OPAQUE

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

_MAX_COPIED = 2000


@builtin("dataclasses.asdict", signature="value")
def _asdict(call: Invocation) -> Value:
    value = call.value("value")
    if type(value) is not Instance or "dict_factory" in call.arguments.keywords:
        return Unknown()
    return call.machine.allocate(attributes_of(value))


@builtin("dataclasses.fields", signature="value")
def _fields(call: Invocation) -> Value | None:
    value = call.value("value")
    cls = value.cls if type(value) is Instance else value
    if type(cls) is not Class or not cls.is_record or "ClassVar" in cls.span.text:
        return None
    fields = [call.new("dataclasses.Field") for _ in cls.fields]
    for field, name in zip(fields, cls.fields, strict=True):
        field.attributes.update({"name": Text(name), OPAQUE: TRUE})
    return Sequence.of(fields)


@builtin("dataclasses.field")
def _field(call: Invocation) -> Value:
    return call.new("dataclasses.Field")


@builtin("dataclasses.replace", signature="value")
def _replaced(call: Invocation) -> Value:
    copy = copied(call.machine, call.value("value"), {}, deep=False)
    if type(copy) is not Instance or call.arguments.open:
        return Unknown()
    for name, operand in call.arguments.keywords.items():
        call.machine.store(copy.attributes, name, operand.value)
    return copy


@builtin("collections.namedtuple", signature="name, fields")
def _namedtuple(call: Invocation) -> Value:
    spelled = call.text("fields")
    items = [] if spelled is not None else call.sequence("fields").elements
    names = (spelled or "").replace(",", " ").split() + [getattr(i, "value", None) for i in items]
    defaults = call.sequence("defaults") if call.given("defaults") else Sequence.of(())
    if not all(isinstance(name, str) for name in names) or not defaults.complete:
        return Unknown()
    cls = Class(call.text("name") or "tuple", call.span, {}, (), ("typing.NamedTuple",))
    cls.order, cls.fields, cls.is_record = (cls,), tuple(map(str, names)), True
    cls.attributes.update(zip(cls.fields[::-1], defaults.items[::-1], strict=False))
    return cls


def _fields_of(call: Invocation) -> dict[str, Value] | None:
    record = call.receiver
    if type(record) is not Instance or record.cls is None:
        return None
    return {name: record.attributes.get(name) or Unknown() for name in record.cls.fields}


@builtin("typing.NamedTuple._replace")
def _with_fields(call: Invocation) -> Value | None:
    fields = _fields_of(call)
    if fields is None or call.instance.cls is None or call.arguments.open:
        return None
    kept = {name: Operand(value, call.span) for name, value in fields.items()}
    return call.machine.call(
        call.instance.cls, Arguments(call.span, [], kept | call.arguments.keywords)
    )


@builtin("typing.NamedTuple._asdict")
def _fields_as_dictionary(call: Invocation) -> Value | None:
    fields = _fields_of(call)
    return None if fields is None else call.machine.allocate(Mapping(dict(fields.items())))


@builtin("typing.NamedTuple._fields", attribute=True)
def _field_names(call: Invocation) -> Value | None:
    fields = _fields_of(call)
    return None if fields is None else Sequence.of(map(Text, fields))


@builtin("typing.NamedTuple._make", signature="iterable")
def _from_items(call: Invocation) -> Value | None:
    found = call.sequence("iterable")
    is_known = found.complete and type(call.receiver) is Class
    return call.machine.invoke(call.receiver, call.span, *found.items) if is_known else None


@builtin("copy.copy", "copy.deepcopy", signature="value")
def _copy(call: Invocation) -> Value:
    seen: dict[Value, Value] = {}
    copy = copied(call.machine, call.value("value"), seen, deep=call.word == "deepcopy")
    if call.word == "deepcopy" and len(call.operands) == 1 and not any(map(_copies_itself, seen)):
        tensors = (one for one in seen.values() if type(one) is Tensor and one.grad.requires)
        if computed := next((one for one in tensors if one.grad.leaf is False), None):
            call.record(call.name, copy, computed=Operand(computed, call.span))
    return copy


def _copies_itself(value: Value) -> bool:
    if type(value) is not Instance or value.cls is None:
        return False
    hooks = ("__deepcopy__", "__getstate__", "__reduce__", "__reduce_ex__")
    return value.cls.opaque or any(find_member(value.cls, hook) for hook in hooks)


@builtin("json.dump", "json.dumps", signature="value")
def _dump(call: Invocation) -> None:
    if not call.arguments.open and call.operands.keys().isdisjoint(("default", "cls")):
        for tensor in islice(_tensors_within(call.machine.current(call.value("value"))), 1):
            operands = {"tensor": Operand(tensor, call.span)}
            call.machine.record("json.dumps", call.span, operands)


def _tensors_within(value: Value) -> Iterator[Tensor]:
    """Yields the tensors and arrays in a value, which JSON cannot serialise.

    0-d arrays are skipped: they may be NumPy scalars, some of which subclass Python's numbers.
    """
    if type(value) is Tensor and not value.presumed and (value.library == "torch" or value.rank):
        yield value
    elif isinstance(value, Sequence | Mapping):
        for part in value.items if isinstance(value, Sequence) else value.entries.values():
            yield from _tensors_within(part)


def copied(machine: Machine, value: Value, seen: dict[Value, Value], *, deep: bool) -> Value:
    def inner(part: Value) -> Value:
        return copied(machine, part, seen, deep=True) if deep else part

    if value in seen:
        return seen[value]
    if len(seen) > _MAX_COPIED:
        return Unknown()
    if type(value) is Tensor:
        seen[value] = machine.refreshed(value).derive(role=value.role)
        return seen[value]
    if type(value) is Instance:
        copy = seen[value] = replace(value, attributes={})
        for name, attribute in value.attributes.items():
            machine.store(copy.attributes, name, inner(attribute))
        return copy
    if type(value) is Mutable:
        seen[value] = Unknown()
        content = map_elements(value.content, inner)
        seen[value] = (
            machine.allocate(content) if isinstance(content, Sequence | Mapping) else content
        )
        return seen[value]
    if type(value) is Union:
        return Union(tuple(copied(machine, option, seen, deep=deep) for option in value.options))
    seen[value] = Unknown() if type(value) is Unknown else map_elements(value, inner)
    return seen[value]
