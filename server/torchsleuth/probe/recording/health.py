"""Tells whether a NaN or infinite loss has corrupted the weights.

Weights are identified by `id`. A reference would keep their memory alive, and torch refuses to swap
a tensor that has a weak reference.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from .. import peeking
from .contents import check_readable
from .modes import NoModes

SOUND, PENDING, SPOILED, UNKNOWN = "sound", "pending", "spoiled", "unknown"
_MOST_NODES = 50_000


def local_part(tensor: Any) -> Any:
    """Returns this rank's part of a sharded tensor. Reading it whole would wait for other ranks."""
    return tensor._local_tensor if peeking.inherited(type(tensor), "to_local") else tensor


def sharding_of(tensor: Any) -> str:
    """How a `DTensor` is split, as in `(8, 4) as Shard(dim=0) over (2,)`."""
    placements = ", ".join(map(repr, tensor.placements))
    return f"{tuple(tensor.shape)} as {placements} over {tuple(tensor.device_mesh.shape)}"


def is_wrapper(tensor: Any) -> bool:
    """Whether it overrides `__torch_dispatch__`, and so may have no memory that can be read."""
    name, plain = "__torch_dispatch__", sys.modules["torch"].Tensor
    return peeking.inherited(type(tensor), name) is not peeking.inherited(plain, name)


def graph(roots: Iterable[Any]) -> Iterator[Any]:
    """The nodes that a backward pass from these tensors goes through."""
    pending = [root.grad_fn for root in roots if root.grad_fn is not None]
    seen = set(pending)
    while pending and len(seen) < _MOST_NODES:
        node = pending.pop()
        yield node
        following = {inner for inner, _ in node.next_functions if inner is not None} - seen
        seen |= following
        pending += following


def leaves(loss: Any) -> set[int]:
    return {id(node.variable) for node in graph([loss]) if hasattr(type(node), "variable")}


def examine(known: set[int]) -> str:
    """Checks the weights with these ids. `PENDING` means that only gradients are not finite.

    This searches the whole heap, so call it rarely.
    """
    torch: Any = sys.modules["torch"]
    kinds = (torch.Tensor, torch.nn.Module)
    found = [each for each in gc.get_objects() if issubclass(type(each), kinds)]
    try:
        with NoModes():
            tensors = [each for each in found if issubclass(type(each), torch.Tensor)]
            weights = [t for t in tensors if id(t) in known and t.requires_grad and t.is_leaf]
            # The forward pass spoils running statistics. Only NaN counts, as masks hold infinities.
            buffers = [buffer for each in found for buffer in _buffers(each, known)]
            if not all(map(_is_finite, weights)) or any(_values(b).isnan().any() for b in buffers):
                return SPOILED
            if not all(_is_finite(weight.grad) for weight in weights if weight.grad is not None):
                return PENDING
    except Exception:
        # Raised for freed shards, and by a device that has crashed.
        return UNKNOWN
    return SOUND if weights else UNKNOWN


def _buffers(layer: Any, known: set[int]) -> list[Any]:
    own = peeking.instance_dict(layer)
    if known.isdisjoint(map(id, own.get("_parameters", {}).values())):
        return []
    return [buffer for buffer in own["_buffers"].values() if buffer is not None]


def _values(tensor: Any) -> Any:
    plain = local_part(tensor).detach()
    values = plain._values() if plain.is_sparse else plain
    check_readable(values)
    return values


def _is_finite(tensor: Any) -> bool:
    return bool(_values(tensor).isfinite().all())
