"""The program's modules and optimizers, and the weights in them."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

from ..interception import Patches


class Register:
    """Finds modules as they are made. Optimizers must be added. It holds only weak references."""

    def __init__(self) -> None:
        self._modules: Any = weakref.WeakValueDictionary()
        self._optimizers: Any = weakref.WeakValueDictionary()

    def install(self, torch: Any) -> None:
        # A deep copy, such as a moving average, runs `__setstate__` instead of `__init__`.
        for name in ("__init__", "__setstate__"):
            Patches().wrap(torch.nn.Module, name, self._make_module)

    def _make_module(self, original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        original(module, *args, **kwargs)
        self.add_module(module)

    def add_module(self, module: Any) -> None:
        self._modules[id(module)] = module

    def add_optimizer(self, optimizer: Any) -> None:
        self._optimizers[id(optimizer)] = optimizer

    @property
    def modules(self) -> list[Any]:
        return list(self._modules.values())

    @property
    def optimizers(self) -> list[Any]:
        return list(self._optimizers.values())

    @property
    def weights(self) -> list[Any]:
        """The weights of all modules."""
        return [weight for module in self.modules for weight in own_weights(module).values()]

    @property
    def held(self) -> list[Any]:
        """The weights that the optimizers hold."""
        return [weight for each in self.optimizers for weight, _ in holdings(each)]


def own_weights(module: Any) -> dict[str, Any]:
    return _table(module, "_parameters")


def own_tensors(module: Any) -> dict[str, Any]:
    """Returns the module's own weights and buffers."""
    return {**own_weights(module), **_table(module, "_buffers")}


def children(module: Any) -> dict[str, Any]:
    return _table(module, "_modules")


def _table(module: Any, name: str) -> dict[str, Any]:
    """Uses only `.items()`, since a scripted module's tables are not dicts."""
    return {key: part for key, part in list(vars(module).get(name, {}).items()) if part is not None}


def holdings(optimizer: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yields each weight with its parameter group. `optimizer` is None if it has been freed."""
    groups = getattr(optimizer, "param_groups", ())
    return ((weight, group) for group in groups for weight in group["params"])
