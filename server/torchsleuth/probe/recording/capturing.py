"""Describes a program's state as a graph of plain dicts that mirrors its objects.

A node's `kind` is its category, or `bulk` for a long container. None stands for a value that is
left out. The program's variables lead to data sets and passwords as well as to weights. So large
values and all text are copied only if they have changed since the `baseline`, which is taken after
the first step.

None of the program's code may run in here: objects are read through `peeking`.
"""

from __future__ import annotations

import itertools
import pickle
import sys
import time
from typing import Any

from .. import devices, peeking
from ..secrecy.known import KNOWN, is_secret_value
from ..tracking import randomness
from ..tracking.feeds import ORIGIN, Feeds
from .baseline import Baseline
from .contents import Contents, Stored, check_readable, tensor_chunks
from .health import local_part, sharding_of
from .packing import Packer, entries, holds_objects
from .spool import TooLargeError
from .state import attributes, category

__all__ = ["Node", "PostponedError", "StateCapture", "TooLargeError"]

Node = Any

# Marks a text that is left out because the replay's own set-up will create it again.
_LEFT_OUT = {"kind": "opaque", "is_text": True}

_LARGE_BYTES = 256 * 2**10
_LONG_SEQUENCE = 64
_LONG_MAPPING = 512
_MOST_LAYERS = 4096
_MOST_NODES = 500_000
_NODE_BYTES = 600
_DEEPEST = 80
_SAMPLE = 4096
# Raised by lazy and freed tensors, and by objects that cannot be rebuilt.
_OUT_OF_REACH = (RuntimeError, TypeError, ValueError, AttributeError, pickle.PicklingError)


class PostponedError(Exception):
    """Long containers have begun to change, and copying them exceeds the time allowed."""


