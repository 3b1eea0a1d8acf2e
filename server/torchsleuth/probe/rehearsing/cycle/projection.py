"""Steps a copy of a scheduler, to see the rates that a whole run would get."""

from __future__ import annotations

import contextlib
import copy
import io
import warnings
from types import SimpleNamespace
from typing import Any

_DENSE = 256
_SPARSE = 200
_MOST_CALLS = 20_000
# These schedulers' rates depend only on the step count, so they can jump ahead.
_COUNTING = ("LambdaLR", "OneCycleLR", "CyclicLR")


def parts_of(scheduler: Any, kinds: tuple[type, ...]) -> list[Any]:
    """Returns the schedulers nested in this one, which it steps itself."""
    values = list(vars(scheduler).values())
    values += [item for value in values if type(value) in (list, tuple) for item in value]
    return [value for value in values if issubclass(type(value), kinds)]


def detached(scheduler: Any, kinds: tuple[type, ...], optimizer: Any = None) -> Any:
    """A copy that shares nothing that a step writes to, and holds no weights."""
    if optimizer is None:
        groups = [
            {k: float(v) if k.endswith("lr") else v for k, v in group.items() if k != "params"}
            for group in scheduler.optimizer.param_groups
        ]
        defaults = dict(scheduler.optimizer.defaults)
        optimizer = SimpleNamespace(
            param_groups=groups, defaults=defaults, step=None, _step_count=1
        )

    def own(value: Any) -> Any:
        if issubclass(type(value), kinds):
            return detached(value, kinds, optimizer)
        if type(value) in (list, tuple):
            return type(value)(map(own, value))
        if value is scheduler.optimizer:
            return optimizer
        is_tensor = type(value).__name__ == "Tensor"
        return value.clone() if is_tensor else copy.copy(value) if type(value) is dict else value

    twin = object.__new__(type(scheduler))
    vars(twin).update({name: own(value) for name, value in vars(scheduler).items()})
    return twin


def rate_of(optimizer: Any) -> float:
    return max(float(group["lr"]) for group in optimizer.param_groups)


def rates(twin: Any, calls: int) -> list[dict[str, Any]]:
    """The rate after each of the first calls and after some later ones, as far as it can go."""
    wanted = set(range(1, min(calls, _DENSE) + 1))
    for index in range(1, _SPARSE + 1):
        wanted |= {calls * index // _SPARSE, int(calls ** (index / _SPARSE))}
    kind, start, done = type(twin), twin.last_epoch, 0
    is_torchs = kind.__module__ == "torch.optim.lr_scheduler"
    found = [{"call": 0, "rate": rate_of(twin.optimizer)}]
    quiet = contextlib.redirect_stdout(io.StringIO())
    # A schedule may refuse to go past its end.
    with warnings.catch_warnings(), quiet, contextlib.suppress(Exception):
        warnings.simplefilter("ignore")
        for call in sorted(wanted - {0}):
            if is_torchs and hasattr(kind, "_get_closed_form_lr"):
                twin.step(start + call)
            elif is_torchs and kind.__name__ in _COUNTING:
                twin.last_epoch = start + call - 1
                twin.step()
            elif call > _MOST_CALLS:
                break
            else:
                for _ in range(call - done):
                    twin.step()
            done, rate = call, rate_of(twin.optimizer)
            if not abs(rate) < float("inf"):
                break
            found.append({"call": call, "rate": rate})
    return found
