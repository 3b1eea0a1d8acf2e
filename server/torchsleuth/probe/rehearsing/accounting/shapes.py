"""Continues with shapes alone once a program would take too much of this machine's memory.

Large results are then "hollow": ordinary CPU tensors over mapped pages that are never written, and
so take no memory. The program need not restart, and no library sees a tensor on the meta device.
"""

from __future__ import annotations

import contextlib
import math
import mmap
import os
import sys
from typing import Any, Callable

import torch

from ...interception.tensors import tensors_in
from ...recording.memory import Memory
from .ledger import AllocationLedger

LIMIT_VARIABLE = "TORCHSLEUTH_REHEARSAL_MB"

_MB = 2**20
# A run that exceeds the GPU's size goes hollow, unless it is below this and cheap to compute.
_ALWAYS_COMPUTED = 1024 * _MB
_LARGE_FLOATS, _LARGE_INDICES = _MB // 4, 64 * _MB
_BETWEEN_LOOKS = 256 * _MB
_MOST_FORECASTS = 4096
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0


class Shapes:
    """`on_hollow` is called once, before the first operation that is not computed."""

    def __init__(
        self, ledger: AllocationLedger, card: int | None, on_hollow: Callable[[], None]
    ) -> None:
        self.is_hollow = False
        # The size that each hollow result of the latest operation would really have, by address.
        self.hollow_sizes: dict[int, int] = {}
        self._ledger, self._on_hollow = ledger, on_hollow
        self._memory = Memory()
        free, wanted = self._memory.room().free, os.environ.get(LIMIT_VARIABLE, "")
        ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
        share = free // 2 // max(int(ranks) if ranks.isdecimal() else 1, 1)
        self._limit = int(wanted) * _MB if wanted.isdecimal() else share
        self._card = max(card, _ALWAYS_COMPUTED) if card else math.inf
        self._least_free = min(free // 4, 1024 * _MB)
        self._can_map = hasattr(mmap, "MAP_PRIVATE") and not list(self._memory.process_caps())
        self._since_look = 0.0
        self._forecasts: dict[Any, Any] = {}

    def run(self, operation: Any, args: Any, kwargs: Any, operands: list[Any]) -> Any:
        """Runs an operation that makes new tensors, or fakes it if memory is short."""
        room = min(self._limit - self._ledger.real, self._card - self._ledger.total)
        if not self.is_hollow:
            size = _most_bytes(operation, args, operands)
            if size > min(room, _BETWEEN_LOOKS):
                size = sum(map(_bytes, tensors_in([self._forecast(operation, args, kwargs)])))
            if size <= room and self._is_free(size):
                return operation(*args, **kwargs)
            self.is_hollow = True
            self._on_hollow()
        outline = self._forecast(operation, args, kwargs)
        made = tensors_in([outline])
        if made and any(map(_is_large, made + operands)):
            return _each(outline, self._fill)
        return self._really(operation, args, kwargs, operands)

    def write(self, operation: Any, args: Any, kwargs: Any, operands: list[Any]) -> Any:
        """Runs an in-place operation once tensors are hollow, or skips it if they are large."""
        results = len(operation._schema.returns)
        if operation.namespace != "aten" or results > 1 or not any(map(_is_large, operands)):
            return self._really(operation, args, kwargs, operands)
        return kwargs.get("out", args[0]) if results else None

    def _really(self, operation: Any, args: Any, kwargs: Any, operands: list[Any]) -> Any:
        if not self._is_free(sum(map(_bytes, operands))):
            raise MemoryError(f"{operation} needs values, for which this machine has no room")
        return operation(*args, **kwargs)

    def _is_free(self, size: float) -> bool:
        """Periodically checks real free memory, which other processes and objects also use."""
        self._since_look += size
        if self._since_look < _BETWEEN_LOOKS:
            return True
        self._since_look = 0
        return self._memory.room().free - size >= self._least_free

    def _forecast(self, operation: Any, args: Any, kwargs: Any) -> Any:
        """The result on the meta device, or None if it depends on values."""
        key = (operation, _outline(args), _outline(list(kwargs.items())))
        if key not in self._forecasts:
            if len(self._forecasts) > _MOST_FORECASTS:
                self._forecasts.clear()
            self._forecasts[key] = _on_meta(operation, args, kwargs)
        return self._forecasts[key]

    def _fill(self, outline: Any) -> Any:
        shape, dtype = outline.shape, outline.dtype
        if not _is_large(outline):
            made = torch.empty_strided(shape, outline.stride(), dtype=dtype, device="cpu")
            # Ones can be divided by, and zeros are valid indices.
            return made.fill_(int(dtype.is_floating_point))
        size = outline.untyped_storage().nbytes()
        made = self._mapped(outline, size)
        if made is None:
            made = torch.empty(0, dtype=dtype, device="cpu")
            one = torch.zeros(1, dtype=dtype, device="cpu").untyped_storage()
            made.set_(one, 0, shape, [0] * len(shape))
        self.hollow_sizes[made.untyped_storage()._cdata] = size
        return made

    def _mapped(self, outline: Any, size: int) -> Any:
        """Makes a hollow tensor with its true strides, or None if address space is limited."""
        if self._can_map:
            with contextlib.suppress(OSError, OverflowError):
                pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
                storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
                made = torch.empty(0, dtype=outline.dtype, device="cpu")
                return made.set_(storage, 0, outline.shape, outline.stride())
        return None


def _bytes(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def _is_large(tensor: Any) -> bool:
    """Integer tensors keep their values up to a larger size, as ids and masks steer a program."""
    return _bytes(tensor) >= (_LARGE_FLOATS if tensor.is_floating_point() else _LARGE_INDICES)


def _most_bytes(operation: Any, args: Any, operands: list[Any]) -> float:
    """A cheap upper bound on the result's size, so that most operations need no meta run."""
    is_pointwise = torch.Tag.pointwise in operation.tags
    if is_pointwise and len({t.shape for t in operands if not t.is_nested and t.dim()}) < 2:
        return max(map(_bytes, operands), default=0)
    most = 8.0
    for value in args:
        for part in value if isinstance(value, (list, tuple)) else (value,):
            number = part.numel() if isinstance(part, torch.Tensor) else part
            if type(number) in (int, float) and number > 1:
                most *= number
    return most


def _outline(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        is_plain = value.layout == torch.strided and not value.is_nested
        return (value.shape, value.stride(), value.dtype) if is_plain else None
    if isinstance(value, (list, tuple)):
        return tuple([_outline(part) for part in value])
    is_setting = isinstance(value, (int, float, str, torch.dtype, torch.memory_format))
    return (type(value), value) if is_setting else str(value) if _is_device(value) else None


def _is_device(value: Any) -> bool:
    return isinstance(value, torch.device)


def _on_meta(operation: Any, args: Any, kwargs: Any) -> Any:
    def outline(tensor: Any) -> Any:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    places = [tensor.device for tensor in tensors_in(args)] + [kwargs.get("device")]
    if any(place is not None and place.type != "cpu" for place in places):
        return None
    try:
        options = {name: _each(value, outline) for name, value in kwargs.items()}
        options.update({name: None for name in ("generator", "pin_memory") if name in options})
        if any(a.name == "device" and a.kwarg_only for a in operation._schema.arguments):
            options["device"] = torch.device("meta")
        result = operation(*_each(args, outline), **options)
    except Exception:
        # If the operands are wrong, the real kernel raises with the message that rules match.
        return None
    return result if all(tensor.is_meta for tensor in tensors_in([result])) else None


def _each(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, (list, tuple)):
        parts = [_each(part, change) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    return value
