"""Hears what a loss over classes is asked to predict, and finds that among a model's inputs."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from ..interception import Patches

if TYPE_CHECKING:
    from .gauge import Gauge

# Each takes the scores, the targets, the classes' weights, the reduction and the ignored label.
_KERNELS = ("cross_entropy_loss", "nll_loss_nd", "nll_loss", "nll_loss2d")
_MOST_LEFT_OFF = 2
_FEWEST_COMPARED = 8
_MATCH, _NO_MATCH = 0.97, 0.9
_KEEPING_PLACES = (
    *("View", "UnsafeView", "Reshape", "Clone", "ToCopy", "Copy", "Transpose", "Permute", "Alias"),
    *("Slice", "LogSoftmax", "Addmm", "Mm", "Div", "Mul", "Tanh", "NativeLayerNorm"),
)


class ClassLoss(NamedTuple):
    """One call of `cross_entropy` or `nll_loss`, with whole numbers for targets."""

    scores: Any
    targets: Any
    ignored: int
    result: Any


def hear_class_losses(gauge: Gauge, torch: Any, hear: Callable[[ClassLoss], None]) -> None:
    """Of those that a backward pass could follow. `hear` runs as the gauge's own work."""
    stage = gauge.stage

    def around(original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        is_heard = stage.is_programs_turn and not stage.is_in_backward
        if is_heard and len(args) > 4 and gauge.name not in stage.faults:
            with stage.measuring(gauge):
                if result.requires_grad and not args[1].is_floating_point():
                    hear(ClassLoss(args[0], args[1], args[4], result))
        return result

    for name in _KERNELS:
        if hasattr(torch._C._nn, name):
            Patches().wrap(torch._C._nn, name, around)
            # TorchScript knows its built-in functions by their identity.
            register = sys.modules["torch.jit._builtins"]._register_builtin
            register(getattr(torch._C._nn, name), f"aten::{name}")


def distance(tokens: Any, targets: Any, ignored: int = -100) -> int | None:
    """How many places on in `tokens` each target stands: 1 for the next token, 0 for its own.

    `targets` may be flattened, and may lack the last places. None if no one distance fits.
    """
    tokens = tokens[None] if tokens.dim() == 1 else tokens
    if tokens.dim() != 2 or not tokens.numel():
        return None
    for is_time_first in (False, True):
        rows = tokens.t() if is_time_first else tokens
        length, rest = divmod(targets.numel(), len(rows))
        if not rest and length and 0 <= rows.shape[1] - length <= _MOST_LEFT_OFF:
            layouts = [targets.reshape(-1, length), targets.reshape(length, -1).t()]
            for wanted in layouts[::-1] if is_time_first else layouts:
                found = _distance_in(rows, wanted.to(rows.device), ignored)
                if found is not None:
                    return found
    return None


def _distance_in(rows: Any, wanted: Any, ignored: int) -> int | None:
    shares = []
    for places in range(5):
        later = rows[:, places : places + wanted.shape[1]]
        compared = wanted[:, : later.shape[1]]
        counts = compared != ignored
        total = int(counts.sum())
        if total < _FEWEST_COMPARED and places < 3:
            return None
        shares.append(int(((later == compared) & counts).sum()) / max(total, _FEWEST_COMPARED))
    best = shares.index(max(shares))
    # In a text that repeats itself, several distances fit.
    return best if shares[best] >= _MATCH and max(shares[:best], default=0) < _NO_MATCH else None


def starts_late(scores: Any) -> bool:
    """Whether the first places were cut off the scores, which `distance` does not allow for."""
    nodes = [scores.grad_fn]
    for node in nodes:
        kind = type(node).__name__.partition("Backward")[0]
        if kind == "Slice" and getattr(node, "_saved_start", None) != 0:
            return True
        if kind in _KEEPING_PLACES and len(nodes) < 48:
            nodes += [earlier for earlier, _ in node.next_functions]
    return False
