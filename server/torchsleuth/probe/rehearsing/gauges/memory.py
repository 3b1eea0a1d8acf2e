"""Measures the GPU memory that the program would use: at its peak, and its growth per turn."""

from __future__ import annotations

import contextlib
import weakref
from typing import TYPE_CHECKING, Any

from ...interception import Patches
from ...resuming.register import own_tensors
from ...tracking.loops import first_tensor
from ..accounting.ledger import GRADIENTS, STATE, WEIGHTS, Site
from ..gauge import Gauge, ModuleCall

if TYPE_CHECKING:
    from ..accounting.accountant import Accountant

# Weights are labelled again in each of these first steps: wrappers and lazy layers replace them.
_FIRST_STEPS = 3


class MemoryGauge(Gauge):
    name = "memory"
    _accountant: Accountant | None = None

    def install(self, torch: Any) -> None:
        if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 2):
            # Before torch 2.2 a storage has no lasting Python object whose release could be seen.
            return
        from ..accounting.accountant import Accountant

        self._torch = torch
        self._loaders: Any = weakref.WeakKeyDictionary()
        self._loader: tuple[int, Site] | None = None
        self._has_weights: dict[int, bool] = {}
        self._accountant = Accountant(self)
        self._accountant.install()
        data = torch.utils.data.dataloader
        Patches().wrap(data.DataLoader, "__init__", self._make_loader)
        Patches().wrap(data._BaseDataLoaderIter, "__init__", self._start_loader)
        Patches().wrap(data._BaseDataLoaderIter, "__next__", self._draw)
        # If memory runs out after all, this is the process that the kernel ends.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", 0) as file:
            file.write(b"1000")

    def _make_loader(self, original: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        with self.stage.measuring(self):
            self._loaders[loader] = _site(self.stage.cast.stack())

    def _start_loader(self, original: Any, iterator: Any, loader: Any) -> None:
        original(iterator, loader)
        with self.stage.measuring(self):
            size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
            if type(size) is int:
                self._loaders[iterator] = (size, self._loaders.get(loader, ()))

    def _draw(self, original: Any, iterator: Any) -> Any:
        batch = original(iterator)
        if self.stage.is_programs_turn:
            self._loader = self._loaders.get(iterator)
        return batch

    def before_call(self, call: ModuleCall) -> None:
        accountant = self._accountant
        if call.parent is not None or accountant is None or self.stage.is_in_backward:
            return
        from ..accounting.accountant import Forward

        if id(call.module) not in self._has_weights:
            self._has_weights[id(call.module)] = self._label_weights(call.module.modules())
        accountant.forward, accountant.growths.depth = None, len(self.stage.tracker.stack)
        if self._has_weights[id(call.module)]:
            given = first_tensor([*call.args, *call.kwargs.values()])
            rows = int(given.shape[0]) if given is not None and given.shape else 0
            accountant.forward = Forward(accountant.site(), rows, self._loader)

    def after_call(self, call: ModuleCall) -> None:
        if call.parent is None and self._accountant:
            self._accountant.forward = None

    def after_backward(self, losses: list[Any]) -> None:
        if self._accountant and self.stage.tracker.step < _FIRST_STEPS:
            self._label_weights(self.stage.cast.modules)
        self._label_gradients()

    def after_update(self, optimizer: Any) -> None:
        if self._accountant:
            self._label_state(optimizer)

    def _label(self, tensor: Any, kind: str, owner: Site) -> None:
        entry = self._accountant.entry_of(tensor) if self._accountant else None
        if entry and (entry.kind is not kind or kind is WEIGHTS):
            entry.kind, entry.owner = kind, owner or entry.site
            entry.forward, entry.recorded = None, False

    def _label_weights(self, modules: Any) -> bool:
        """Attributes weights to the line that made their layer, not to the one that moved it."""
        has_any = False
        with self._torch._C.DisableTorchFunction():
            for module in modules:
                tensors = own_tensors(module).values()
                owner = _site(self.stage.cast.made_at(module)) if tensors else ()
                has_any = has_any or bool(vars(module).get("_parameters"))
                for tensor in tensors:
                    self._label(tensor, WEIGHTS, owner)
        return has_any

    def _label_gradients(self) -> None:
        if self._accountant is None:
            return
        weights = self.stage.cast.held
        if self.stage.tracker.step < _FIRST_STEPS or not weights:
            weights += self.stage.cast.weights
        with self._torch._C.DisableTorchFunction():
            for weight in weights:
                if weight.is_leaf and weight.grad is not None:
                    entry = self._accountant.entry_of(weight)
                    if entry and entry.kind is not WEIGHTS:
                        self._label(weight, WEIGHTS, ())
                    self._label(weight.grad, GRADIENTS, entry.owner if entry else ())

    def _label_state(self, optimizer: Any) -> None:
        owner = _site(self.stage.cast.made_at(optimizer))
        with self._torch._C.DisableTorchFunction():
            for state in list(vars(optimizer).get("state", {}).values()):
                for value in state.values() if isinstance(state, dict) else ():
                    for part in value if isinstance(value, list) else [value]:
                        if isinstance(part, self._torch.Tensor):
                            self._label(part, STATE, owner)

    def reading(self) -> dict[str, Any] | None:
        if self._accountant is None:
            return None
        from ..accounting.summary import summarize

        self._label_weights(self.stage.cast.modules)
        self._label_gradients()
        return summarize(self._accountant)


def _site(stack: list[dict[str, Any]]) -> Site:
    return tuple((frame["path"], frame["line"]) for frame in reversed(stack))
