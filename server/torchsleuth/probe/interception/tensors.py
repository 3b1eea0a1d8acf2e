"""Finds tensors, and keeps notes on them without keeping them alive. Use with interception off."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import torch
from torch.multiprocessing.reductions import StorageWeakRef

T = TypeVar("T")

_Tensor = torch.Tensor
_SMALLEST_SWEEP = 2048
_UNTYPED = hasattr(_Tensor, "untyped_storage")


def tensors_in(values: Any) -> list[Any]:
    """The tensors among `values`, and in the lists and tuples among them."""
    found = []
    for value in values:
        if isinstance(value, _Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)) and value and _may_hold_tensors(value):
            found += tensors_in(value)
    return found


def _may_hold_tensors(sequence: Any) -> bool:
    # A long list of numbers on its way into a tensor is not worth a search.
    return len(sequence) <= 8 or not isinstance(sequence[0], (int, float, str))


def storage_of(tensor: Any) -> Any:
    """The memory that a tensor and its views share, or None."""
    try:
        return tensor.untyped_storage() if _UNTYPED else tensor.storage()
    except (RuntimeError, ValueError):
        return _inner_storage(tensor)


def _inner_storage(tensor: Any) -> Any:
    functorch = getattr(torch._C, "_functorch", None)
    try:
        if functorch and functorch.is_functorch_wrapped_tensor(tensor):
            return storage_of(functorch.get_unwrapped(tensor))
        if tensor.layout != torch.strided:
            return storage_of(tensor._values() if tensor.is_sparse else tensor.values())
    except (RuntimeError, ValueError):
        return None
    return None


class StorageNotes(Generic[T]):
    """A note per storage. The weak reference stops another storage from taking its address."""

    def __init__(self) -> None:
        self._notes: dict[int, tuple[Any, T]] = {}
        self._sweep_at = _SMALLEST_SWEEP

    def get(self, storage: Any) -> T | None:
        entry = None if storage is None else self._notes.get(storage._cdata)
        return None if entry is None else entry[1]

    def at(self, address: int) -> T | None:
        entry = self._notes.get(address)
        return None if entry is None else entry[1]

    def living(self) -> dict[int, T]:
        entries = list(self._notes.items())
        return {address: note for address, (weak, note) in entries if not weak.expired()}

    def set(self, storage: Any, note: T) -> None:
        if storage is None:
            return
        self._notes[storage._cdata] = (StorageWeakRef(storage), note)
        if len(self._notes) > self._sweep_at:
            for address, (reference, _) in list(self._notes.items()):
                if reference.expired():
                    self._notes.pop(address, None)
            self._sweep_at = max(_SMALLEST_SWEEP, 2 * len(self._notes))


class ObjectNotes(Generic[T]):
    """A note per object, by identity. Kept apart, as an attribute would end up in checkpoints."""

    def __init__(self) -> None:
        self._notes: dict[int, tuple[Any, T]] = {}

    def get(self, subject: Any) -> T | None:
        entry = self._notes.get(id(subject))
        return None if entry is None else entry[1]

    def set(self, subject: Any, note: T) -> None:
        key, notes = id(subject), self._notes
        entry = notes.get(key)
        reference = entry[0] if entry else weakref.ref(subject, lambda _: notes.pop(key, None))
        notes[key] = (reference, note)

    def clear(self) -> None:
        self._notes.clear()

    def items(self) -> Iterator[tuple[Any, T]]:
        for reference, note in list(self._notes.values()):
            subject = reference()
            if subject is not None:
                yield subject, note
