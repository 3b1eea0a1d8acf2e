"""Tells tensors apart by a few of their numbers, without keeping them. Use with plain torch."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

from .. import peeking

_MOST_PARTS = 16
_MOST_IN_BATCH = 4096
_MOST_ROWS = 64
_MOST_IN_ROW = 128


def sample(tensor: Any, most: int) -> list[Any] | None:
    """Returns evenly spread elements, or None for a sharded, sparse or lazy tensor."""
    torch = sys.modules["torch"]
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return None
    try:
        flat = tensor.detach().reshape(-1)
        return list(flat[:: _stride(len(flat), most)].tolist())
    except (RuntimeError, NotImplementedError):
        return None


def _stride(length: int, most: int) -> int:
    """Returns an odd stride, so that the sample does not stay in one column."""
    return 1 if length <= most else length // most | 1


def tensors_of(value: Any, depth: int = 3) -> Iterator[Any]:
    """Yields the tensors of a batch, however it is nested."""
    if isinstance(value, sys.modules["torch"].Tensor):
        yield value
    elif depth and not callable(value):
        if isinstance(value, (list, tuple)):
            parts: Any = peeking.items(value)
        else:
            parts = dict.values(value if isinstance(value, dict) else peeking.instance_dict(value))
        for part in list(islice(parts, _MOST_PARTS)):
            yield from tensors_of(part, depth - 1)


def of_batch(tensors: list[Any]) -> int | None:
    """A hash that is equal in any process, or None if every tensor is a constant placeholder."""
    samples = [sample(tensor, _MOST_IN_BATCH) or [] for tensor in tensors]
    if all(len(set(numbers)) < 2 for numbers in samples):
        return None
    return zlib.crc32(repr([hash(tuple(numbers)) for numbers in samples]).encode())


def of_rows(tensors: list[Any]) -> list[int]:
    """Returns a hash for each of the batch's first samples."""
    rows = next((len(tensor) for tensor in tensors if tensor.dim()), 0)
    columns = []
    for tensor in tensors:
        if rows and tensor.dim() and len(tensor) == rows and sample(tensor, 1):
            table = tensor.detach().reshape(rows, -1)[:_MOST_ROWS]
            columns.append(table[:, :: _stride(table.shape[1], _MOST_IN_ROW)].tolist())
    return [hash(tuple(map(tuple, parts))) for parts in zip(*columns)]
