"""Brings scalars from a device to the host without waiting for it, or holding its memory."""

from __future__ import annotations

import sys
import time
from collections import deque
from typing import Any

from ..interception.capture import is_capturing_graph

_SLOTS = 256
# Marks a slot whose value has not arrived. It is exact in float32, and no real loss equals it.
_EMPTY = -1.25 * 2.0**120
_PATIENCE_SECONDS = 2.0
_OTHER_DEVICES_BATCH = 64


class Readback:
    """A queue of scalars, each of which comes out with its `label`, in order.

    CUDA scalars are copied to pinned memory asynchronously, so those that came before a device-side
    assert can still be read after it.
    """

    def __init__(self) -> None:
        self._pending: deque[tuple[Any, Any]] = deque()
        self._slots: dict[Any, list[Any]] = {}
        self._sent = 0
        self._gpu: Any = None

    def put(self, label: Any, scalar: Any) -> None:
        if scalar.is_cuda:
            self._send(label, scalar)
        elif getattr(scalar, "is_cpu", False) or scalar.device.type == "cpu":
            self._pending.append((label, scalar.item()))
        else:
            # Cloned, since a reduced loss may share, and keep alive, the unreduced one's storage.
            self._pending.append((label, scalar.detach().clone()))

    def _send(self, label: Any, scalar: Any) -> None:
        torch: Any = sys.modules["torch"]
        if is_capturing_graph() or len(self._pending) >= _SLOTS:
            return
        dtype = torch.float64 if scalar.dtype is torch.float64 else torch.float32
        if dtype not in self._slots:
            memory = torch.full((_SLOTS,), _EMPTY, dtype=dtype, device="cpu").pin_memory()
            self._slots[dtype] = list(memory.unbind())
        slot = self._slots[dtype][self._sent % _SLOTS]
        value = scalar.detach()
        if value.dim() or value.dtype is not dtype:
            value = value.reshape(()).to(dtype)
        slot.copy_(value, non_blocking=True)
        self._pending.append((label, slot))
        self._sent += 1
        self._gpu = scalar.device

    def take(self, wait: bool) -> list[tuple[Any, float]]:
        """Returns the scalars that have arrived. With `wait`, first waits for the pending ones."""
        if wait and self._pending and self._gpu is not None:
            self._wait()
        pending, arrived = self._pending, []
        may_block = wait or len(pending) >= _OTHER_DEVICES_BATCH
        while pending:
            label, value = pending[0]
            if type(value) is not float:
                value = _read(value, may_block)
                if value is None:
                    break
            arrived.append((label, value))
            pending.popleft()
        return arrived

    def _wait(self) -> None:
        """Waits for the stream with a timeout, as it may be stuck in a collective."""
        cuda: Any = sys.modules["torch"].cuda
        deadline = time.monotonic() + _PATIENCE_SECONDS
        try:
            if is_capturing_graph():
                return
            while not cuda.current_stream(self._gpu).query() and time.monotonic() < deadline:
                time.sleep(1e-4)
        except RuntimeError:
            return


def _read(tensor: Any, may_block: bool) -> float | None:
    if tensor.device.type != "cpu":
        try:
            return float(tensor) if may_block else None
        except (RuntimeError, TypeError):
            return None
    value = float(tensor.item())
    if value == _EMPTY:
        return None
    tensor.fill_(_EMPTY)
    return value
