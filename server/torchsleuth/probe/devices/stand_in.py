"""Handles each torch call of a program whose CUDA is really the CPU."""

from __future__ import annotations

import re
from typing import Any

import torch

from ..interception import Patches, calls, transport
from ..interception.tensors import storage_of, tensors_in
from . import companions, cuda_module, generators, graphs, parallel
from .agreement import Agreement
from .moves import Moves
from .placement import CPU, Placement, calling_module, is_cuda
from .precision import Precision

# These modules manage devices themselves, and work best when they see the real CPU.
_SEE_REAL_DEVICES = (
    *("torch.utils.checkpoint", "torch.distributed", "torch.nn.parallel", "torch.serialization"),
    *("torch.amp.grad_scaler", "torch.cuda.amp.grad_scaler", "torch.multiprocessing"),
    *("torch.backends", "torch._utils", "torch.utils.data._utils.collate"),
)
_DEVICE_QUESTIONS: dict[str, Any] = {
    ".device": torch.device,
    ".is_cuda": lambda device: True,
    ".is_cpu": lambda device: False,
    "get_device": lambda device: int(device.partition(":")[2]),
}
_PASSED_ON = {
    *("size", "dim", "numel", "len", "stride", "is_contiguous", "is_floating_point", "hash"),
    *("is_complex", "element_size", "data_ptr", "untyped_storage", "storage"),
    *(".shape", ".dtype", ".requires_grad", ".ndim", ".layout", ".is_leaf", ".grad_fn", ".data="),
    *(".is_sparse", ".is_nested", ".is_meta", "_set_grad_enabled", "storage_offset"),
    *(".grad=", "backward"),
}
_LAST_RESULT_ON_CPU = {"_pack_padded_sequence", "_pad_packed_sequence"}


