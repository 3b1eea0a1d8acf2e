"""Sends notes along with the tensors that one process passes to another."""

from __future__ import annotations

from multiprocessing.reduction import ForkingPickler
from typing import Any, Callable

import torch

from .calls import unobserved

_carriers: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], None]]] = {}


def carry(topic: str, pack: Callable[[Any], Any], unpack: Callable[[Any, Any], None]) -> None:
    """The sender gets a note or None from `pack`. The receiver gives it to `unpack`."""
    _carriers[topic] = (pack, unpack)
    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, _reduce)


def _reduce(tensor: Any) -> Any:
    with unobserved():
        packed = {topic: pack(tensor) for topic, (pack, _) in _carriers.items()}
        rebuild, arguments = torch.multiprocessing.reductions.reduce_tensor(tensor)
    notes = {topic: note for topic, note in packed.items() if note is not None}
    return (_rebuild, (rebuild, arguments, notes)) if notes else (rebuild, arguments)


def _rebuild(rebuild: Any, arguments: Any, notes: dict[str, Any]) -> Any:
    with unobserved():
        tensor = rebuild(*arguments)
        for topic in notes.keys() & _carriers.keys():
            _carriers[topic][1](tensor, notes[topic])
    return tensor
