"""Where the CPU that stands in for a GPU allocates what the GPU's kernels would not."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import torch

from ...devices import precision
from ...interception import Patches, calls

_aten = torch.ops.aten
_COPIES = (_aten._to_copy.default, _aten.leaky_relu.default, _aten.leaky_relu_backward.default)
_HALVES = (torch.float16, torch.bfloat16)


class Region(NamedTuple):
    """Operations that are one kernel on a GPU, with their backward passes.

    If it `is_widened`, single precision stands for half. `scores` are the lengths of the queries
    and the keys of an attention, whose matrix a fused kernel never holds.
    """

    is_widened: bool = False
    scores: tuple[int, ...] = ()

    def is_copy(self, operation: Any) -> bool:
        """Whether its result stands for its first operand."""
        return self.is_widened and operation in _COPIES

    def size_of(self, tensor: Any, size: int) -> int:
        if self.scores and tensor.dim() > 2 and tuple(sorted(tensor.shape[-2:])) == self.scores:
            return 0
        return size // 2 if self.is_widened and tensor.dtype == torch.float32 else size


class Kernels:
    """`region` is the one that is running, if any."""

    def __init__(self) -> None:
        self.region: Region | None = None
        self._library: Any = None

    def install(self) -> None:
        Patches().wrap(precision, "summed_in_single", self._widened)
        # In the dispatcher, where calls from TorchScript and from torch's own layers come too.
        self._library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That a kernel is being overridden.
            self._library.impl("scaled_dot_product_attention", self._attend, "AutogradCPU")

    def _within(self, region: Region | None, function: Any, *args: Any, **kwargs: Any) -> Any:
        before, self.region = self.region, region
        try:
            return function(*args, **kwargs)
        finally:
            self.region = before

    def _widened(self, original: Any, *args: Any) -> Any:
        return self._within(Region(is_widened=True), original, *args)

    def _attend(self, query: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
        """The CPU has no fused kernel with dropout, for one."""
        region = self.region
        with calls.unobserved():
            if query.dim() == 4 and query.dtype != torch.float64 and not query.is_nested:
                shorter, longer = sorted((query.size(2), key.size(-2)))
                scores = () if query.size(3) in (shorter, longer) else (shorter, longer)
                is_widened = query.dtype in _HALVES or bool(region and region.is_widened)
                region = Region(is_widened, scores)
            plain = _aten.scaled_dot_product_attention.default._op_dk
            composite = torch._C.DispatchKey.CompositeImplicitAutograd
            return self._within(region, plain, composite, query, key, *args, **kwargs)
