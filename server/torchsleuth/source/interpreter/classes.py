"""Finds what a class or an instance inherits."""

from __future__ import annotations

from torchsleuth.source.calls import MODELS
from torchsleuth.source.interpreter.builtin import BUILTINS
from torchsleuth.source.interpreter.heap import force
from torchsleuth.source.values import Class, Instance, Value

CONSTRUCTOR = "<constructor>"  # Stands for the `__new__` of a named tuple.


def find_member(cls: Class, name: str, after: Class | None = None) -> Value | None:
    """Searches the project's classes in method resolution order, starting after `after`."""
    order = cls.order
    if after is not None:
        order = order[order.index(after) + 1 :] if after in order else after.order[1:]
    for owner in order:
        member = owner.attributes.get(name)
        if member is not None:
            return force(member)
    return None


def library_method(kinds: tuple[str, ...], name: str) -> str | None:
    """The name of the model for this method of a library's class."""
    for kind in kinds:
        full = f"{kind}.{name}"
        if full in BUILTINS or full in MODELS:
            return full
    return None


def has_method(instance: Instance, name: str) -> bool:
    own = instance.cls is not None and find_member(instance.cls, name) is not None
    return own or library_method(instance.kinds, name) is not None


def linearize(bases: list[Class]) -> list[Class]:
    """Approximates Python's method resolution order: depth first, with shared bases last."""
    merged = [ancestor for base in bases for ancestor in base.order]
    return list(reversed(dict.fromkeys(reversed(merged))))
