"""Writes steps as the table of origins that an observation refers to."""

from __future__ import annotations

import ast
import math
import re
from typing import Any

from .definitions import definitions
from .evaluation import is_module
from .layers import Layers
from .steps import Step, representatives
from .summaries import setting, short_name
from .syntax import Json, Sources, parts_of

_STEPS_PER_ROOT = 600
_MOST_STEPS = 2400
_LEGACY_CONSTRUCTOR = re.compile(r"\w*Tensor$|load$")


class Origins:
    """Parents come before their children in `table`."""

    def __init__(self, sources: Sources, layers: Layers, modules: list[Any]) -> None:
        self.table: list[Json] = []
        self._sources = sources
        self._layers = layers
        self._modules = modules
        self._positions: dict[Step, int] = {}
        self._buildings: dict[Any, int] = {}
        self._described_layers: dict[Any, Json | None] = {}

    def add(self, root: Step | None) -> int | None:
        if root is None:
            return None
        wanted = self._nearest(root)
        pending = [root]
        while pending:
            step = pending[-1]
            parents = [parent for parent in representatives(step.parents) if parent in wanted]
            missing = [parent for parent in parents if parent not in self._positions]
            if step in self._positions:
                pending.pop()
            elif missing:
                pending += missing
            else:
                inputs = [self._positions[parent] for parent in parents]
                self.table.append({**self._describe(step), "inputs": inputs})
                self._positions[step] = len(self.table) - 1
        return self._positions[root]

    def _nearest(self, root: Step) -> set[Step]:
        most = _STEPS_PER_ROOT if len(self.table) < _MOST_STEPS else 8
        queue, found = [root], {root}
        for step in queue:
            fresh = [p for p in dict.fromkeys(representatives(step.parents)) if p not in found]
            if len(found) < most:
                found.update(fresh)
                queue += [parent for parent in fresh if parent not in self._positions]
        return found

    def layer(self, layer: Any) -> Json | None:
        if layer not in self._described_layers:
            self._described_layers[layer] = self._layers.describe(layer, self._modules)
        return self._described_layers[layer]

    def building(self, layer: Any) -> int | None:
        """The position in `table` of a step that stands for the layer's construction."""
        if layer is None or layer.built is None:
            return None
        if layer not in self._buildings:
            self._buildings[layer] = len(self.table)
            frames = self._layers.building_of(layer)
            self.table.append({"operation": layer.type, "frames": frames})
        return self._buildings[layer]

    def sample(self, sample: Json) -> Json:
        described = {key: value for key, value in sample.items() if key != "site"}
        return {**described, "location": self._sources.location(sample["site"])}

    def _describe(self, step: Step) -> Json:
        sources = self._sources
        described = {
            "operation": step.operation.lstrip("."),
            "location": sources.location(step.site),
            "expression": sources.text(step.site),
            "callers": [sources.location(site) for site in step.stack[1:]],
            "order": step.order,
            "direct": step.direct,
            "shape": [int(size) for size in step.shape],
            "dtype": short_name(step.dtype),
            "device": step.device,
            "requires_grad": step.requires_grad,
            "grad_enabled": step.grad_enabled,
            "minimum": _bound(step.minimum),
            "maximum": _bound(step.maximum),
            "finite": step.is_finite,
            "arguments": list(filter(None, (setting(*pair) for pair in step.arguments))),
            "layer": self.layer(step.layer),
            "sample": step.sample and self.sample(step.sample),
            "field_name": step.field_name,
        }
        if step.sizes is not None:
            described["sizes"] = step.sizes.as_json()
            owner = step.sizes.object_named("self")
            described["owner"] = self.building(self._layers.of(owner) if is_module(owner) else None)
        if step.operation == "parameter" or not step.direct:
            described["building"] = self.building(step.layer)
        if not step.parents and step.site is not None and step.operation != "parameter":
            source = sources.of(step.site.file)
            described["definitions"] = definitions(source, sources.node(step.site))
            if step.operation == "unknown":
                described.update(self._constructor(step, described["definitions"]))
        return {key: value for key, value in described.items() if value not in (None, [], "")}

    def _constructor(self, step: Step, feeding: list[Json]) -> Json:
        """Finds an unintercepted constructor such as `torch.LongTensor(...)` in nearby source."""
        if step.site is None:
            return {}
        source = self._sources.of(step.site.file)
        nodes = [self._sources.node(step.site)]
        nodes += [source.statement_on(entry["location"]["line"]) for entry in feeding]
        found = {
            part: None
            for node in filter(None, nodes)
            for part in parts_of(node)
            if isinstance(part, ast.Call) and _LEGACY_CONSTRUCTOR.search(source.text(part.func))
        }
        if len(found) != 1:
            return {}
        (call,) = found
        name = "load" if source.text(call.func).endswith("load") else "tensor"
        return {
            "operation": name,
            "location": source.location(call),
            "expression": source.text(call),
        }


def _bound(value: Any) -> Any:
    if value is None or math.isnan(value):
        return None
    return repr(value) if math.isinf(value) else value
