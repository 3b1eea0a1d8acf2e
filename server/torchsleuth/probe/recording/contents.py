"""Stores a snapshot's bulk data as a series of entries, each a small header and then raw bytes.

A tensor is copied one chunk at a time, so no second whole copy exists on its device or the host.
"""

from __future__ import annotations

import ctypes
import pickle
import struct
import sys
from collections.abc import Iterator
from typing import IO, Any

from .spool import CHUNK, Spool, TooLargeError

PROTOCOL = 4
_LENGTH = struct.Struct("<I")


class CopyError(Exception):
    """A tensor could not be copied from its device, which may have crashed or be full."""


class Stored:
    """A reference to one entry, or to the list of all entries if `index` is None."""

    __slots__ = ("index",)

    def __init__(self, index: int | None) -> None:
        self.index = index


class Contents:
    """With no `spool` nothing is copied, and `size` is an estimate.

    `workspace` bounds the memory that is needed only while a snapshot is being taken.
    """

    def __init__(self, spool: Spool | None, budget: int, workspace: int) -> None:
        self._spool, self._budget, self._workspace = spool, budget, workspace
        self._count = 0
        self.size = 0

    def use_workspace(self, size: int) -> None:
        self._workspace -= size
        if self._workspace < 0:
            raise TooLargeError("too little memory is free")

    def add_bytes(self, data: bytes) -> Stored:
        return self._add(("bytes", len(data)), len(data), iter([data]))

    def add_array(self, array: Any) -> Stored:
        dtype = array.dtype if array.dtype.names else array.dtype.str
        return self._add(("array", dtype, array.shape), array.nbytes, _array_chunks(array))

    def add_tensor(self, tensor: Any) -> Stored:
        tensor = tensor.detach()
        if tensor.is_sparse:
            parts = [self.add_tensor(part).index for part in (tensor._indices(), tensor._values())]
            return self._add(("sparse", *parts, tuple(tensor.shape)), 0, iter(()))
        check_readable(tensor)
        shape, order = tuple(tensor.shape), None
        if not tensor.is_contiguous():
            # Keeps layouts such as `channels_last`, which a fused optimizer requires of its state.
            axes = sorted(range(len(shape)), key=tensor.stride, reverse=True)
            if tensor.permute(axes).is_contiguous():
                tensor, order = tensor.permute(axes), axes
        header = ("tensor", str(tensor.dtype).rpartition(".")[2], shape, order)
        return self._add(header, tensor.numel() * tensor.element_size(), tensor_chunks(tensor))

    def _add(self, header: tuple[Any, ...], size: int, chunks: Iterator[bytes]) -> Stored:
        self.size += size
        if self.size > self._budget:
            raise TooLargeError(f"it takes more than the budget of {self._budget / 2**20:g} MiB")
        if self._spool is not None:
            first = next(chunks, b"")
            packed = pickle.dumps(header, PROTOCOL)
            self._spool.write(_LENGTH.pack(len(packed)) + packed)
            self._spool.write(first)
            try:
                for chunk in chunks:
                    self._spool.write(chunk)
            except RuntimeError as error:
                # A half-written entry would corrupt all later ones, so the snapshot is given up.
                raise TooLargeError(f"a tensor could not be copied ({error})") from None
        self._count += 1
        return Stored(self._count - 1)


def check_readable(tensor: Any) -> None:
    is_odd = tensor.is_quantized or getattr(tensor, "is_nested", False)
    if is_odd or tensor.layout is not sys.modules["torch"].strided:
        raise TypeError("its elements are not plain numbers")
    if tensor.device.type in ("cpu", "cuda", "meta") and tensor.numel():
        # Sharding can free a live tensor's storage, and reading that would crash the process.
        storage = tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else None
        if not (tensor.data_ptr() if storage is None else storage.data_ptr()):
            raise ValueError("it has no memory")


def tensor_chunks(tensor: Any) -> Iterator[bytes]:
    size = tensor.numel() * tensor.element_size()
    if size <= CHUNK:
        try:
            host = (tensor if tensor.device.type == "cpu" else tensor.cpu()).contiguous()
        except RuntimeError as error:
            raise CopyError(str(error)) from None
        if hasattr(host, "resolve_neg"):
            host = host.resolve_conj().resolve_neg()
        if size:
            yield ctypes.string_at(host.data_ptr(), size)
    else:
        for part in _parts(tensor.view(-1) if tensor.is_contiguous() else tensor, size):
            yield from tensor_chunks(part)


def _array_chunks(array: Any) -> Iterator[bytes]:
    if array.nbytes <= CHUNK or not array.ndim:
        yield array.tobytes()
    else:
        for part in _parts(array, array.nbytes):
            yield from _array_chunks(part)


def _parts(whole: Any, size: int) -> Iterator[Any]:
    """Splits along the first axis into views of about `CHUNK` bytes, or into single larger rows."""
    rows = whole.shape[0]
    together = CHUNK * rows // size
    for start in range(0, rows, together or 1):
        yield whole[start : start + together] if together else whole[start, ...]


def read_entries(file: IO[bytes]) -> list[Any]:
    torch: Any = sys.modules["torch"]
    entries: list[Any] = []
    for length in iter(lambda: file.read(_LENGTH.size), b""):
        kind, *header = pickle.loads(file.read(_LENGTH.unpack(length)[0]))
        if kind == "bytes":
            entries.append(file.read(header[0]))
        elif kind == "sparse":
            indices, values, shape = entries[header[0]], entries[header[1]], header[2]
            entries.append(torch.sparse_coo_tensor(indices, values, shape, device="cpu"))
        else:
            entries.append((_read_array if kind == "array" else _read_tensor)(file, *header))
    return entries


def _read_array(file: IO[bytes], dtype: Any, shape: Any) -> Any:
    import numpy

    array = numpy.empty(shape, dtype)
    _fill(array.ctypes.data, array.nbytes, file)
    return array


def _read_tensor(file: IO[bytes], dtype: str, shape: Any, order: list[int] | None) -> Any:
    torch: Any = sys.modules["torch"]
    laid_out = [shape[axis] for axis in order] if order else shape
    tensor = torch.empty(laid_out, dtype=getattr(torch, dtype), device="cpu")
    _fill(tensor.data_ptr(), tensor.numel() * tensor.element_size(), file)
    return tensor.permute([order.index(axis) for axis in range(len(shape))]) if order else tensor


def _fill(address: int, size: int, file: IO[bytes]) -> None:
    for offset in range(0, size, CHUNK):
        chunk = file.read(min(CHUNK, size - offset))
        ctypes.memmove(address + offset, chunk, len(chunk))
