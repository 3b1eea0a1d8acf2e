"""Emulates CUDA graphs by recording their kernels and running them again on the same memory."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import torch

from ..interception import Patches, calls
from ..interception.tensors import tensors_in
from .placement import Placement

_IS_RECENT = hasattr(torch, "compile")
_Mode: Any = (
    import_module("torch.utils._python_dispatch").TorchDispatchMode if _IS_RECENT else object
)


def adapt(placement: Placement, patches: Patches) -> None:
    if not _IS_RECENT:
        return
    _Graph.placement = placement
    patches.set(torch.cuda, "CUDAGraph", _Graph)
    patches.set(torch.cuda, "graph", _capturing)
    patches.set(torch.cuda, "graph_pool_handle", lambda: None)
    patches.set(torch.cuda, "make_graphed_callables", lambda callables, *_, **__: callables)
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.optim."):
            patches.set(module, "_get_capturable_supported_devices", _capturable_devices)


def _capturable_devices(supports_xla: bool = True) -> list[str]:
    """TorchScript compiles this along with the optimizers."""
    return ["cuda", "cpu"]


class _Graph(_Mode):  # type: ignore[misc]
    placement: Placement

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.reset()

    def reset(self) -> None:
        self._kernels: list[Any] = []
        self._overwritten: list[tuple[Any, Any]] = []

    def pool(self) -> None:
        return None

    def capture_begin(self, *args: Any, **kwargs: Any) -> None:
        self.placement.initialize()
        self.placement.is_capturing = True
        self.__enter__()

    def capture_end(self) -> None:
        self.__exit__(None, None, None)
        self.placement.is_capturing = False
        with _bare():
            while self._overwritten:  # Undoes the writes: on a GPU, capturing runs nothing.
                tensor, before = self._overwritten.pop()
                tensor.copy_(before)

    def replay(self) -> None:
        with _bare():
            for kernel, args, kwargs, outputs in self._kernels:
                for output, value in zip(outputs, tensors_in([kernel(*args, **kwargs)])):
                    output.copy_(value)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        only_looks = func.is_view or torch.Tag.inplace_view in func.tags
        if only_looks or func.namespace == "profiler":
            return func(*args, **kwargs)
        with calls.unobserved():
            written = _frozen(_written(func, args, kwargs))
            self._overwritten += [(tensor, tensor.clone()) for tensor in written]
            result = func(*args, **kwargs)
            outputs = tensors_in([result])
            self._kernels.append((func, *_frozen((args, kwargs, outputs))))
        return result


@contextlib.contextmanager
def _capturing(cuda_graph: _Graph, *args: Any, **kwargs: Any) -> Iterator[None]:
    cuda_graph.capture_begin()
    try:
        yield
    finally:
        cuda_graph.capture_end()


def _frozen(value: Any) -> Any:
    """Detaches tensors, since the originals may later be given another shape or storage."""
    return torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, value)


def _written(kernel: Any, args: Any, kwargs: Any) -> list[Any]:
    declared = kernel._schema.arguments
    given = {**dict(zip((argument.name for argument in declared), args)), **kwargs}
    changed = (each for each in declared if each.alias_info and each.alias_info.is_write)
    return tensors_in(given.get(argument.name) for argument in changed)


@contextlib.contextmanager
def _bare() -> Iterator[None]:
    with calls.unobserved(), torch.no_grad():
        yield