class StateCapture:
    """With `measuring`, nothing is copied: the baseline is filled in and the size estimated.

    `patience` is the seconds that long containers may take.
    """

    def __init__(
        self, baseline: Baseline, feeds: Feeds, contents: Contents, measuring: bool, patience: float
    ) -> None:
        self._baseline, self._feeds, self._contents = baseline, feeds, contents
        self._measuring, self._patience = measuring, patience
        self._torch: Any = sys.modules["torch"]
        self._nodes: dict[int, tuple[Any, Node]] = {}
        self._times = [(start - 3600, clock()) for clock, start in baseline.clocks]
        self._depth = 0
        self._is_in_grown = False
        self.generators: dict[int, Any] = {}

    def variables(self, values: dict[str, Any], owner: int | str) -> dict[str, Node]:
        """`owner` uniquely identifies the scope or object that holds the `values`."""
        nodes = ((n, self._node(v, owner, n)) for n, v in values.items() if n[:2] != "__")
        return {name: node for name, node in nodes if node is not None}

    def _node(self, value: Any, owner: int | str, name: Any) -> Node:
        if type(value) is str or type(value) is bytes:
            return self._text(value, owner, name)
        kind = category(type(value))
        if kind == "atom":
            return self._atom(value, owner, name)
        if kind == "opaque" or self._depth > _DEEPEST:
            return None
        if id(value) in self._nodes:
            return self._nodes[id(value)][1]
        if len(self._nodes) > _MOST_NODES:
            raise TooLargeError(f"it has more than {_MOST_NODES:,} objects")
        self._contents.use_workspace(_NODE_BYTES)
        node: Node = {"kind": kind, "type": peeking.class_name(type(value))}
        self._nodes[id(value)] = (value, node)
        self._depth += 1
        was_in_grown = self._is_in_grown
        try:
            fields = getattr(self, f"_{kind}")(value)
        except _OUT_OF_REACH:
            fields = None
        self._depth -= 1
        self._is_in_grown = was_in_grown
        node.update({"kind": "opaque"} if fields is None else fields)
        return node

    def _atom(self, value: Any, owner: int | str, name: Any) -> Node:
        if type(value) is float:
            is_clock_reading = value > 1e4 and any(a <= value <= b for a, b in self._times)
            return None if is_clock_reading else {"kind": "atom", "value": value}
        if type(value) is slice:
            bounds = (value.start, value.stop, value.step)
            if not all(bound is None or type(bound) is int for bound in bounds):
                return None
        elif issubclass(type(value), (str, bytes)):
            # NumPy's string scalars.
            node = self._text(value.item(), owner, name)
            if node is None or node is _LEFT_OUT:
                return node
        return {"kind": "atom", "value": value}

    def _text(self, value: Any, owner: int | str | None, name: Any) -> Node:
        """`owner` is None for a mapping's key. It is kept even if unchanged, to find the value."""
        baseline = self._baseline
        if len(value) > _LARGE_BYTES and self._is_unchanged(value, len(value)):
            # A large unchanged text, such as a whole corpus.
            return None
        place, is_str = hash((owner, name, value)), type(value) is str
        if type(name) is str and is_secret_value(name, value):
            KNOWN.learn([value] if self._measuring and is_str else (), is_urgent=False)
            return None
        if self._measuring:
            baseline.placed.add(place)
            baseline.texts.update([value] if is_str else ())
            return None
        is_as_it_was = owner is not None and place in baseline.placed and not self._is_in_grown
        if is_as_it_was and not (is_str and baseline.is_from_code(value)):
            return _LEFT_OUT
        if KNOWN.occur_in(value):
            return None
        if is_str and value in baseline.texts:
            # It existed before training, like a temporary folder's name, so the replay keeps its
            # own.
            return {"kind": "atom", "value": value, "constant": True}
        return {"kind": "atom", "value": value}

    def _enum(self, value: Any) -> Node:
        name = peeking.instance_dict(value).get("_name_")
        return {"name": name} if type(name) is str else None

    def _generator(self, value: Any) -> Node:
        self.generators[id(value)] = value
        # A subclass may keep more state in its own attributes.
        return {"id": id(value), "state": randomness.state_of(value), **self._object(value)}

    def _iterator(self, value: Any) -> Node:
        is_hashed_by_code = callable(peeking.inherited(type(value), "__hash__")) and (
            peeking.inherited(type(value), "__hash__") is not vars(object)["__hash__"]
        )
        feed = None if is_hashed_by_code else self._feeds.find(value)
        return feed and {"draws": feed.draws, "marks": dict(feed.marks)}

    def _loader(self, value: Any) -> Node:
        own = peeking.instance_dict(value)
        loader, passes, state = own.get(ORIGIN) or (lambda: None, 0, None)
        history = self._iterator(value) or {"marks": {}}
        fields = {"loader": self._node(loader(), 0, None), "passes": passes, "state": state}
        return {**history, **fields, "draws": own.get("_num_yielded", 0)}

    def _tensor(self, value: Any) -> Node:
        learns = value.requires_grad and value.is_leaf
        is_large = value.numel() * value.element_size() > _LARGE_BYTES and not value.is_sparse
        if is_large and not learns and self._is_unchanged(value, _signature(value.detach())):
            return {"kind": "constant"}
        gradient = value.grad if learns else None
        has_gradient = category(type(gradient)) == "tensor"
        return {
            "data": self._contents.add_tensor(value),
            "gradient": self._contents.add_tensor(gradient) if has_gradient else None,
            "device": devices.device_of(value),
            "learns": learns,
        }

    def _shard(self, value: Any) -> Node:
        """This rank's part of a `DTensor`, which is read without asking the other ranks."""
        learns = value.requires_grad and value.is_leaf
        own, gradient = local_part(value).detach(), value.grad if learns else None
        is_large = own.numel() * own.element_size() > _LARGE_BYTES
        if is_large and not learns and self._is_unchanged(value, _signature(own)):
            return {"kind": "constant"}
        return {
            "data": self._contents.add_tensor(own),
            "gradient": None
            if gradient is None
            else self._contents.add_tensor(local_part(gradient)),
            "sharding": sharding_of(value),
            "learns": learns,
        }

    def _array(self, value: Any) -> Node:
        if value.nbytes > _LARGE_BYTES or holds_objects(value):
            # A replay buffer changes a row at a time, which only a dense sample shows.
            most = min(64 * _SAMPLE, 2**20 // max(1, value.itemsize)) or 1
            sample = value.flat[:: -(-value.size // most) | 1]
            if self._is_unchanged(value, hash(sample.tobytes())):
                return None
        if holds_objects(value):
            return self._packed(value)
        return {"data": self._contents.add_array(value)}

    def _sequence(self, value: Any) -> Node:
        base = peeking.container_base(type(value))
        length = base.__len__(value)
        if length > _LONG_SEQUENCE and not self._holds_layers(length, base.__iter__(value)):
            return self._bulk(value, length, base.__iter__(value))
        if self._measuring:
            self._baseline.lengths[id(value)] = length
        # If the loop appends to this sequence, its baseline items may be from the first step.
        self._is_in_grown |= self._baseline.lengths.get(id(value), length) != length
        items = enumerate(peeking.items(value))
        return {
            "items": [self._node(item, id(value), index) for index, item in items],
            "limit": peeking.length_limit(value),
        }

    def _mapping(self, value: Any) -> Node:
        length, views = dict.__len__(value), (dict.keys(value), dict.values(value))
        if length > _LONG_MAPPING and not any(self._holds_layers(length, v) for v in views):
            return self._bulk(value, length, dict.values(value))
        items = []
        for key, item in list(dict.items(value)):
            is_text = type(key) is str or type(key) is bytes
            key_node = self._text(key, None, None) if is_text else self._node(key, 0, None)
            name = key if is_text or type(key) is int else None
            items.append((key_node, self._node(item, id(value), name)))
        return {"items": items}

    def _set(self, value: Any) -> Node:
        length = set.__len__(value)
        return self._bulk(value, length, set.__iter__(value)) if length else None

    def _object(self, value: Any) -> Node:
        return {"attributes": self.variables(attributes(value), id(value))}

    def _holds_layers(self, length: int, items: Any) -> bool:
        layers = (self._torch.Tensor, self._torch.nn.Module)
        return length <= _MOST_LAYERS and issubclass(type(next(iter(items), None)), layers)

    def _bulk(self, value: Any, length: int, items: Any) -> Node:
        sample: Any = itertools.islice(items, _SAMPLE)
        if issubclass(type(value), list):
            sample = list.__getitem__(value, slice(None, None, length // _SAMPLE + 1))
        if self._is_unchanged(value, (length, hash(tuple(map(id, sample))))):
            return None
        self._contents.use_workspace(16 * length)
        return {"kind": "bulk", **self._packed(entries(value))}

    def _packed(self, value: Any) -> Node:
        deadline = time.process_time() + self._patience

        def is_refused(chunk: bytes) -> bool:
            if time.process_time() > deadline:
                raise PostponedError
            return KNOWN.occur_in(chunk)

        try:
            chunks = Packer(self._contents, is_refused).pack(value)
        finally:
            self._patience = deadline - time.process_time()
        return {"packed": chunks, "entries": Stored(None)}

    def _is_unchanged(self, value: Any, signature: object) -> bool:
        if self._measuring:
            self._baseline.signatures[id(value)] = signature
        return bool(self._baseline.signatures.get(id(value)) == signature)


def _signature(tensor: Any) -> tuple[int, int]:
    """Returns the version and a hash of a few thousand evenly spread elements, read on the CPU."""
    check_readable(tensor)
    per_side = max(2, int(_SAMPLE ** (1 / tensor.dim())))
    sizes = [min(side, per_side) for side in tensor.shape]
    strides = [step * (side // n) for side, n, step in zip(tensor.shape, sizes, tensor.stride())]
    return tensor._version, hash(tuple(tensor_chunks(tensor.as_strided(sizes, strides))))
