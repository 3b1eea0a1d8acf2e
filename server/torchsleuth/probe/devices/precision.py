"""Half precision as CUDA has it: autocast, the gradient scaler, and kernels that a CPU lacks."""

from __future__ import annotations

import contextlib
import functools
import re
import warnings
from typing import Any, Callable

import torch
import torch.utils.checkpoint

from ..interception import Patches
from ..interception.names import name_of, writes_in_place
from ..interception.tensors import tensors_in
from .placement import CPU, Placement, calling_module

_HAS_AUTOCAST = hasattr(torch, "get_autocast_dtype")
_HALVES = (torch.float16, torch.bfloat16)
_CASTABLE = (*_HALVES, torch.float32)
_HALF_UNSUPPORTED = re.compile(
    r"not implemented for '(Half|BFloat16)'|Unsupported dtype Half"
    r"|could not create a primitive|DNNL does not support"
)

# Autocast runs `NARROWED` in half precision, and `PROMOTED` in its operands' widest type. Every
# other operation that it knows runs in single precision, except `_REFUSED`, which raises.
NARROWED = {
    *("_convolution", "convolution", "conv1d", "conv2d", "conv3d", "conv_tbc", "conv_transpose1d"),
    *("conv_transpose2d", "conv_transpose3d", "prelu", "addmm", "addmv", "addr", "addbmm", "mm"),
    *("matmul", "einsum", "mv", "linalg_vecdot", "linear", "baddbmm", "bmm", "chain_matmul"),
    *("linalg_multi_dot", "_thnn_fused_lstm_cell", "_thnn_fused_gru_cell", "lstm_cell", "gru_cell"),
    *("rnn_tanh_cell", "rnn_relu_cell", "_scaled_dot_product_flash_attention"),
    "scaled_dot_product_attention",
}
PROMOTED = {
    *("addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "grid_sampler"),
    *("index_put", "tensordot", "scatter_add"),
}
_REFUSED = "binary_cross_entropy"
# On a GPU these reach autocast through cuDNN.
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


class Precision:
    """Replaces autocast's CUDA kernels in torch's dispatcher, since they ignore CPU tensors.

    In the dispatcher they also see the inner operations of a composite call, as on a GPU.
    """

    def __init__(self, placement: Placement, patches: Patches) -> None:
        self._placement = placement
        self._kernels: Any = None
        if _HAS_AUTOCAST:
            patches.wrap(torch.autocast, "__init__", self._build_autocast)
            patches.wrap(torch.amp.GradScaler, "__init__", self._build_scaler)
            patches.wrap(torch.utils.checkpoint, "_infer_device_type", _device_of_autocast)

    def close(self) -> None:
        if self._kernels is not None:
            self._kernels._destroy()

    def run(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Runs a call that is meant for CUDA, or that may be."""
        if not self._is_autocast(args):
            return _run_somehow(function, args, kwargs)
        if self._kernels is None:
            self._kernels = _replace_kernels()
        with torch._C._IncludeDispatchKeyGuard(torch._C.DispatchKey.AutocastCUDA):
            return _run_somehow(function, args, kwargs)

    def _is_autocast(self, args: Any) -> bool:
        if not (_HAS_AUTOCAST and torch.is_autocast_enabled("cuda")):
            return False
        # A program that has chosen the CPU stays in single precision, as it would there.
        return self._placement.initialized or any(t.dtype in _HALVES for t in tensors_in(args))

    def _build_autocast(
        self,
        original: Any,
        region: Any,
        device_type: Any,
        dtype: Any = None,
        enabled: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        is_nested = not self._placement.simulated and torch.is_autocast_enabled("cuda")
        if is_nested and device_type == CPU and not calling_module().startswith("torch."):
            # The program took the device type from a tensor that would be on CUDA.
            device_type = "cuda"
        original(region, device_type, dtype, enabled and device_type != "cuda", *args, **kwargs)
        if device_type == "cuda":
            region._enabled = enabled

    def _build_scaler(
        self, original: Any, scaler: Any, device: Any = "cuda", *args: Any, **kwargs: Any
    ) -> None:
        has_cuda = self._placement.claims_gpu or self._placement.initialized
        is_ours = has_cuda and str(device).startswith("cuda")
        original(scaler, CPU if is_ours else device, *args, **kwargs)


def _device_of_autocast(original: Any, *args: Any) -> Any:
    """Makes checkpointing recompute under CUDA's autocast, though its inputs are on the CPU."""
    return "cuda" if torch.is_autocast_enabled("cuda") else original(*args)


def _replace_kernels() -> Any:
    known = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")
    names = [name[len("aten::") :] for name in known if name.startswith("aten::")]
    names += [f"{name}.{overload}" for name in _RECURRENT for overload in ("input", "data")]
    kernels = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns that a kernel is overridden.
        for full_name in names:
            name, _, overload = full_name.partition(".")
            if name != _REFUSED:
                operation = getattr(getattr(torch.ops.aten, name), overload or "default")
                kernel = functools.partial(_autocast, _policy(name), operation)
                kernels.impl(full_name, kernel, "AutocastCUDA")
    return kernels


def _policy(name: str) -> Callable[[Any, Any, Any], Any]:
    if name in NARROWED or name in _RECURRENT:
        return _in_half
    return _in_widest if name in PROMOTED else _in_single


def _autocast(policy: Any, operation: Any, *args: Any, **kwargs: Any) -> Any:
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCUDA)
    with torch._C._ExcludeDispatchKeyGuard(keys):
        return policy(operation, args, kwargs)


def _in_single(operation: Any, args: Any, kwargs: Any) -> Any:
    return operation(*_cast(args, _HALVES, torch.float32), **kwargs)


def _in_widest(operation: Any, args: Any, kwargs: Any) -> Any:
    is_wide = any(tensor.dtype == torch.float32 for tensor in tensors_in(args))
    return _in_single(operation, args, kwargs) if is_wide else operation(*args, **kwargs)


def _in_half(operation: Any, args: Any, kwargs: Any) -> Any:
    """Rounds the operands and the result, but accumulates in single precision, as a GPU does.

    Real half-precision arithmetic is many times slower on most CPUs.
    """
    half = torch.get_autocast_dtype("cuda")
    args = _cast(args, _CASTABLE, half)
    operands = [tensor for tensor in tensors_in(args) if tensor.is_floating_point()]
    if any(tensor.dtype != half for tensor in operands):
        return operation(*args, **kwargs)
    return summed_in_single(operation, args, kwargs, operands)


def summed_in_single(operation: Any, args: Any, kwargs: Any, operands: list[Any]) -> Any:
    """A rehearsal does not count this function's copies, since a GPU would not make them."""
    half = torch.get_autocast_dtype("cuda")
    if len(operands) > 1 and all(tensor.requires_grad for tensor in operands):
        # `leaky_relu` with slope 1 is the identity, but saves its operand for backward as the real
        # operation would. Autograd then still detects a later in-place change.
        args = _each(args, (half,), lambda tensor: torch.nn.functional.leaky_relu(tensor, 1.0))
    return _cast(_in_single(operation, args, kwargs), (torch.float32,), half)


def _run_somehow(function: Any, args: Any, kwargs: Any) -> Any:
    """Runs a call, in single precision if the CPU lacks a kernel for half."""
    try:
        return function(*args, **kwargs)
    except RuntimeError as error:
        if not _HALF_UNSUPPORTED.search(str(error)):
            raise
    operands = tensors_in([args, list(kwargs.values())])
    narrow = next((t.dtype for t in operands if t.dtype in _HALVES), torch.float32)
    kwargs = {key: _cast(value, _HALVES, torch.float32) for key, value in kwargs.items()}
    with getattr(torch._C, "_DisableAutocast", contextlib.nullcontext)():
        result = _in_single(function, args, kwargs)
    if writes_in_place(name_of(function)) and isinstance(result, torch.Tensor):
        return args[0].copy_(result)
    return _cast(result, (torch.float32,), narrow)


def _cast(value: Any, dtypes: tuple[Any, ...], target: Any) -> Any:
    return _each(value, dtypes, lambda tensor: tensor.to(target))


def _each(value: Any, dtypes: tuple[Any, ...], change: Callable[[Any], Any]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value) if value.dtype in dtypes else value
    if isinstance(value, (list, tuple)):
        return type(value)([_each(item, dtypes, change) for item in value])
    return value
