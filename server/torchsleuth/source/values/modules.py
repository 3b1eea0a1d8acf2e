"""The tree of registered submodules, parameters and buffers under an `nn.Module`."""

from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.source.values.base import Union, Value, options_of
from torchsleuth.source.values.containers import Mapping, Sequence
from torchsleuth.source.values.objects import Instance

# Attribute keys that no program can name. `ITEMS` holds a container's content, and `OPAQUE` marks
# an object that may have unknown attributes.
ITEMS = "<items>"
OPAQUE = "<opaque>"


def members(module: Instance) -> Iterator[tuple[str, Value]]:
    """Its attributes, and its items under the names that they have in a state dictionary."""
    for name, value in module.attributes.items():
        if name != ITEMS:
            yield name, value
        elif type(value) is Sequence:
            yield from zip(item_names(value), value.elements, strict=False)
        elif type(value) is Mapping:
            yield from ((str(key), item) for key, item in value.entries.items())
            if value.rest is not None:
                yield "?", value.rest


def item_names(items: Sequence) -> tuple[str, ...]:
    return (*items.fields, *map(str, range(len(items.fields), len(items.elements))))


def children(module: Instance) -> Iterator[tuple[str, Instance]]:
    for name, value in members(module):
        for option in options_of(value) if type(value) in (Instance, Union) else ():
            if type(option) is Instance and option.is_module and not name.startswith("<"):
                yield name, option


def descendants(module: Instance) -> list[tuple[str, Instance]]:
    """The module and all below it, each once and in torch's order, with the prefix of its keys."""
    found: dict[Instance, str] = {}
    pending = [("", module)]
    while pending:
        prefix, parent = pending.pop()
        if parent not in found:
            found[parent] = prefix
            pending += reversed([(f"{prefix}{name}.", child) for name, child in children(parent)])
    return [(prefix, child) for child, prefix in found.items()]
