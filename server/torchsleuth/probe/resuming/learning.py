"""Checks that an edit which silences an error has not also stopped the model from learning."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

from .. import inspection
from ..interception import Patches


class Learning:
    """The weights are those that an optimizer holds. `has_gradients` is None without any."""

    def __init__(self) -> None:
        self._optimizers: Any = weakref.WeakSet()
        self._never_set: set[int] = set()
        self.backward_passes = 0
        self.has_gradients: bool | None = None
        self.has_nan_weights = False

    def install(self, torch: Any) -> None:
        Patches().wrap(torch.optim.Optimizer, "__init__", self._construct)
        Patches().wrap(torch.autograd, "backward", self._backward)

    def _construct(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        with contextlib.suppress(TypeError):
            self._optimizers.add(optimizer)
        # A weight made by `torch.empty` and never used may hold anything.
        self._never_set.update(id(weight) for weight in _weights([optimizer]) if _has_nan(weight))

    def _backward(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        self.backward_passes += 1
        if not self.has_gradients and self._optimizers:
            with inspection.paused():
                weights = _weights(self._optimizers)
                self.has_gradients = any(weight.grad is not None for weight in weights)
        return result

    def check_weights(self) -> None:
        weights = [w for w in _weights(self._optimizers) if id(w) not in self._never_set]
        if weights:
            self.has_nan_weights = any(map(_has_nan, weights))


def _weights(optimizers: Any) -> list[Any]:
    groups = [group for each in list(optimizers) for group in getattr(each, "param_groups", ())]
    return [weight for group in groups for weight in group["params"]]


def _has_nan(weight: Any) -> bool:
    try:
        with inspection.paused():
            return bool(weight.detach().isnan().any())
    except Exception:
        # Lazy, sharded and meta tensors, and those of a device that has died.
        return False
