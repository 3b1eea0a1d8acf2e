"""Remembers which device each storage pretends to be on."""

from __future__ import annotations

import numbers
import os
import sys
from typing import Any

import torch

from ..interception import calls, is_own_file
from ..interception.tensors import StorageNotes, storage_of

CPU = "cpu"
LAZY: Any = getattr(torch.nn.parameter, "UninitializedTensorMixin", ())
_IN_FORK = (
    "Cannot re-initialize CUDA in forked subprocess. "
    "To use CUDA with multiprocessing, you must use the 'spawn' start method"
)


class Placement:
    """Devices are strings here, and CUDA ones always have their index.

    Unless `simulated`, nothing is remembered, so everything reads as being on the CPU.
    """

    def __init__(self, simulated: bool, had_gpu: bool) -> None:
        self.simulated = simulated
        self.claims_gpu = simulated or had_gpu
        self.current_index = 0
        self.is_capturing = False
        # False once a library that sees the real CPU may have moved tensors without our knowing.
        self.is_known = True
        self.default: str | None = None
        self._notes: StorageNotes[str] = StorageNotes()
        self._initialized_in: int | None = None

    @property
    def initialized(self) -> bool:
        return self._initialized_in is not None

    @property
    def in_bad_fork(self) -> bool:
        return self.simulated and self._initialized_in not in (None, os.getpid())

    def initialize(self) -> None:
        if self.in_bad_fork:
            raise RuntimeError(_IN_FORK)
        self._initialized_in = os.getpid()

    def resolve(self, device: Any) -> str | None:
        """The device that an argument names, or None if it names none."""
        if isinstance(device, numbers.Integral) and not isinstance(device, bool):
            return f"cuda:{device}"
        if not isinstance(device, (str, torch.device)):
            return None
        name = str(device)
        if name == "cuda":
            return f"cuda:{self.current_index}"
        return CPU if name.startswith("cpu:") else name

    def pretended(self, tensor: Any) -> str | None:
        return self.of_storage(_storage_of(tensor))

    def of(self, tensor: Any) -> str:
        return self.pretended(tensor) or CPU

    def of_storage(self, storage: Any) -> str | None:
        return self._notes.get(storage)

    def put(self, tensor: Any, device: str | None) -> None:
        self.put_storage(_storage_of(tensor), device)

    def put_storage(self, storage: Any, device: str | None) -> None:
        if self.simulated and is_cuda(device) and self._notes.get(storage) != device:
            self._notes.set(storage, str(device))


def _storage_of(tensor: Any) -> Any:
    if not isinstance(tensor, LAZY):
        return storage_of(tensor)
    with calls.unobserved():  # A lazy tensor refuses nearly every call until it has a shape.
        return storage_of(tensor)


def is_cuda(device: str | None) -> bool:
    return device is not None and device.startswith("cuda")


def calling_frame() -> Any:
    """Returns the frame that made the intercepted call."""
    frame: Any = sys._getframe(1)
    while frame.f_back and (
        is_own_file(frame.f_code.co_filename)
        or frame.f_globals.get("__name__") == "torch.overrides"
    ):
        frame = frame.f_back
    return frame


def calling_module() -> str:
    return str(calling_frame().f_globals.get("__name__"))
