"""Remembers each call's latest success, to compare with its failure."""

from __future__ import annotations

from typing import Any

from .sites import Site
from .steps import Step

_MOST_KEPT = 20_000  # A loop may build new layers for ever.


class Successes:
    """Looks up the same layer's call first, then that of a layer built by the same line."""

    def __init__(self) -> None:
        self._latest: dict[Any, Step] = {}

    def note(self, step: Step) -> None:
        if len(self._latest) > _MOST_KEPT:
            self._latest.clear()
        for kin in _kin(step.operation, step.stack, step.layer):
            self._latest[kin] = step

    def like(self, operation: str, stack: tuple[Site, ...], layer: Any) -> Step | None:
        found = map(self._latest.get, _kin(operation, stack, layer))
        return next(filter(None, found), None)


def _kin(operation: str, stack: tuple[Site, ...], layer: Any) -> tuple[Any, Any]:
    built = layer.built.stack[:1] if layer is not None and layer.built else ()
    return (operation, stack[:1], layer), (operation, stack[:1], built)
