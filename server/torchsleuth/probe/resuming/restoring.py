"""Writes a snapshot's values into the live objects, in place where they may be shared.

On the recorded source, whatever differs from the snapshot was changed by the training loop, and
`Changes` notes those places. After an edit only those places are written, so the edit is not
undone.
"""

from __future__ import annotations

import io
import sys
from collections import deque
from typing import Any

from .. import peeking
from ..recording import snapshot_files, unpacking
from ..recording.capturing import Node
from ..recording.health import local_part, sharding_of
from ..recording.state import attributes, category
from . import shards
from .digests import digest
from .pairing import MISSING, Pair, Pairing


class ResumeError(Exception):
    """This process cannot be brought to the snapshot's step."""


class Changes:
    """Maps each place that the loop changed to a digest of its value before the change."""

    def __init__(self, known: dict[str, str] | None) -> None:
        self._is_learning = known is None
        self.places = known or {}

    def allow(self, path: str, before: Any) -> bool:
        """Whether `path` may be written. An empty path is inside a new object, and always may."""
        if not path:
            return True
        if self._is_learning:
            self.places.setdefault(path, digest(before))
            return True
        if path in self.places and self.places[path] != digest(before):
            name = ".".join(part for part in path.split("//")[-1].split("/") if part[:1] != "_")
            name = name.replace("'", "")
            raise ResumeError(f"the edit changes `{name}`, which the snapshot would overwrite")
        return path in self.places


