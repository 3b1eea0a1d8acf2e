"""Pickles values without running any `__reduce__` or `__getstate__` of the program's.

`unpacking` reads the result. Tensors and arrays go to the snapshot's `Contents`.
"""

from __future__ import annotations

import contextlib
import pickle
import sys
from collections import defaultdict
from typing import Any, Callable

from .. import devices, peeking
from . import unpacking
from .contents import PROTOCOL, Contents, Stored
from .state import category, is_foreign

Reducer = Callable[[Any], Any]

# The pickling code of these libraries' classes is known to be harmless, so it may run.
_PICKLE_THEMSELVES = {
    "argparse", "array", "datetime", "decimal", "fractions", "numpy", "pathlib", "random", "uuid",
}  # fmt: skip
_FACTORIES = (dict, float, int, list, set)
# The pickler's memo of seen objects takes more memory than the pickle itself.
_WORKSPACE_PER_BYTE = 8
_WORKSPACE_PER_OBJECT = 400


class Packer:
    """Serves as both the pickler's output file and its `dispatch_table`.

    Built-in types take the pickler's own fast path. A chunk that is `refused` aborts the pickling.
    """

    def __init__(self, contents: Contents, refused: Callable[[bytes], bool]) -> None:
        self._contents, self._refused = contents, refused
        self._chunks: list[Stored] = []
        self._reduced: set[int] = set()
        self._reducers: dict[int, Reducer] = {}

    def pack(self, value: Any) -> list[Stored]:
        pickler: Any = pickle.Pickler(self, PROTOCOL)
        pickler.dispatch_table = self
        pickler.dump(value)
        return self._chunks

    def write(self, data: Any) -> None:
        self._contents.use_workspace(len(data) * _WORKSPACE_PER_BYTE)
        chunk = bytes(data)
        if self._refused(chunk):
            raise ValueError("it holds a secret")
        self._chunks.append(self._contents.add_bytes(chunk))

    def __getitem__(self, kind: type) -> Reducer:
        if id(kind) not in self._reducers:
            self._reducers[id(kind)] = self._reducer(kind)
        return self._reducers[id(kind)]

    def _reducer(self, kind: type) -> Reducer:
        if kind is Stored:
            return lambda value: (unpacking.stored, (value.index,))
        if issubclass(kind, type):
            return lambda value: (unpacking.named_class, (peeking.class_name(value),))
        reduce = self._reduction(kind)

        def once(value: Any) -> Any:
            if id(value) in self._reduced:
                # A finished object is memoized, so a second request for it means a cycle.
                raise ValueError("it contains itself")
            self._reduced.add(id(value))
            self._contents.use_workspace(_WORKSPACE_PER_OBJECT)
            return reduce(value)

        return once

    def _reduction(self, kind: type) -> Reducer:
        group, name = category(kind), peeking.class_name(kind)
        if group == "tensor":
            return lambda value: self._tensor(value, name)
        if group == "array":
            return self._array
        if group == "enum":
            return lambda value: (unpacking.member, (name, peeking.instance_dict(value)["_name_"]))
        library = name[0].partition(".")[0]
        is_native = library in ("builtins", "torch") and peeking.is_built_in(kind)
        is_array = any(peeking.class_name(b)[1] == "ndarray" for b in peeking.ancestors(kind))
        if is_native or (library in _PICKLE_THEMSELVES and not is_array):
            return lambda value: value.__reduce_ex__(PROTOCOL)
        if peeking.container_base(kind) or _is_only_attributes(kind):
            attributes = _attribute_reader(kind)
            return lambda value: (unpacking.instance, (name, attributes(value), *entries(value)))
        raise TypeError("its state is out of reach")

    def _tensor(self, value: Any, name: tuple[str, str]) -> Any:
        learns = value.requires_grad and value.is_leaf
        node = {"type": name, "device": sys.intern(devices.device_of(value)), "learns": learns}
        return unpacking.tensor, ({**node, "data": self._contents.add_tensor(value)},)

    def _array(self, value: Any) -> Any:
        if holds_objects(value):
            return unpacking.array, (value.dtype, value.shape, list(value.flat))
        return unpacking.stored, (self._contents.add_array(value).index,)


def holds_objects(array: Any) -> bool:
    """String arrays count as holding objects, because they must be searched for secrets."""
    return bool(array.dtype.hasobject or array.dtype.kind in "SUT")


def entries(value: Any) -> tuple[list[Any], list[Any], Any]:
    """A container's items or keys, its values, and its `maxlen` or `default_factory`."""
    base = peeking.container_base(type(value))
    if base is not dict:
        return (peeking.items(value), [], peeking.length_limit(value)) if base else ([], [], None)
    factory = None
    if issubclass(type(value), defaultdict):
        factory = vars(defaultdict)["default_factory"].__get__(value)
    known = next((known for known in _FACTORIES if known is factory), None)
    keys, values = peeking.items(value), list(dict.values(value))
    if len(keys) != len(values):
        raise RuntimeError("another thread is changing it")
    return keys, values, known


def _is_only_attributes(kind: type) -> bool:
    name = peeking.class_name(kind)
    if name == ("types", "SimpleNamespace"):
        return True
    is_python = not any(map(peeking.is_built_in, peeking.ancestors(kind)[:-1]))
    has_own = bool(peeking.dict_reader(kind) or peeking.slots(kind))
    return is_python and has_own and not is_foreign(name[0])


def _attribute_reader(kind: type) -> Callable[[Any], dict[str, Any]]:
    read, slots = peeking.dict_reader(kind), peeking.slots(kind)

    def attributes(value: Any) -> dict[str, Any]:
        found = peeking.named(read(value)) if read and read(value) is not value else {}
        for name, slot in slots.items():
            with contextlib.suppress(AttributeError):
                found[name] = slot.__get__(value)
        return found

    return attributes
