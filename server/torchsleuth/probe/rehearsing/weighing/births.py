"""Where each parameter was made and cast, and whether its values came from elsewhere.

Parameters are known by `id`, since torch refuses to swap a tensor that is referred to weakly.
"""

from __future__ import annotations

import itertools
import sys
from typing import Any, Callable

from ...interception import Patches
from ...project import callers
from ...resuming.register import own_weights
from ..cast import Stack
from ..stage import Stage

# Parameters that are made inside these hold what was trained before.
_LOADERS = {"from_pretrained", "_rebuild_parameter", "_rebuild_parameter_with_state"}


class Birth:
    """`order` is on the same clock as the optimizers'. `typed` is where it got its dtype."""

    def __init__(self, order: int, stack: Stack) -> None:
        self.order, self.stack, self.typed = order, stack, stack
        self.is_loaded = False
        # Whether a layer's constructor made it while a model was running.
        self.is_passing = False


class Births:
    """`on_wrap` is called with the tensor that each new parameter wraps, and that parameter."""

    def __init__(self, stage: Stage, on_wrap: Callable[[Any, Any], None]) -> None:
        self._stage, self._on_wrap = stage, on_wrap
        self._births: dict[int, Birth] = {}
        self.clock = itertools.count()

    def install(self, torch: Any) -> None:
        Patches().wrap(torch.nn.Parameter, "__new__", self._make)
        Patches().wrap(torch.nn.Module, "_load_from_state_dict", self._load)
        Patches().wrap(torch.nn.Module, "_apply", self._convert)

    def of(self, weight: Any) -> Birth:
        """A weight whose creation was not seen, such as a plain tensor, gets the earliest order."""
        if id(weight) not in self._births:
            self._births[id(weight)] = Birth(-1, [])
        return self._births[id(weight)]

    def _make(self, original: Any, kind: type, *args: Any, **kwargs: Any) -> Any:
        weight = original(kind, *args, **kwargs)
        birth = self._births[id(weight)] = Birth(next(self.clock), self._stage.cast.stack())
        names = [frame.f_code.co_name for frame in callers(sys._getframe())]
        birth.is_loaded = not _LOADERS.isdisjoint(names)
        is_in_layer = names[-1:] == ["__init__"] and "checkpoint" not in names
        birth.is_passing = is_in_layer and self._stage.call is not None
        self._on_wrap(args[0] if args else kwargs.get("data"), weight)
        return weight

    def _load(
        self, original: Any, module: Any, state: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> Any:
        result = original(module, state, prefix, *args, **kwargs)
        for key, weight in own_weights(module).items():
            self.of(weight).is_loaded |= prefix + key in state
        return result

    def _convert(self, original: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        before = {key: (w.dtype, self.of(w)) for key, w in own_weights(module).items()}
        result = original(module, *args, **kwargs)
        for key, weight in own_weights(module).items():
            if key in before:
                (dtype, earlier), birth = before[key], self.of(weight)
                birth.is_loaded = earlier.is_loaded
                birth.typed = earlier.typed if dtype == weight.dtype else self._stage.cast.stack()
        return result
