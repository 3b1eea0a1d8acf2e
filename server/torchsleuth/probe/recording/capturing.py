"""Copies a program's state to host memory, as a graph of plain dicts that mirrors its objects.

A node's `kind` is its category, or `bulk` for a long container; None stands for a value that is
left out. Data sets are as reachable as weights, so whatever is large is copied only if it has
changed since the `baseline`, which is taken after the first step.
"""

from __future__ import annotations

import copy
import itertools
import sys
import time
from collections.abc import Iterable, Mapping
from typing import Any

from ..tracking import randomness
from ..tracking.feeds import ORIGIN, Feeds
from .inputs import secrets
from .state import attributes, category

Node = Any

_LARGE_BYTES = 256 * 2**10
_LONG_SEQUENCE = 64
_LONG_MAPPING = 512
_MOST_LAYERS = 4096
_MOST_NODES = 500_000
_DEEPEST = 80
_SAMPLE = 4096


class TooLargeError(Exception):
    pass


class Baseline:
    def __init__(self) -> None:
        self.signatures: dict[int, Any] = {}
        self.texts: set[str] = set()
        self.secrets = secrets()
        self.clocks = [(clock, clock()) for clock in (time.time, time.monotonic, time.perf_counter)]


class Capture:
    """With `measuring`, nothing is copied: the baseline is filled in and `size` estimated."""

    def __init__(self, baseline: Baseline, feeds: Feeds, budget: int, measuring: bool) -> None:
        self._baseline, self._feeds, self._budget = baseline, feeds, budget
        self._measuring = measuring
        self._torch: Any = sys.modules["torch"]
        self._nodes: dict[int, tuple[Any, Node]] = {}
        self._times = [(start - 3600, clock()) for clock, start in baseline.clocks]
        self._depth = 0
        self.size = 0
        self.generators: dict[int, Any] = {}

    def variables(self, values: Mapping[str, Any]) -> dict[str, Node]:
        nodes = ((name, self.node(v)) for name, v in list(values.items()) if name[:2] != "__")
        return {name: node for name, node in nodes if node is not None}

    def node(self, value: Any) -> Node:
        kind = category(type(value))
        if kind == "atom":
            return self._atom(value)
        if kind == "opaque" or self._depth > _DEEPEST:
            return None
        if id(value) in self._nodes:
            return self._nodes[id(value)][1]
        if len(self._nodes) > _MOST_NODES:
            raise TooLargeError(f"it has more than {_MOST_NODES:,} objects")
        node: Node = {"kind": kind, "type": (type(value).__module__, type(value).__qualname__)}
        self._nodes[id(value)] = (value, node)
        self._depth += 1
        try:
            fields = getattr(self, f"_{kind}")(value)
        except (RuntimeError, TypeError, ValueError, AttributeError, NotImplementedError):
            # Sparse, lazy and freed tensors, and objects that only pose as what they extend.
            fields = None
        self._depth -= 1
        node.update({"kind": "opaque"} if fields is None else fields)
        return node

    def _atom(self, value: Any) -> Node:
        if type(value) in (str, bytes) and len(value) > _LARGE_BYTES:
            # Such as a whole corpus.
            if self._is_unchanged(value, len(value)):
                return None
            self._reserve(len(value))
        if type(value) is str:
            if any(secret in value for secret in self._baseline.secrets):
                return None
            if self._measuring:
                self._baseline.texts.add(value)
            elif value in self._baseline.texts:
                # Such as a temporary folder's name, of which the replay has its own.
                return {"kind": "atom", "value": value, "constant": True}
        elif type(value) is float and value > 1e4 and any(a <= value <= b for a, b in self._times):
            # A reading of a clock.
            return None
        return {"kind": "atom", "value": value}

    def _enum(self, value: Any) -> Node:
        return {"name": value.name}

    def _generator(self, value: Any) -> Node:
        self.generators[id(value)] = value
        return {"id": id(value), "state": randomness.state_of(value)}

    def _iterator(self, value: Any) -> Node:
        feed = self._feeds.find(value)
        return feed and {"draws": feed.draws, "marks": dict(feed.marks)}

    def _loader(self, value: Any) -> Node:
        loader, passes, state = vars(value).get(ORIGIN) or (lambda: None, 0, None)
        history = self._iterator(value) or {"marks": {}}
        fields = {"loader": self.node(loader()), "passes": passes, "state": state}
        return {**history, **fields, "draws": value._num_yielded}

    def _tensor(self, value: Any) -> Node:
        size = value.numel() * value.element_size()
        learns = value.requires_grad and value.is_leaf
        if size > _LARGE_BYTES and not learns:
            sample = self._torch.as_strided(value, *_sampling(value.shape, value.stride()))
            if self._is_unchanged(value, (value._version, sample.double().sum().item())):
                return {"kind": "constant"}
        gradient = value.grad if learns else None
        self._reserve(size if gradient is None else 2 * size)
        return {
            "data": self._to_host(value),
            "gradient": None if gradient is None else self._to_host(gradient),
            "device": str(value.device),
            "learns": learns,
        }

    def _to_host(self, tensor: Any) -> Any:
        return None if self._measuring else tensor.detach().to("cpu", copy=True)

    def _array(self, value: Any) -> Node:
        if value.nbytes > _LARGE_BYTES:
            # A replay buffer changes a row at a time, which only a dense sample shows.
            sample = value.flat[:: max(1, value.size // (64 * _SAMPLE)) | 1]
            if self._is_unchanged(value, hash(sample.tobytes())):
                return None
        self._reserve(value.nbytes)
        return {"data": None if self._measuring else value.copy()}

    def _sequence(self, value: Any) -> Node:
        if len(value) > _LONG_SEQUENCE and not self._holds_layers(value):
            return self._bulk(value, value)
        return {
            "items": [self.node(item) for item in value],
            "limit": getattr(value, "maxlen", None),
        }

    def _mapping(self, value: Any) -> Node:
        if len(value) > _LONG_MAPPING and not self._holds_layers(value, dict.values(value)):
            return self._bulk(value, dict.values(value))
        return {"items": [(self.node(k), self.node(v)) for k, v in list(dict.items(value))]}

    def _set(self, value: Any) -> Node:
        return self._bulk(value, value) if value else None

    def _object(self, value: Any) -> Node:
        return {"attributes": self.variables(attributes(value))}

    def _holds_layers(self, *views: Any) -> bool:
        layers = (self._torch.Tensor, self._torch.nn.Module)
        return any(len(v) <= _MOST_LAYERS and isinstance(next(iter(v)), layers) for v in views)

    def _bulk(self, value: Any, items: Iterable[Any]) -> Node:
        stride = len(value) // _SAMPLE + 1
        sample = value[::stride] if type(value) is list else itertools.islice(items, _SAMPLE)
        if self._is_unchanged(value, (len(value), hash(tuple(map(id, sample))))):
            return None
        self._reserve(len(value) * _rough_size(next(iter(items))))
        return {"kind": "bulk", "value": copy.copy(value)}

    def _is_unchanged(self, value: Any, signature: object) -> bool:
        if self._measuring:
            self._baseline.signatures[id(value)] = signature
        return bool(self._baseline.signatures.get(id(value)) == signature)

    def _reserve(self, size: int) -> None:
        self.size += size
        if self.size > self._budget:
            raise TooLargeError(f"it takes more than the budget of {self._budget // 2**20} MB")


def _sampling(shape: Any, strides: Any) -> tuple[list[int], list[int]]:
    """The sizes and strides of a view that holds a few thousand elements from all over."""
    per_side = max(2, int(_SAMPLE ** (1 / len(shape))))
    sizes = [min(side, per_side) for side in shape]
    return sizes, [stride * (side // size) for side, size, stride in zip(shape, sizes, strides)]


def _rough_size(item: Any) -> int:
    if isinstance(item, (list, tuple)):
        return 64 + sum(int(getattr(part, "nbytes", 32)) for part in item[:_LONG_SEQUENCE])
    return (
        int(item.nbytes)
        if category(type(item)) in ("tensor", "array") and hasattr(item, "nbytes")
        else 32
    )
