"""Observes the targets that are given to classification losses."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from ..interception import Patches

if TYPE_CHECKING:
    from .gauge import Gauge

# Each takes the scores, the targets, the classes' weights, the reduction and the ignored label.
_KERNELS = ("cross_entropy_loss", "nll_loss_nd", "nll_loss", "nll_loss2d")
_KEEPING_PLACES = (
    *("View", "UnsafeView", "Reshape", "Clone", "ToCopy", "Copy", "Transpose", "Permute", "Alias"),
    *("Slice", "LogSoftmax", "Neg", "Addmm", "Mm", "Div", "Mul", "Tanh", "NativeLayerNorm"),
)


class ClassLoss(NamedTuple):
    """One call of `cross_entropy` or `nll_loss` with integer targets, or of `gather`.

    `gather` cannot take an ignore index, so programs replace those labels with a `filler`.
    """

    scores: Any
    targets: Any
    ignored: int
    result: Any
    filler: int | None = None


def hear_class_losses(gauge: Gauge, torch: Any, hear: Callable[[ClassLoss], None]) -> None:
    """Calls `hear`, as the gauge's own work, for each such loss that requires a gradient."""
    stage = gauge.stage

    def around(read: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if gauge.may_measure and not stage.is_in_backward:
            with stage.measuring(gauge):
                loss = read(result, args, kwargs) if result.requires_grad else None
                if loss:
                    hear(loss)
        return result

    functions = [(torch._C._nn, name, _of_kernel) for name in _KERNELS]
    for owner, name, read in (*functions, (torch, "gather", _of_gather)):
        if hasattr(owner, name):
            Patches().wrap(owner, name, partial(around, read))
            # TorchScript knows its built-in functions by their identity.
            register = sys.modules["torch.jit._builtins"]._register_builtin
            register(getattr(owner, name), f"aten::{name}")
    Patches().wrap(torch.Tensor, "gather", partial(around, _of_gather))


def _of_kernel(result: Any, args: Any, kwargs: Any) -> ClassLoss | None:
    is_plain = len(args) > 4 and not args[1].is_floating_point()
    return ClassLoss(args[0], args[1], args[4], result) if is_plain else None


def _of_gather(result: Any, args: Any, kwargs: Any) -> ClassLoss | None:
    """Recognises a hand-written loss that gathers one log-probability for each position."""
    given = {**dict(zip(("input", "dim", "index"), args)), **kwargs}
    scores, index = given["input"], given["index"]
    if index.dim() != 3 or index.shape[2] != 1 or given["dim"] not in (2, -1):
        return None
    node = scores.grad_fn
    while _kind(node) in ("Neg", "Slice", "View", "ToCopy", "Clone"):
        node = node.next_functions[0][0]
    if _kind(node) != "LogSoftmax":
        return None
    return ClassLoss(scores.transpose(1, 2), index[..., 0], -100, result, filler=0)


def _kind(node: Any) -> str:
    return type(node).__name__.partition("Backward")[0]


def starts_late(scores: Any) -> bool:
    """Whether the scores' first positions were sliced off, which would distort the shift."""
    nodes = [scores.grad_fn]
    for node in nodes:
        kind = _kind(node)
        if kind == "Slice" and getattr(node, "_saved_start", None) != 0:
            return True
        if kind in _KEEPING_PLACES and len(nodes) < 48:
            nodes += [earlier for earlier, _ in node.next_functions]
    return False
