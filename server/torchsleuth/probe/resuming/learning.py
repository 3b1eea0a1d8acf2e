"""Measures whether the model learns, since some edits silence an error by stopping the learning."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

from .. import inspection
from ..interception import Patches
from ..interception.capture import is_capturing_graph
from ..recording.health import graph
from .digests import digest
from .weights import Weights, own_part

_FOLLOWED_WEIGHTS = 16
_FIRST_PASSES = 4


class Learning:
    """Each flag is None until it can be measured, and is no longer measured once it is true."""

    def __init__(self) -> None:
        self._weights = Weights()
        self._followed: list[tuple[Any, str]] = []
        self._targets: set[float] = set()
        self._is_in_backward = False
        self._backward_passes = 0
        self._has_gradients: bool | None = None
        self._has_moved: bool | None = None
        self._bypasses_wrapper = False
        self._spoiled: str | None = None

    def install(self, torch: Any) -> None:
        self._weights.install(torch)
        Patches().wrap(torch.autograd, "backward", self._backward)

    def before_training(self) -> None:
        if not self._backward_passes and not is_capturing_graph():
            with _quietly():
                self._weights.note_initial()

    def _backward(self, original: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_backward or is_capturing_graph():
            return original(tensors, *args, **kwargs)
        with _quietly():
            self._before(tensors)
        self._is_in_backward = True
        try:
            result = original(tensors, *args, **kwargs)
        finally:
            self._is_in_backward = False
        self._backward_passes += 1
        with _quietly():
            self._after()
        return result

    def _before(self, tensors: Any) -> None:
        is_early = self._backward_passes < _FIRST_PASSES
        if is_early or len(self._targets) == 1:
            for node in graph(tensors if isinstance(tensors, (list, tuple)) else [tensors]):
                if is_early and hasattr(node, "variable"):
                    self._weights.add_leaf(node.variable)
                elif len(self._targets) < 2:
                    self._note_targets(node)

    def _note_targets(self, node: Any) -> None:
        """Reads the targets that a torch loss, or `gather` in a custom loss, saved for backward."""
        name = "_saved_index" if type(node).__name__.startswith("Gather") else "_saved_target"
        if hasattr(type(node), name):
            targets = getattr(node, name).detach()
            ignored = getattr(node, "_saved_ignore_index", None)
            if ignored is not None:
                # torch gives `ignore_index` as an unsigned 64-bit number.
                targets = targets[targets != (ignored - 2**64 if ignored >= 2**63 else ignored)]
            if targets.numel():
                self._targets.update((targets.min().item(), targets.max().item()))

    def _after(self) -> None:
        if not self._has_gradients:
            weights = self._weights.trained()
            reached = [weight for weight in weights if weight.grad is not None]
            if weights and self._has_moved is None:
                self._follow(reached or weights)
            if any(_is_nonzero(weight.grad) for weight in reached):
                self._has_gradients = True
                self._follow([weight for weight in reached if _is_nonzero(weight.grad)])
            elif reached:
                self._has_gradients = False
        if self._backward_passes & (self._backward_passes - 1) == 0:
            self._compare()
            self._bypasses_wrapper = self._weights.bypasses_wrapper()

    def _follow(self, weights: list[Any]) -> None:
        if not self._has_moved:
            spread = weights[:: len(weights) // _FOLLOWED_WEIGHTS + 1]
            self._followed += [(weakref.ref(weight), digest(own_part(weight))) for weight in spread]
            self._has_moved = False

    def _compare(self) -> None:
        alive = ((reference(), before) for reference, before in self._followed)
        if any(w is not None and digest(own_part(w)) != before for w, before in alive):
            self._has_moved, self._followed = True, []

    def take_stock(self) -> None:
        if is_capturing_graph():
            return
        with _quietly():
            self._compare()
            self._spoiled = self._weights.first_spoiled() or self._spoiled

    def facts(self) -> dict[str, Any]:
        return {
            "backward_passes": self._backward_passes,
            "has_optimizer": self._weights.has_optimizer,
            "has_gradients": self._has_gradients,
            "has_moved": self._has_moved,
            "distinct_targets": len(self._targets),
            "bypasses_wrapper": self._bypasses_wrapper,
            "spoiled": self._spoiled,
        }


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Ignores errors from unusual tensors or a crashed device, which only lose a measurement."""
    with inspection.paused(), contextlib.suppress(Exception):
        yield


def _is_nonzero(gradient: Any) -> bool:
    return bool(((gradient._values() if gradient.is_sparse else own_part(gradient)) != 0).any())
