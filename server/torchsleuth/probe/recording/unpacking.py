"""Reads what `packing` wrote. Saved snapshots call these functions by name: never rename them."""

from __future__ import annotations

import functools
import io
import pickle
import sys
from collections import OrderedDict, defaultdict, deque
from typing import Any, Callable

from .. import peeking


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, functions: dict[str, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._functions = functions

    def find_class(self, module: str, name: str) -> Any:
        if module.endswith("probe.recording.unpacking"):
            return self._functions[name]
        return super().find_class(module, name)


def unpack(chunks: list[bytes], entries: list[Any], place: Callable[[Any], Any]) -> Any:
    """`entries` are the snapshot's contents, and `place` makes a tensor from its node."""
    functions = {
        "stored": functools.partial(stored, entries=entries),
        "tensor": functools.partial(tensor, place=place),
        **{function.__name__: function for function in (array, instance, member, named_class)},
    }
    return _Unpickler(b"".join(chunks), functions).load()


def stored(index: int | None, entries: list[Any]) -> Any:
    return entries if index is None else entries[index]


def tensor(node: dict[str, Any], place: Callable[[Any], Any]) -> Any:
    return place(node)


def array(dtype: Any, shape: Any, elements: list[Any]) -> Any:
    made = sys.modules["numpy"].empty(len(elements), dtype)
    for index, element in enumerate(elements):
        made[index] = element
    return made.reshape(shape)


def named_class(name: tuple[str, str]) -> Any:
    """None if this program has no such class."""
    module, path = sys.modules.get(name[0]), name[1].split(".")
    return functools.reduce(lambda owner, part: getattr(owner, part, None), path, module)


def member(name: tuple[str, str], member_name: str) -> Any:
    return named_class(name).__members__[member_name]


def instance(name: tuple[str, str], attributes: dict[str, Any], *entries: Any) -> Any:
    made = build(named_class(name), *entries)
    slots = peeking.slots(type(made))
    for attribute, value in attributes.items():
        if attribute in slots:
            slots[attribute].__set__(made, value)
        else:
            dict.__setitem__(peeking.instance_dict(made), attribute, value)
    return made


def build(kind: Any, items: list[Any], values: list[Any], setting: Any) -> Any:
    """An object with these entries, made without running its class's code."""
    base = peeking.container_base(kind)
    if base in (tuple, frozenset):
        return base.__new__(kind, items)
    native: Any = next(filter(peeking.is_built_in, peeking.ancestors(kind)))
    made = (deque if base is deque else native).__new__(kind)
    if base is deque:
        deque.__init__(made, (), setting)
    if issubclass(kind, defaultdict):
        vars(defaultdict)["default_factory"].__set__(made, setting)
    if base:
        refill(made, items, values)
    return made


def refill(container: Any, items: list[Any], values: list[Any]) -> None:
    """Replaces the contents through the built-in type's methods, bypassing any overrides."""
    is_ordered = issubclass(type(container), OrderedDict)
    base: Any = OrderedDict if is_ordered else peeking.container_base(type(container))
    base.clear(container)
    if issubclass(base, dict):
        for key, value in zip(items, values):
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, items)
