"""Which devices an operation's tensors may be on, and what CUDA says when they are not."""

from __future__ import annotations

from typing import Any

import torch

from ..interception.names import writes_in_place
from ..interception.tensors import tensors_in
from .placement import CPU, LAZY, Placement, is_cuda

_MISMATCH = (
    "Expected all tensors to be on the same device, but found at least two devices, {} and {}!"
)

_MOVES_INDICES = tuple(map(int, torch.__version__.split(".")[:2])) < (1, 13)

# The result follows the first tensor. The others give a shape, are copied, or belong on the CPU.
_FOLLOW_FIRST = {
    *("copy_", "expand_as", "view_as", "reshape_as", "resize_as_", "resize_as", "is_same_size"),
    *("is_set_to", "result_type", "set_", "broadcast_tensors", "atleast_1d", "atleast_2d"),
    *("atleast_3d", "tensor_split", "ctc_loss", "_pad_packed_sequence", "pad_sequence"),
    *("_has_compatible_shallow_copy_type", "module_load", "sparse_coo_tensor", "contains"),
    *("_foreach_copy_", "_amp_update_scale_", "_amp_foreach_non_finite_check_and_unscale_"),
    *("lstm", "gru", "rnn_tanh", "rnn_relu", "getitem", "_pack_padded_sequence", "setitem"),
    *("index_put", "index_put_", "new", "new_tensor", "reduce_ex", "setstate", "deepcopy"),
    "_nested_view_from_jagged",
    # A tensor of one element may stand for a size or a position.
    *("view", "reshape", "expand", "repeat", "tile", "narrow", "split", "chunk", "topk", "roll"),
    *("select", "unflatten", "pad", "interpolate", "one_hot"),
}
# Only here does a CUDA scalar count as an operand. Elsewhere it may be a size or a fill value.
_ARITHMETIC = {
    *("add", "sub", "rsub", "mul", "div", "floor_divide", "remainder", "fmod", "pow", "where"),
    *("maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge", "bitwise_and", "bitwise_or"),
    *("bitwise_xor", "logical_and", "logical_or", "atan2", "mse_loss", "l1_loss"),
}
_JOINING = {"cat", "stack", "hstack", "vstack"}
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
_INDEXING = {"getitem", "setitem", "index_put", "index_put_"}
_CHECKED_ARGUMENT = {
    "embedding": ("index", "index_select"),
    "index_select": ("index", "index_select"),
    "gather": ("index", "gather"),
    "linear": ("mat1", "addmm"),
    "matmul": ("mat2", "mm"),
    "mm": ("mat2", "mm"),
    "bmm": ("mat2", "bmm"),
    "cat": ("tensors", "cat"),
    "stack": ("tensors", "cat"),
    "cross_entropy": ("target", "nll_loss_forward"),
    "nll_loss": ("target", "nll_loss_forward"),
    "binary_cross_entropy": ("target", "binary_cross_entropy"),
}
_MASK = "expected self and mask to be on the same device, but got mask on {1} and self on {0}"
_WINDOW = "stft input and window must be on the same device but got self on {0} and window on {1}"
# Operations with their own message. `{0}` and `{1}` are the first two operands' devices.
_OWN_WORDING = {
    "masked_fill": _MASK,
    "masked_fill_": _MASK,
    "stft": _WINDOW,
    "istft": f"i{_WINDOW}",
    "meshgrid": "meshgrid expects all tensors to have the same device",
    "grid_sample": (
        "grid_sampler(): expected input and grid to be on same device, "
        "but input is on {0} and grid is on {1}"
    ),
}


def legacy_type(tensor: Any, device: str) -> str:
    name = str(tensor.type())
    return name.replace("torch.", "torch.cuda.", 1) if is_cuda(device) else name


class Agreement:
    def __init__(self, placement: Placement) -> None:
        self._of = placement.of

    def result_device(self, name: str, tensors: list[Any], strict: bool) -> str:
        """Returns the result's device. If `strict`, raises for devices that CUDA would not mix."""
        first = self._of(tensors[0])
        if name in _FOLLOW_FIRST or name.startswith("new_") or name.endswith("_like"):
            return first
        if isinstance(tensors[0], LAZY):
            return first
        counted = [first] if tensors[0].dim() or self._binds_number(name, first) else []
        for tensor in tensors[1:]:
            device = self._of(tensor)
            if (
                tensor.dim()
                or name in _JOINING
                or (device != CPU and name.rstrip("_") in _ARITHMETIC)
            ):
                counted.append(device)
        devices = sorted(set(counted), key=lambda device: device == CPU)
        if strict and len(devices) > 1:
            raise RuntimeError(self._wording(name, tensors, counted))
        return devices[0] if devices else CPU

    @staticmethod
    def _binds_number(name: str, device: str) -> bool:
        return device != CPU or name in _JOINING or writes_in_place(name)

    def _wording(self, name: str, tensors: list[Any], devices: list[str]) -> str:
        if name.startswith("conv") and len({is_cuda(self._of(t)) for t in tensors[:2]}) > 1:
            given, weight = (legacy_type(tensor, self._of(tensor)) for tensor in tensors[:2])
            return f"Input type ({given}) and weight type ({weight}) should be the same"
        if name in _OWN_WORDING and self._of(tensors[0]) != self._of(tensors[1]):
            return _OWN_WORDING[name].format(*map(self._of, tensors))
        distinct = list(dict.fromkeys(devices))
        if name not in _CHECKED_ARGUMENT:
            return _MISMATCH.format(*sorted(distinct, key=lambda device: device == CPU))
        argument, kernel = _CHECKED_ARGUMENT[name]
        where = f" (when checking argument for argument {argument} in method wrapper_CUDA_{kernel})"
        return _MISMATCH.format(*distinct) + where

    def check_special(self, name: str, args: Any) -> None:
        """Checks operations with their own device rules, given at least one tensor on CUDA."""
        if name in _INDEXING:
            self._check_indexing(name, args)
        elif name in _RECURRENT:
            self._check_recurrent(args)
        elif name == "_pack_padded_sequence" and self._of(args[1]) != CPU:
            raise RuntimeError(
                "'lengths' argument should be a 1D CPU int64 tensor, "
                f"but got {args[1].dim()}D {self._of(args[1])} Long tensor"
            )

    def _check_indexing(self, name: str, args: Any) -> None:
        home = self._of(args[0])
        masks = (torch.bool, torch.uint8)
        indices = [index for index in tensors_in(args[1:2]) if index.dim() or index.dtype in masks]
        strays = [index for index in indices if index.dim() and self._of(index) not in (CPU, home)]
        if strays and not _MOVES_INDICES:
            raise RuntimeError(
                "indices should be either on cpu "
                f"or on the same device as the indexed tensor ({home})"
            )
        for value in tensors_in(args[2:3]) if indices else ():
            if value.dim() and self._of(value) != home:
                raise RuntimeError(self._wording(name, [], [home, self._of(value)]))

    def _check_recurrent(self, args: Any) -> None:
        is_packed = isinstance(args[3], (list, tuple))
        home = self._of(args[0])
        for role, position in (("parameter", 2 + is_packed), ("hidden", 1 + is_packed)):
            for tensor in tensors_in([args[position]]):
                if self._of(tensor) != home:
                    raise RuntimeError(
                        f"Input and {role} tensors are not at the same device, "
                        f"found input tensor at {home} and {role} tensor at {self._of(tensor)}"
                    )
