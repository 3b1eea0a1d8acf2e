"""Recognises the weights of a loaded checkpoint by their values, wherever they end up."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from itertools import islice
from typing import Any, Callable, NamedTuple

from . import fingerprints
from .cast import Cast, Stack

_SAMPLED = 12
_MOST_ENTRIES = 2048
_MOST_OTHERS = 64


class SavedWeight(NamedTuple):
    """`group` is the path of keys to its dictionary within the checkpoint."""

    key: str
    shape: tuple[int, ...]
    numbers: list[float]
    is_exact: bool
    group: tuple[str, ...] = ()

    def equals(self, other: SavedWeight) -> bool:
        """Allows for a cast to half precision."""
        if self.shape != other.shape or (self.is_exact and other.is_exact):
            return self.shape == other.shape and self.numbers == other.numbers
        return all(abs(a - b) <= abs(a) / 100 + 1e-6 for a, b in zip(self.numbers, other.numbers))

    def fits(self, other: SavedWeight) -> bool:
        """Whether it has the same shape and the same name, ignoring a prefix."""
        ours, theirs = self.key.split("."), other.key.split(".")
        shared = min(len(ours), len(theirs), 2)
        return self.shape == other.shape and ours[-shared:] == theirs[-shared:]


def weight_of(key: str, tensor: Any, group: tuple[str, ...] = ()) -> SavedWeight | None:
    """Returns None unless it is a distinctive matrix: not for a bias, a mask or zeros."""
    numbers = fingerprints.sample(tensor, _SAMPLED)
    if not numbers or not tensor.is_floating_point() or tensor.dim() < 2:
        return None
    if len(set(numbers)) < min(3, len(numbers)):
        return None
    is_exact = tensor.dtype == sys.modules["torch"].float32
    return SavedWeight(key, tuple(tensor.shape), numbers, is_exact, group)


def weights_of(module: Any) -> list[SavedWeight]:
    return [weight for weight in (weight_of(*p) for p in module.named_parameters()) if weight]


def weights_in(content: Any, group: tuple[str, ...] = ()) -> Iterator[SavedWeight]:
    torch = sys.modules["torch"]
    if isinstance(content, torch.nn.Module):
        yield from (weight._replace(group=group) for weight in weights_of(content))
    elif isinstance(content, dict) and len(group) < 3:
        others = 0
        for key, value in islice(dict.items(content), _MOST_ENTRIES):
            if type(key) is str and isinstance(value, torch.Tensor):
                yield from filter(None, [weight_of(key, value, group)])
            elif type(key) is str and others < _MOST_OTHERS:
                others += 1
                yield from weights_in(value, (*group, key))


class SavedWeights:
    """A set of saved weights that can be searched by value or by name."""

    def __init__(self, weights: list[SavedWeight]) -> None:
        self.all = weights
        self._by_shape: dict[tuple[int, ...], list[SavedWeight]] = {}
        for weight in weights:
            self._by_shape.setdefault(weight.shape, []).append(weight)

    def has_shape(self, shape: Any) -> bool:
        return tuple(shape) in self._by_shape

    def equal_to(self, weight: SavedWeight) -> SavedWeight | None:
        return next((w for w in self._by_shape.get(weight.shape, ()) if w.equals(weight)), None)

    def fitting(self, weight: SavedWeight) -> SavedWeight | None:
        """Finds a weight that `fits`, preferring one whose name differs only by a prefix."""
        found = [own for own in self._by_shape.get(weight.shape, ()) if own.fits(weight)]
        whole = [w for w in found if w.key.endswith(weight.key) or weight.key.endswith(w.key)]
        return next(iter(whole or found), None)


class Checkpoint:
    """What became of one checkpoint file. `facts` go into the gauge's reading.

    `receiver` is the model that it was loaded into, and `lacking` are that model's weights which it
    has under other names. `redrawn` says where each key's values were overwritten with random ones.
    `layers` has the module that each weight arrived in, by the receiver's name for that weight.
    """

    def __init__(self, name: str, stack: Stack, weights: list[SavedWeight]) -> None:
        self.weights = SavedWeights(weights)
        self.facts: dict[str, Any] = {"name": name, "read": stack}
        self.receiver: Any = None
        self.lacking: list[SavedWeight] = []
        self.redrawn: dict[str, Stack] = {}
        self.layers: dict[str, Any] = {}
        self.is_used = False
        self.is_judged = False
        self.steps = 0

    def note_arrival(self, receiver: Any, arrived: list[SavedWeight]) -> None:
        self.receiver = weakref.ref(receiver)
        layers = dict(receiver.named_modules())
        self.layers = {w.key: weakref.ref(layers[_layer_name(w.key)]) for w in arrived}

    def gap(self, is_loaded: Callable[[SavedWeight], bool], cast: Cast) -> dict[str, Any] | None:
        """Describes the receiver's weights that the checkpoint has values for but did not fill.

        Unfilled weights at the end are ignored: they are a head, which may be meant to start anew.
        """
        receiver = self.receiver and self.receiver()
        if receiver is None or not self.layers:
            return None
        own, layers = weights_of(receiver), dict(receiver.named_modules())
        filled, present = [is_loaded(weight) for weight in own], SavedWeights(own)
        last = max((at for at, is_filled in enumerate(filled) if is_filled), default=-1)
        unused = SavedWeights([w for w in self.weights.all if not present.equal_to(w)])
        found: dict[str, list[tuple[int, SavedWeight]]] = {}
        for at, weight in enumerate(own[: last + 1]):
            saved = None if filled[at] else unused.fitting(weight)
            before = self.layers.get(weight.key)
            if saved and before is None:
                is_same = weight.key.endswith(saved.key) or saved.key.endswith(weight.key)
                found.setdefault("filtered" if is_same else "renamed", []).append((at, saved))
            elif saved and before and before() is not layers[_layer_name(weight.key)]:
                found.setdefault("replaced", []).append((at, saved))
        if not found:
            return None
        kind, gaps = max(found.items(), key=lambda pair: len(pair[1]))
        (first, saved), places = gaps[0], [at for at, _ in gaps]
        return {
            "kind": kind,
            "count": len(gaps),
            "runs": 1 + sum(any(filled[a:b]) for a, b in zip(places, places[1:])),
            "key": saved.key,
            "own_key": own[first].key,
            "made": cast.made_at(layers[_layer_name(own[first].key)]),
        }


def _layer_name(key: str) -> str:
    return key.rpartition(".")[0]
