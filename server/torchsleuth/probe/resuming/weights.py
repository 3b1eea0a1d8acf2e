"""Finds all of a model's state, however it is updated, and tells whether any has turned to NaN."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from typing import Any

from ..interception import Patches
from ..recording.health import local_part
from .register import Register, own_tensors


class Weights(Register):
    """The weights of all layers and optimizers, and the leaves that a backward pass has reached."""

    def __init__(self) -> None:
        super().__init__()
        self._leaves: Any = weakref.WeakValueDictionary()
        self._finite_at_first: dict[int, bool] = {}
        self._called: Any = weakref.WeakValueDictionary()
        self.has_optimizer = False

    def install(self, torch: Any) -> None:
        super().install(torch)
        Patches().wrap(torch.optim.Optimizer, "__init__", self._make_optimizer)
        Patches().wrap(torch.nn.parallel.DistributedDataParallel, "forward", self._call_wrapper)

    def _make_optimizer(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        self.add_optimizer(optimizer)
        self.has_optimizer = True

    def _call_wrapper(self, original: Any, wrapper: Any, *args: Any, **kwargs: Any) -> Any:
        if sys.modules["torch"].is_grad_enabled():
            self._called[id(wrapper)] = wrapper
        return original(wrapper, *args, **kwargs)

    def bypasses_wrapper(self) -> bool:
        """Whether a model is trained without calling its `DistributedDataParallel` wrapper."""
        idle = [m for m in self.modules if "reducer" in vars(m) and id(m) not in self._called]
        learning = {id(weight) for weight in self.trained() if weight.grad is not None}
        return any(id(weight) in learning for wrapper in idle for weight in wrapper.parameters())

    def add_leaf(self, leaf: Any) -> None:
        self._leaves[id(leaf)] = leaf

    def trained(self) -> list[Any]:
        """Returns the optimizers' weights, or else the leaves that the loss has reached."""
        # Not `held`, which may run a property of the program's.
        groups = [group for each in self.optimizers for group in vars(each).get("param_groups", ())]
        return [weight for group in groups for weight in group["params"]] or list(
            self._leaves.values()
        )

    def _named(self) -> Iterator[tuple[str, Any]]:
        for module in self.modules:
            for name, tensor in own_tensors(module).items():
                yield f"`{type(module).__name__}.{name}`", tensor
        for weight in self.trained():
            yield "A weight", weight

    def note_initial(self) -> None:
        """Notes which tensors start out non-finite, as masks and `torch.empty` results may."""
        for _, tensor in self._named():
            if not self._finite_at_first.get(id(tensor)):
                self._finite_at_first[id(tensor)] = not _holds(tensor, infinities=True)

    def first_spoiled(self) -> str | None:
        for name, tensor in self._named():
            was_finite = self._finite_at_first.get(id(tensor))
            if was_finite is not False and _holds(tensor, infinities=bool(was_finite)):
                return name
        # Uninitialized memory is never all NaN, but the checkpoint of a diverged run is.
        return "A weight" if any(map(_is_all_nan, self.trained())) else None


def own_part(tensor: Any) -> Any:
    """Returns this rank's part as a plain, detached tensor."""
    return local_part(tensor).detach().as_subclass(sys.modules["torch"].Tensor)


def _is_all_nan(tensor: Any) -> bool:
    return tensor.numel() > 1 and _holds(tensor, False) and bool(own_part(tensor).isnan().all())


def _holds(tensor: Any, infinities: bool) -> bool:
    """Whether the tensor holds a NaN or, with `infinities`, an infinity."""
    try:
        values = own_part(tensor)
        return bool(~values.isfinite().all() if infinities else values.isnan().any())
    except Exception:
        # Raised for lazy and meta tensors, and by a device that has crashed.
        return False
