"""The calls that name a device: `.to()`, `.cuda()`, `.type()` and every `device=`."""

from __future__ import annotations

import sys
from typing import Any

import torch

from ..interception.tensors import storage_of, tensors_in
from .agreement import legacy_type
from .placement import CPU, LAZY, Placement, is_cuda

_KEEP_DEVICE_OF_DATA = {"tensor", "as_tensor", "asarray"}
_FACTORIES = {
    *("empty", "empty_strided", "ones", "zeros", "full", "eye", "arange", "range", "linspace"),
    *("logspace", "rand", "randn", "randint", "randperm", "scalar_tensor", "tril_indices"),
    *("triu_indices", "hann_window", "hamming_window", "bartlett_window", "blackman_window"),
    *("kaiser_window", "fft_fftfreq", "fft_rfftfreq", *_KEEP_DEVICE_OF_DATA),
}


class Moves:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self.methods: dict[str, Any] = {
            "to": self._to,
            "cuda": self._cuda,
            "cpu": self._cpu,
            "type": self._type,
            "type_as": self._type_as,
            "pin_memory": self._pin_memory,
            "numpy": self._numpy,
            "__array__": self._numpy,
        }

    def _arrive(self, source: Any, result: Any, device: str) -> Any:
        """Places `result` on `device`. A move always copies, as it does between real devices."""
        if is_cuda(device):
            self._placement.initialize()
        if not self._placement.simulated:
            return result
        if isinstance(source, LAZY):
            result.data = torch.empty(0, dtype=result.dtype, device=CPU)
        elif self._placement.of(source) != device and _share_memory(source, result):
            result = result.clone()
        self._placement.put(result, device)
        return result

    def _to(self, function: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else kwargs.get("other", kwargs.get("tensor"))
        if isinstance(first, torch.Tensor):
            return self._arrive(
                tensor, function(tensor, *args, **kwargs), self._placement.of(first)
            )
        device = self._placement.resolve(kwargs.get("device", first))
        if is_cuda(device) and "device" in kwargs:
            kwargs["device"] = CPU
        elif is_cuda(device):
            args = (CPU, *args[1:])
        result = function(tensor, *args, **kwargs)
        if result.device.type != CPU:
            return result
        return self._arrive(tensor, result, device or self._placement.of(tensor))

    def _cuda(self, function: Any, tensor: Any, device: Any = None, *_: Any, **options: Any) -> Any:
        layout = {key: options[key] for key in options.keys() & {"memory_format"}}
        target = self._placement.resolve("cuda" if device is None else device)
        if not is_cuda(target):
            raise RuntimeError("Invalid device, must be cuda device")
        return self._arrive(tensor, tensor.to(CPU, **layout), str(target))

    def _cpu(self, function: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        self.note_wanted_on_host(tensor)
        return self._arrive(tensor, function(tensor, *args, **kwargs), CPU)

    def note_wanted_on_host(self, tensor: Any) -> None:
        """A hook that a rehearsal replaces, to learn that the program wants a tensor's values."""

    def _type(
        self, function: Any, tensor: Any, dtype: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        device = self._placement.of(tensor)
        if dtype is None:
            return legacy_type(tensor, device)
        if not isinstance(dtype, torch.dtype):
            name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
            if ".cuda." not in name:
                device = CPU
            else:
                dtype = name.replace(".cuda.", ".")
                device = device if is_cuda(device) else str(self._placement.resolve("cuda"))
        return self._arrive(tensor, function(tensor, dtype, *args, **kwargs), device)

    def _type_as(self, function: Any, tensor: Any, other: Any) -> Any:
        return self._arrive(tensor, function(tensor, other), self._placement.of(other))

    def _pin_memory(self, function: Any, tensor: Any, *_: Any, **options: Any) -> Any:
        device = self._placement.of(tensor)
        if device != CPU:
            name = legacy_type(tensor, device)
            raise RuntimeError(f"cannot pin '{name}' only dense CPU tensors can be pinned")
        return tensor.clone()

    def without_pinning(self, args: Any, kwargs: Any, device: str | None) -> Any:
        """Turns `pin_memory=True` off in a call's arguments, as pinning needs a real GPU."""
        device = device or next(map(self._placement.of, tensors_in(args[:1])), None)
        if self._placement.simulated and is_cuda(device):
            raise RuntimeError("Only dense CPU tensors can be pinned")
        return {**kwargs, "pin_memory": False}

    def _numpy(self, function: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        device = self._placement.of(tensor)
        if device != CPU and not kwargs.get("force"):
            raise TypeError(
                f"can't convert {device} device type tensor to numpy. "
                "Use Tensor.cpu() to copy the tensor to host memory first."
            )
        self.note_wanted_on_host(tensor)
        array = function(tensor, *args, **kwargs)
        return array if device == CPU else array.copy()

    def target(self, name: str, args: Any, kwargs: Any) -> str | None:
        """The device that a call creates its result on, if the call itself decides that."""
        device = self._placement.resolve(kwargs.get("device"))
        if device is None and name == "normal" and not tensors_in([args, list(kwargs.values())]):
            return self._placement.default or CPU
        if device is not None or name not in _FACTORIES:
            return device
        default = getattr(sys.modules.get("torch.utils._device"), "CURRENT_DEVICE", None)
        if default is not None:
            return self._placement.resolve(default)
        source = args[0] if args and name in _KEEP_DEVICE_OF_DATA else kwargs.get("out")
        if isinstance(source, torch.Tensor):
            return self._placement.of(source) if source.device.type == CPU else None
        return self._placement.default or CPU

    def create(self, function: Any, args: Any, kwargs: Any, device: str) -> Any:
        if is_cuda(device):
            self._placement.initialize()
            kwargs = {**kwargs, "device": CPU}
        result = function(*args, **kwargs)
        if not isinstance(result, torch.Tensor) or result.device.type != CPU:
            return result
        sources = tensors_in(args[:1])
        if sources and _share_memory(sources[0], result):
            return self._arrive(sources[0], result, device)
        if is_cuda(device) and args and hasattr(args[0], "__array_interface__"):
            # The result may share the array's memory, which a CUDA tensor never does.
            result = result.detach().clone().requires_grad_(result.requires_grad)
        self._placement.put(result, device)
        return result


def _share_memory(first: Any, second: Any) -> bool:
    one, other = storage_of(first), storage_of(second)
    return one is not None and other is not None and one._cdata == other._cdata
