"""`vars(x)` and `x.__dict__`: a dictionary that is the object's attributes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    TRUE,
    Instance,
    Mapping,
    Mutable,
    Sequence,
    Span,
    Text,
    Unknown,
    Value,
    join_all,
)
from torchsleuth.source.values.modules import OPAQUE

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

OWNER = "<owner>"
# Marks a container, or with its name an attribute, that unknown code may change at any time.
SHARED = "<shared>"
# Marks a list that stands for many lists. A change to it affects only one of them.
MANY = "<many>"


def attributes_of(instance: Instance) -> Mapping:
    entries: dict[object, Value] = {k: v for k, v in instance.attributes.items() if k[0] != "<"}
    more = Unknown() if OPAQUE in instance.attributes else None
    return Mapping(entries, more, more and Text(), origins=instance.origins)


def namespace_of(module: Value, span: Span) -> Instance:
    """Returns a module's `__dict__`. It is not a Mapping, as its names are bound lazily."""
    return Instance(None, ("Globals",), span, {OWNER: module, OPAQUE: TRUE})


def attribute_view(machine: Machine, instance: Instance, content: Mapping | None = None) -> Mutable:
    view = machine.allocate(content or attributes_of(instance))
    view.slots[OWNER] = instance
    return view


def set_content(machine: Machine, container: Mutable, content: Value) -> None:
    """Changes a container. If it is `vars(x)`, the attributes of `x` change too."""
    if SHARED in container.slots:
        return
    before, owner = container.content, container.slots.get(OWNER)
    if MANY in container.slots and type(content) is Sequence and type(before) is Sequence:
        is_same_length = content.length.same(before.length)
        element = join_all((*before.elements, *content.elements))
        content = Sequence.repeating(
            element, before.length if is_same_length else None, before.kind
        )
    machine.store(container.slots, None, content)
    if type(owner) is not Instance or type(content) is not Mapping or type(before) is not Mapping:
        return
    for name in before.entries | content.entries:
        value = content.entries.get(name) or Unknown()
        if isinstance(name, str) and name and value is not before.entries.get(name):
            machine.set_attribute(owner, name, Operand(value, owner.span), owner.span)
    if content.rest is not None:
        machine.store(owner.attributes, OPAQUE, TRUE)