class Restorer:
    def __init__(self, pairing: Pairing, changes: Changes) -> None:
        self._pairing, self._changes = pairing, changes
        self._torch: Any = sys.modules["torch"]
        self._values: dict[int, Any] = {}
        self._layouts: dict[str, Any] = {}
        weights = [pair for pair in pairing.of_kind("tensor") if pair.node["learns"]]
        self._devices = {pair.node["device"]: pair.live.device for pair in weights}

    def replace(self, node: Node, value: Any) -> None:
        self._values[id(node)] = value

    def value(self, node: Node, live: Any, path: str) -> Any:
        """Returns the value to put in the place that now holds `live`."""
        if node is None or node["kind"] == "opaque":
            return live
        if node["kind"] == "tensor" and category(type(live)) == "shard":
            # The snapshot caught it gathered. Its shard is restored through the optimizer.
            return live
        if node["kind"] == "atom":
            wanted = node["value"]
            is_same = type(wanted) is type(live) and wanted == live
            if is_same or (node.get("constant") and isinstance(live, str)):
                return live
        else:
            wanted = self._resolve(node)
        is_change = wanted is not live and wanted is not MISSING
        return wanted if is_change and self._changes.allow(path, live) else live

    def _resolve(self, node: Node) -> Any:
        if id(node) not in self._values:
            pair = self._pairing.pairs.get(id(node)) or Pair(node, _empty(node), "")
            self._values[id(node)] = pair.live
            fill = getattr(self, "_" + node["kind"], None)
            needs_object = node["kind"] in ("object", "mapping")
            if fill and not (needs_object and pair.live is MISSING):
                self._values[id(node)] = fill(*pair)
        return self._values[id(node)]

    def _children(self, node: Node, live: Any, path: str) -> list[Any]:
        children = self._pairing.children(node, live)
        return [self.value(child, old, path and f"{path}/{name}") for name, child, old in children]

    def _object(self, node: Node, live: Any, path: str) -> Any:
        own = peeking.instance_dict(live)
        for name, value in zip(node.get("attributes", ()), self._children(node, live, path)):
            if value is not MISSING:
                dict.__setitem__(own, name, value)
        if not path and isinstance(live, self._torch.nn.Module):
            # Snapshots omit hooks, but a module needs its empty hook tables to be called.
            blank = self._torch.nn.Module()
            vars(live).update({k: v for k, v in vars(blank).items() if k not in attributes(blank)})
        return live

    def _generator(self, node: Node, live: Any, path: str) -> Any:
        return live if live is MISSING else self._object(node, live, path)

    def _mapping(self, node: Node, live: Any, path: str) -> Any:
        keys = [self._pairing.key(key) for key, _ in node["items"]]
        for key, value in zip(keys, self._children(node, live, path)):
            is_entry = key is not MISSING and value is not MISSING
            if is_entry and dict.get(live, key, MISSING) is not value:
                live[key] = value
        return live

    def _sequence(self, node: Node, live: Any, path: str) -> Any:
        old = [] if live is MISSING else peeking.items(live)
        new = self._children(node, old, path)
        if len(new) != len(old) and not self._changes.allow(path and f"{path}/len", len(old)):
            new = new[: len(old)] + old[len(new) :]
        is_same = len(new) == len(old) and all(a is b for a, b in zip(new, old))
        if any(item is MISSING for item in new) or (is_same and live is not MISSING):
            return live if path else MISSING
        if issubclass(type(live), (list, deque)):
            unpacking.refill(live, new, [])
            return live
        kind = unpacking.named_class(node["type"]) or tuple
        return kind._make(new) if hasattr(kind, "_make") else tuple(new)

    def _bulk(self, node: Node, live: Any, path: str) -> Any:
        try:
            value = self._whole(node)
        except Exception:
            # An edit may have removed its class.
            return live
        if live is MISSING or issubclass(type(live), tuple):
            return value
        if digest(live) != digest(value) and self._changes.allow(f"{path}/items", live):
            values = list(dict.values(value)) if issubclass(type(value), dict) else []
            unpacking.refill(live, peeking.items(value), values)
        return live

    def _whole(self, node: Node) -> Any:
        if "pickle" in node:
            return snapshot_files.load_saved_by_torch(io.BytesIO(node["pickle"]))
        paired = self._pairing.pairs.get(id(node))
        kind = type(paired.live) if paired else unpacking.named_class(node["type"])
        return unpacking.build(kind, *self._unpacked(node))

    def _unpacked(self, node: Node) -> Any:
        return unpacking.unpack(node["packed"], node["entries"], self._new_tensor)

    def _enum(self, node: Node, live: Any, path: str) -> Any:
        return getattr(unpacking.named_class(node["type"]), "__members__", {}).get(
            node["name"], MISSING
        )

    def _array(self, node: Node, live: Any, path: str) -> Any:
        data = node["data"] if "data" in node else self._unpacked(node)
        if live is MISSING or (live.shape, live.dtype) != (data.shape, data.dtype):
            return data.copy() if self._may_reshape(live, path) else live
        if live.tobytes() == data.tobytes():
            return live
        if live.base is not None or not live.flags.writeable:
            return data.copy()
        if self._changes.allow(f"{path}/data", live):
            live[...] = data
        return live

    def _tensor(self, node: Node, live: Any, path: str) -> Any:
        data, torch = node["data"], self._torch
        if live is MISSING or (live.shape, live.dtype) != (data.shape, data.dtype):
            return self._new_tensor(node) if self._may_reshape(live, path) else live
        is_same = not data.is_sparse and torch.equal(live.detach().cpu(), data)
        if not node["learns"] and not isinstance(live, torch.nn.Parameter):
            return live if is_same else data.to(live.device, copy=True)
        if not is_same and self._changes.allow(f"{path}/data", live):
            with torch.no_grad():
                live.copy_(data)
        was_frozen = not live.requires_grad
        if was_frozen == node["learns"] and self._changes.allow(f"{path}/learns", was_frozen):
            live.requires_grad_(node["learns"])
        if node["gradient"] is not None and live.requires_grad:
            live.grad = node["gradient"].to(live.device, copy=True)
        return live

    def _shard(self, node: Node, live: Any, path: str) -> Any:
        data = node["data"]
        if live is MISSING:
            # A new shard, such as optimizer state, takes the layout of a weight sharded alike.
            others = (pair.live for pair in self._pairing.of_kind("shard"))
            self._layouts = self._layouts or {sharding_of(other): other for other in others}
            model = self._layouts.get(node["sharding"])
            return MISSING if model is None else shards.filled_like(model, data)
        own = local_part(live).detach()
        if (sharding_of(live), own.dtype) != (node["sharding"], data.dtype):
            raise ResumeError("a weight is not sharded as it is in the snapshot")
        if not self._torch.equal(own.cpu(), data) and self._changes.allow(f"{path}/data", own):
            own.copy_(data)
        was_frozen = not live.requires_grad
        is_switched = live.is_leaf and was_frozen == node["learns"]
        if is_switched and self._changes.allow(f"{path}/learns", was_frozen):
            live.requires_grad_(node["learns"])
        if node["gradient"] is not None and live.requires_grad:
            live.grad = shards.filled_like(live, node["gradient"])
        return live

    def _may_reshape(self, live: Any, path: str) -> bool:
        """Checks the same path as an in-place update does, so that an edited layer is noticed."""
        return self._changes.allow(path and f"{path}/data", live)

    def _new_tensor(self, node: Node) -> Any:
        data, device = node["data"], node["device"]
        # It moves to the device that the weights are on now. CPU counters, like Adam's step, stay.
        if data.dim() or device != "cpu":
            device = self._devices.get(device, device)
        tensor = data.to(device, copy=True)
        if node["type"][1] == "Parameter":
            return self._torch.nn.Parameter(tensor, node["learns"])
        return tensor.requires_grad_(node["learns"])


def _lacks_text(node: Node) -> bool:
    """Whether a text of it was left out. Restoring it incomplete would break the program, which can
    make it again.
    """
    parts = [value for _, value in node["items"]] if node["kind"] == "mapping" else []
    return any(p and p.get("is_text") for p in (*parts, *node.get("attributes", {}).values()))


def _empty(node: Node) -> Any:
    """A blank object of the node's class, where one can be made without running its code."""
    kind = unpacking.named_class(node["type"])
    if not isinstance(kind, type) or issubclass(kind, tuple) or _lacks_text(node):
        return MISSING
    if kind is deque and node["kind"] == "sequence":
        return deque(maxlen=node["limit"])
    try:
        is_container = node["kind"] in ("object", "mapping", "sequence")
        return kind.__new__(kind) if is_container else MISSING
    except TypeError:
        return MISSING
