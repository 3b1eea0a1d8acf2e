"""Looks into objects and classes without running any of their code, or their metaclass's.

`vars`, `isinstance`, `hasattr`, `len`, iteration, hashing and `==` can all be overridden.
"""

from __future__ import annotations

from collections import deque
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any, Callable

_OF_CLASS = vars(type)
_CONTAINERS = (list, tuple, deque, dict, set, frozenset)
_MADE_AT_RUN_TIME = 1 << 9

ancestors: Callable[[type], tuple[type, ...]] = _OF_CLASS["__mro__"].__get__
namespace: Callable[[type], Any] = _OF_CLASS["__dict__"].__get__


def class_name(kind: type) -> tuple[str, str]:
    """Returns the class's module and qualified name."""
    try:
        module = _OF_CLASS["__module__"].__get__(kind)
    except AttributeError:
        module = ""
    return module if type(module) is str else "", _OF_CLASS["__qualname__"].__get__(kind)


def is_built_in(kind: type) -> bool:
    return not _OF_CLASS["__flags__"].__get__(kind) & _MADE_AT_RUN_TIME


def inherited(kind: type, name: str) -> Any:
    """What the class has under that name, unbound, or None."""
    return next((namespace(b)[name] for b in ancestors(kind) if name in namespace(b)), None)


def dict_reader(kind: type) -> Callable[[Any], dict[Any, Any]] | None:
    """Returns CPython's own getter for an instance's `__dict__`, or None if there is none."""
    for base in ancestors(kind):
        found = namespace(base).get("__dict__")
        if type(found) is GetSetDescriptorType or type(found) is MemberDescriptorType:
            return found.__get__
    return None


def instance_dict(value: Any) -> dict[Any, Any]:
    """Returns the object's real `__dict__`. Read and write it only through `dict`'s methods."""
    read = dict_reader(type(value))
    return read(value) if read else {}


def named(values: dict[Any, Any]) -> dict[str, Any]:
    # Copied to a list in one call, as another thread may be changing the dict.
    return {name: value for name, value in list(dict.items(values)) if type(name) is str}


def slots(kind: type) -> dict[str, Any]:
    """The descriptors of what `__slots__` declared."""
    declaring = [namespace(base) for base in ancestors(kind) if "__slots__" in namespace(base)]
    entries = (entry for members in declaring for entry in members.items())
    return {name: slot for name, slot in entries if type(slot) is MemberDescriptorType}


def container_base(kind: type) -> Any:
    """The built-in container that the class extends, or None."""
    for base in _CONTAINERS:
        if issubclass(kind, base):
            return base
    return None


def items(container: Any) -> list[Any]:
    """Returns a container's items, or a mapping's keys, bypassing any overridden `__iter__`."""
    return list(container_base(type(container)).__iter__(container))


def length_limit(container: Any) -> int | None:
    is_deque = issubclass(type(container), deque)
    return vars(deque)["maxlen"].__get__(container) if is_deque else None
