"""Builds a failure's graph from what a replay measured."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from torchsleuth.findings import Location
from torchsleuth.provenance.batches import measured_batch
from torchsleuth.provenance.graph import (
    BUILDING,
    PARAMETER,
    Form,
    Graph,
    Moment,
    Node,
    Reuse,
    Sizes,
)

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Observation, Origin, Value

_LAST = 10**9


class _Snapshot(NamedTuple):
    line: int
    node: Node
    sizes: Sizes


def measured(observation: Observation, inferred: Graph) -> Graph:
    """`inferred` is the source's account of the same failure, and supplies what was not seen."""
    site = observation.site
    if site is None:
        return inferred
    maker = _Maker()
    crash = Node(observation.operation.lower(), site, observation.stack[-2::-1], _LAST)
    operands = observation.tensors or [value for value in observation.values if value.is_tensor]
    operands = _unstacked(observation) or operands
    crash.inputs = [maker.operand(value, crash) for value in operands]
    crash.building = maker.building(observation.building)
    crash.owner = maker.building(observation.owner)
    for frame in observation.frames:
        maker.note(frame.location, crash, frame.sizes)
    events = tuple(filter(None, map(maker.node, _events(observation))))
    reuse = maker.reuse(observation) or inferred.reuse
    events = (reuse.user,) if reuse else events
    places = zip(crash.inputs, (value.location for value in operands), strict=True)
    written = {node: place for node, place in places if place and place != site}
    twin = maker.node(observation.twin)
    maker.finish()

    def sizes_at(moment: Moment) -> Sizes:
        guess = Moment(moment.function, moment.line, moment.callers, inferred.crash)
        return maker.sizes_at(moment) or inferred.sizes_at(guess)

    batch = measured_batch(observation.batch) if observation.batch else inferred.last_batch
    named = tuple(zip((value.name for value in operands), crash.inputs, strict=True))
    graph = Graph(crash, sizes_at, twin, events, inferred.settings, batch, reuse, written, named)
    return replace(graph, samples=observation.data)


def _unstacked(observation: Observation) -> list[Value]:
    """Returns the field that could not be collated, once for each of its shapes."""
    samples = observation.batch.samples if observation.batch else ()
    for fields in zip(*(sample.fields for sample in samples), strict=False):
        by_shape = {field.shape: field for field in fields if field.is_tensor}
        if len(by_shape) > 1:
            return list(by_shape.values())
    return []


def _events(observation: Observation) -> Iterator[Origin | None]:
    if overwrite := observation.overwrite:
        yield overwrite.written_by
    if observation.non_finite:
        yield observation.non_finite.origin


class _Maker:
    """Makes the nodes. `finish` fills in their inputs, since recursion would be too deep."""

    def __init__(self) -> None:
        self._nodes: dict[Origin, Node] = {}
        self._unfinished: list[Origin] = []
        self._snapshots: dict[str, list[_Snapshot]] = defaultdict(list)

    def note(self, place: Location, node: Node, sizes: Sizes) -> None:
        if sizes:
            self._snapshots[place.path].append(_Snapshot(place.line, node, sizes))

    def operand(self, value: Value, crash: Node) -> Node:
        form = Form(
            value.shape,
            value.dtype,
            value.device,
            value.requires_grad,
            value.minimum,
            value.maximum,
        )
        place = value.location or crash.place
        return self.node(value.origin) or Node("", place, crash.callers, crash.order - 1, form)

    def building(self, origin: Origin | None) -> Node | None:
        if origin is None or not origin.frames:
            return None
        if origin not in self._nodes:
            place, *callers = (frame.location for frame in origin.frames)
            node = Node(BUILDING, place, tuple(callers), kind=origin.operation)
            self._nodes[origin] = node
            for frame in origin.frames:
                self.note(frame.location, node, frame.sizes)
        return self._nodes[origin]

    def node(self, origin: Origin | None) -> Node | None:
        if origin is None or origin.location is None:
            return None
        if origin not in self._nodes:
            form = Form(
                origin.shape,
                origin.dtype,
                origin.device,
                origin.requires_grad,
                origin.minimum,
                origin.maximum,
            )
            node = Node(origin.operation.lower(), origin.location, origin.callers, 0, form)
            node.order, node.owner = origin.order, self.building(origin.owner)
            building = self.building(origin.building)
            is_own = building is node.owner and node.operation != PARAMETER
            node.building = None if is_own else building
            self._nodes[origin] = node
            self._unfinished.append(origin)
            self.note(origin.location, node, origin.sizes)
        return self._nodes[origin]

    def reuse(self, observation: Observation) -> Reuse | None:
        """Returns the reuse of a graph across steps. One between two losses is not measured."""
        freed, site = observation.freed_graph, observation.site
        if freed is None or (freed.same_step and freed.kept is None):
            return None
        if freed.freed_at and site and not freed.freed_at.touches(site):
            return None
        user, source = self.node(freed.reused_by), self.node(freed.made_by)
        return Reuse(user, source, is_carried=True) if user and source else None

    def finish(self) -> None:
        for origin in self._unfinished:
            self._nodes[origin].inputs = list(filter(None, map(self.node, origin.inputs)))

    def sizes_at(self, moment: Moment) -> Sizes:
        """Returns the nearest measured sizes: from the same call, just after the line, if any."""
        function, near = moment.function, moment.node
        own = (near, near.building, near.owner)

        def remoteness(snapshot: _Snapshot) -> tuple[bool, bool, bool, int, int]:
            node, gap = snapshot.node, snapshot.line - moment.line
            is_kin = node in own or (node.owner is not None and node.owner is near.owner)
            apart = abs(node.order - near.order)
            return not (node in own and not gap), not is_kin, gap < 0, abs(gap), apart

        inside = [
            snapshot
            for snapshot in self._snapshots[function.path]
            if function.line <= snapshot.line <= function.last_line
        ]
        return min(inside, key=remoteness).sizes if inside else {}
