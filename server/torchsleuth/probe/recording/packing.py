"""Pickles values without asking them how: no `__reduce__` or `__getstate__` of the program's runs.

`unpacking` reads the result. Tensors and arrays go to the snapshot's `Contents`.
"""

from __future__ import annotations

import contextlib
import pickle
from collections import defaultdict
from typing import Any, Callable

from .. import devices
from . import peeking, unpacking
from .contents import PROTOCOL, Contents, Stored
from .state import category, is_foreign

# What these libraries' own classes do when they are pickled is known, and harmless.
_PICKLE_THEMSELVES = {
    "argparse", "array", "datetime", "decimal", "fractions", "numpy", "pathlib", "random", "uuid",
}  # fmt: skip
_FACTORIES = (dict, float, int, list, set)
# The pickler remembers every object that it has seen, in more bytes than it writes for it.
_WORKSPACE_PER_BYTE = 8
_WORKSPACE_PER_OBJECT = 400


class Packer:
    """The pickler's file and its table of reducers in one.

    The pickler does built-in types itself, and at speed. Bytes that are `refused` end the attempt.
    """

    def __init__(self, contents: Contents, refused: Callable[[bytes], bool]) -> None:
        self._contents, self._refused = contents, refused
        self._chunks: list[Stored] = []
        self._reduced: set[int] = set()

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

    def __getitem__(self, kind: type) -> Callable[[Any], Any]:
        return self._reduce

    def _reduce(self, value: Any) -> Any:
        kind = type(value)
        if kind is Stored:
            return unpacking.stored, (value.index,)
        if issubclass(kind, type):
            return unpacking.named_class, (peeking.class_name(value),)
        if id(value) in self._reduced:
            # The pickler asks only once for an object that it has finished.
            raise ValueError("it contains itself")
        self._reduced.add(id(value))
        self._contents.use_workspace(_WORKSPACE_PER_OBJECT)
        return self._reduction(value, category(kind), peeking.class_name(kind))

    def _reduction(self, value: Any, group: str, name: tuple[str, str]) -> Any:
        kind, library = type(value), name[0].partition(".")[0]
        if group == "tensor":
            learns = value.requires_grad and value.is_leaf
            node = {"type": name, "device": devices.device_of(value), "learns": learns}
            return unpacking.tensor, ({**node, "data": self._contents.add_tensor(value)},)
        if group == "array" and holds_objects(value):
            return unpacking.array, (value.dtype, value.shape, list(value.flat))
        if group == "array":
            return unpacking.stored, (self._contents.add_array(value).index,)
        if group == "enum":
            return unpacking.member, (name, peeking.instance_dict(value).get("_name_"))
        is_native = library in ("builtins", "torch") and peeking.is_built_in(kind)
        is_array = any(peeking.class_name(b)[1] == "ndarray" for b in peeking.ancestors(kind))
        if is_native or (library in _PICKLE_THEMSELVES and not is_array):
            return value.__reduce_ex__(PROTOCOL)
        if peeking.container_base(kind) or _is_only_attributes(kind):
            return unpacking.instance, (name, _attributes(value), *entries(value))
        raise TypeError("its state is out of reach")


def holds_objects(array: Any) -> bool:
    """Text counts, as it must be searched for secrets."""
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


def _attributes(value: Any) -> dict[str, Any]:
    own = peeking.instance_dict(value)
    found = {} if own is value else peeking.named(own)
    for name, slot in peeking.slots(type(value)).items():
        with contextlib.suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found
