"""Lets a gauge observe calls for which the stage has no event."""

from __future__ import annotations

from typing import Any, Callable

from ...interception import Patches
from ..gauge import Gauge


def heard(gauge: Gauge, work: Callable[..., Any], *args: Any) -> Any:
    """Runs `work` as the gauge's measurement, unless the gauge may not measure now."""
    if gauge.may_measure:
        with gauge.stage.measuring(gauge):
            return work(*args)
    return None


def around(
    gauge: Gauge,
    owner: Any,
    name: str,
    before: Callable[..., Any] | None = None,
    after: Callable[..., Any] | None = None,
) -> None:
    """Hooks the outermost call of `owner.name`. `before` and `after` get its args and kwargs."""
    running: list[bool] = []

    def call(original: Any, *args: Any, **kwargs: Any) -> Any:
        if running or not gauge.stage.is_programs_turn:
            return original(*args, **kwargs)
        if before:
            heard(gauge, before, args, kwargs)
        running.append(True)
        try:
            result = original(*args, **kwargs)
        finally:
            running.clear()
        if after:
            heard(gauge, after, args, kwargs)
        return result

    Patches().wrap(owner, name, call)


def scaler_class(torch: Any) -> Any:
    return getattr(getattr(torch, "amp", None), "GradScaler", torch.cuda.amp.GradScaler)


class Places:
    """The user's stacks, each listed once and known by its position."""

    def __init__(self, gauge: Gauge) -> None:
        self._cast = gauge.stage.cast
        self._known: dict[tuple[Any, ...], int] = {}
        self.stacks: list[Any] = []

    def here(self, depth: int | None = None) -> int:
        stack = self._cast.stack()[:depth]
        key = tuple((frame["path"], frame["line"]) for frame in stack)
        if key not in self._known:
            self._known[key] = len(self.stacks)
            self.stacks.append(stack)
        return self._known[key]
