"""The program's modules and optimizers, and the weights in them."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

from ..interception import Patches


class Register:
    """It hears of modules itself, and is told of optimizers. Nothing is kept alive by it."""

    def __init__(self) -> None:
        self._modules: Any = weakref.WeakValueDictionary()
        self._optimizers: Any = weakref.WeakValueDictionary()

    def install(self, torch: Any) -> None:
        # A deep copy, such as a moving average, is never constructed.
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
        """Those of the modules."""
        return [weight for module in self.modules for weight in own_weights(module).values()]

    @property
    def held(self) -> list[Any]:
        """Those of the optimizers."""
        return [weight for each in self.optimizers for weight, _ in holdings(each)]


def own_weights(module: Any) -> dict[str, Any]:
    return _table(module, "_parameters")


def own_tensors(module: Any) -> dict[str, Any]:
    """Its weights and its buffers."""
    return {**own_weights(module), **_table(module, "_buffers")}


def children(module: Any) -> dict[str, Any]:
    return _table(module, "_modules")


def _table(module: Any, name: str) -> dict[str, Any]:
    """A scripted module's is no `dict`."""
    return {key: part for key, part in list(vars(module).get(name, {}).items()) if part is not None}


def holdings(optimizer: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each weight with its group. An optimizer that has been freed is None, and has none."""
    groups = getattr(optimizer, "param_groups", ())
    return ((weight, group) for group in groups for weight in group["params"])
