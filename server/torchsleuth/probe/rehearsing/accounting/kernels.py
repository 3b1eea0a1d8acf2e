"""Discounts memory that the CPU allocates while standing in for a GPU, where a GPU would not."""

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

    If it `is_widened`, its float32 tensors would be half precision on a GPU. `scores` are the query
    and key lengths of an attention, whose score matrix a fused kernel never allocates.
    """

    is_widened: bool = False
    scores: tuple[int, ...] = ()

    def is_copy(self, operation: Any) -> bool:
        """Whether the operation only makes a copy of its first operand that a GPU would not."""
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
        # Hooked in the dispatcher, to also see calls from TorchScript and torch's own layers.
        self._library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns that a kernel is overridden.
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
        """Runs attention as one region, since the CPU lacks fused kernels, as for dropout."""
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
