"""Clashes from what a replay observed."""

from __future__ import annotations

import ast
from collections.abc import Container
from functools import partial
from typing import TYPE_CHECKING

from torchsleuth.findings import Location
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.support.clashes.clash import ANY_DIMS, Built, Clash, Loader, Side, Step
from torchsleuth_rules.support.observed import setting_named
from torchsleuth_rules.support.places import span_at

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Batch, Layer, Observation, Origin, Value


def of_observation(observation: Observation, site: Location, facts: Facts | None) -> Clash:
    history = History(facts)
    tensors = (value for value in observation.operands if value.shape is not None)
    return Clash(
        observation.operation.lower(),
        site,
        history.expression(site),
        facts,
        {value.name: history.side(value) for value in tensors},
        layer=history.built(observation.layer) if _is_library(observation.layer) else None,
        loader=history.loader(observation.batch),
        observation=observation,
    )


def _is_library(layer: Layer | None) -> bool:
    """A module of the user's own only happens to be running."""
    return layer is not None and f"torch.nn.{layer.type}.__init__" in _models()


def _models() -> Container[str]:
    from torchsleuth.source import calls, ops  # noqa: F401 - loaded only once a replay fails

    return calls.MODELS


class History:
    def __init__(self, facts: Facts | None) -> None:
        self._facts = facts
        self._steps: dict[Origin, Step] = {}

    def expression(self, place: Location | None) -> Span | None:
        span = span_at(self._facts, place)
        return (
            span if span and isinstance(span.node, ast.expr | ast.AugAssign | ast.Assign) else None
        )

    def built(self, layer: Layer | None) -> Built | None:
        if layer is None or layer.constructed_at is None:
            return None
        span = self.expression(layer.constructed_at) if layer.direct else None
        return Built(layer.type, layer.constructed_at, span)

    def loader(self, batch: Batch | None) -> Loader | None:
        if batch is None or batch.loader is None:
            return None
        size = setting_named(batch.settings, "batch_size")
        if size is None or not isinstance(size.value, int) or size.value <= (batch.size or 0):
            return None
        return Loader(batch.loader, self.expression(batch.loader), size.value)

    def side(self, value: Value) -> Side:
        return Side(
            value.name,
            self.expression(value.location),
            ANY_DIMS if value.shape is None else value.shape,
            value.dtype,
            value.type == "Parameter" or value.name.startswith(("running_", "weights[")),
            partial(self.step, value.origin),
        )

    def step(self, origin: Origin | None) -> Step | None:
        if origin is None or origin.location is None:
            return None
        if origin not in self._steps:
            self._steps[origin] = Step(
                origin.operation.lower(),
                origin.location,
                self.expression(origin.location) if origin.direct else None,
                origin.callers[::-1],
                origin.shape,
                origin.dtype,
                origin.inputs[0].shape if origin.inputs else ANY_DIMS,
                self.built(origin.layer) if _is_library(origin.layer) else None,
                find_inputs=partial(self._inputs, origin),
            )
        return self._steps[origin]

    def _inputs(self, origin: Origin) -> list[Step]:
        is_layer = _is_library(origin.layer)
        data = (o for o in origin.inputs if not (is_layer and o.operation == "parameter"))
        return [step for parent in data if (step := self.step(parent))]
