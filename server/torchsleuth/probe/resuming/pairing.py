"""Matches each node of a snapshot with the corresponding live object in this process."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import peeking
from ..recording.capturing import Node
from ..recording.state import category

MISSING: Any = object()

_CATEGORIES = {"constant": ("tensor", "shard"), "bulk": ("sequence", "mapping", "set")}


class Pair(NamedTuple):
    node: Node
    live: Any
    path: str


class Pairing:
    """Pairs each node and object once, by the first path that reaches it. It changes nothing."""

    def __init__(self) -> None:
        self.pairs: dict[int, Pair] = {}
        self._claimed: set[int] = set()

    def of_kind(self, *kinds: str) -> list[Pair]:
        return [pair for pair in self.pairs.values() if pair.node["kind"] in kinds]

    def add(self, node: Node, live: Any, path: str) -> None:
        if node is None or node["kind"] in ("atom", "opaque", "enum") or id(node) in self.pairs:
            return
        fits = category(type(live)) in _CATEGORIES.get(node["kind"], (node["kind"],))
        is_alike = fits and peeking.class_name(type(live))[1] == node["type"][1]
        if not is_alike or id(live) in self._claimed:
            return
        self._claimed.add(id(live))
        self.pairs[id(node)] = Pair(node, live, path)
        for name, child, value in self.children(node, live):
            self.add(child, value, f"{path}/{name}")

    def children(self, node: Node, live: Any) -> Iterator[tuple[str, Node, Any]]:
        """Yields each child's name in a path, its node, and the live value now in its place."""
        if "attributes" in node:
            own = peeking.instance_dict(live)
            for name, child in node["attributes"].items():
                yield name, child, dict.get(own, name, MISSING)
        elif node["kind"] == "sequence":
            items = peeking.items(live)
            for index, child in enumerate(node["items"]):
                yield str(index), child, items[index] if index < len(items) else MISSING
        elif node["kind"] == "mapping":
            for index, (key_node, child) in enumerate(node["items"]):
                key = self.key(key_node)
                is_plain = key_node is not None and key_node["kind"] == "atom"
                yield repr(key) if is_plain else f"#{index}", child, dict.get(live, key, MISSING)

    def key(self, node: Node) -> Any:
        if node is not None and node["kind"] == "atom":
            return node["value"]
        if node is not None and node["kind"] == "sequence":
            parts = tuple(self.key(item) for item in node["items"])
            return MISSING if any(part is MISSING for part in parts) else parts
        return self.pairs[id(node)].live if id(node) in self.pairs else MISSING