class StandIn:
    def __init__(self, simulated: bool, had_gpu: bool) -> None:
        self.placement = Placement(simulated, had_gpu)
        self._agreement = Agreement(self.placement)
        self._moves = Moves(self.placement)
        self._patches = Patches()
        self._precision = Precision(self.placement, self._patches)
        self._special: dict[str, Any] = {
            **self._moves.methods,
            ".grad": self._gradient,
            "grad": self._gradients,
            "register_hook": self._register_hook,
            "_parse_to": self._parse_move,
            "device": self._make_device,
            "repr": self._represent,
        }
        cuda_module.replace(self.placement, self._patches)
        for part in (companions, generators, graphs, parallel):
            part.adapt(self.placement, self._patches)
        transport.carry("device", self.placement.pretended, self.placement.put)
        calls.set_devices(self._handle)

    def close(self) -> None:
        calls.set_devices(None)
        self._patches.undo()
        self._precision.close()

    def _handle(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        if name in _PASSED_ON:
            return function(*args, **kwargs)
        if name in _DEVICE_QUESTIONS:
            device = self.placement.pretended(args[0])
            if device is None or calling_module().startswith(_SEE_REAL_DEVICES):
                return function(*args, **kwargs)
            return _DEVICE_QUESTIONS[name](device)
        if name in self._special:
            return self._special[name](function, *args, **kwargs)
        device = self._moves.target(name, args, kwargs)
        if kwargs.get("pin_memory"):
            kwargs = self._moves.without_pinning(args, kwargs, device)
        if kwargs.get("generator") is not None and self.placement.simulated:
            self._check_generator(args, kwargs, device)
        if device is not None:
            return self._moves.create(function, args, kwargs, device)
        if not self.placement.simulated:
            return self._precision.run(function, args, kwargs)
        return self._compute(name, function, args, kwargs)

    @property
    def _is_sure(self) -> bool:
        """Whether devices are known. Gradients are made in C++, so in backward they are not."""
        return self.placement.is_known and not calls.in_backward()

    def _check_generator(self, args: Any, kwargs: Any, device: str | None) -> None:
        operands = tensors_in(args) + tensors_in(kwargs.values())
        device = device or next(map(self.placement.of, operands), None)
        if device and self._is_sure and all(tensor.device.type == CPU for tensor in operands):
            generators.check(kwargs["generator"], device)

    def _compute(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        tensors = tensors_in(args) + tensors_in(kwargs.values())
        if not any(map(self.placement.pretended, tensors)):
            return function(*args, **kwargs)
        if self.placement.in_bad_fork:
            raise RuntimeError("CUDA error: initialization error")
        strict = self._is_sure and _is_part_of_torch(function)
        if name.startswith(("_foreach_", "_fused_")):
            return self._compute_each(name, function, args, kwargs, strict)
        if strict:
            self._agreement.check_special(name, args)
        device = self._agreement.result_device(name, tensors, strict)
        result = self._precision.run(function, args, kwargs)
        made = tensors_in([result])
        self._place_new(made[:-1] if name in _LAST_RESULT_ON_CPU else made, tensors, device)
        return result

    def _compute_each(self, name: str, function: Any, args: Any, kwargs: Any, strict: bool) -> Any:
        lists = [tensors_in(value) for value in args if isinstance(value, (list, tuple))]
        groups = [list(group) for group in zip(*filter(None, lists))]
        devices = [self._agreement.result_device(name, group, strict) for group in groups]
        result = function(*args, **kwargs)
        for tensor, group, device in zip(tensors_in([result]), groups, devices):
            self._place_new([tensor], group, device)
        return result

    def _place_new(self, made: list[Any], operands: list[Any], device: str) -> None:
        if device == CPU:
            return
        for tensor in made:
            storage = storage_of(tensor)
            if storage is not None and self.placement.of_storage(storage) is None:
                shared = (storage_of(operand) for operand in operands)
                if all(other is None or other._cdata != storage._cdata for other in shared):
                    self.placement.put_storage(storage, device)

    def _gradient(self, function: Any, tensor: Any) -> Any:
        gradient = function(tensor)
        if gradient is not None:
            self.placement.put(gradient, self.placement.pretended(tensor))
        return gradient

    def _gradients(
        self, function: Any, outputs: Any, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        inputs = (inputs,) if isinstance(inputs, torch.Tensor) else tuple(inputs)
        gradients = function(outputs, inputs, *args, **kwargs)
        for tensor, gradient in zip(inputs, gradients):
            if isinstance(tensor, torch.Tensor) and gradient is not None:
                self.placement.put(gradient, self.placement.pretended(tensor))
        return gradients

    def _register_hook(self, function: Any, tensor: Any, hook: Any) -> Any:
        device = self.placement.pretended(tensor)
        if device is None:
            return function(tensor, hook)

        def place_gradient(gradient: Any) -> Any:
            with calls.unobserved():
                for each in tensors_in([gradient]):
                    self.placement.put(each, device)
            return hook(gradient)

        return function(tensor, place_gradient)

    def _parse_move(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Parses the arguments of `Module.to`. An integer means CUDA, whatever this machine has."""
        if args and type(args[0]) is int:
            args = (f"cuda:{args[0]}", *args[1:])
        if type(kwargs.get("device")) is int:
            kwargs = {**kwargs, "device": f"cuda:{kwargs['device']}"}
        return function(*args, **kwargs)

    def _make_device(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        is_index = len(args) == 1 and isinstance(args[0], int)
        return function("cuda", *args) if is_index else function(*args, **kwargs)

    def _represent(self, function: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        text, device = function(tensor, *args, **kwargs), self.placement.pretended(tensor)
        if not is_cuda(device):
            return text
        ending = r"(,\s+(dtype|grad_fn|requires_grad)=.*)?\)$"
        return re.sub(ending, lambda end: f", device='{device}'{end[0]}", text, count=1, flags=re.S)


def _is_part_of_torch(function: Any) -> bool:
    """Other libraries' operations are not checked, as their device rules are unknown."""
    module = getattr(function, "__module__", None) or "torch"
    return module.partition(".")[0] == "torch" and not module.startswith(
        ("torch._ops", "torch.distributed")
    )
