"""Builds a failure's graph from what the interpreter inferred."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from torchsleuth.findings import Location
from torchsleuth.provenance.batches import inferred_batch
from torchsleuth.provenance.graph import BUILDING, MOST_NODES, PARAMETER, Form, Graph, Node, Reuse
from torchsleuth.provenance.sharing import (
    Passes,
    ancestry,
    optimizers_after,
    readers_of,
    weights_of,
)
from torchsleuth.provenance.variables import Variables, shape_of
from torchsleuth.source import values
from torchsleuth.source.trace import Conflict, Operation, Trace
from torchsleuth.source.values import Instance, Tensor, tensors_in

_MOST_RIVALS = 12
_WEIGHTS = ("weight", "bias", "running_")
_WRITTEN = ("literal", "default", "config")
# These only pass on what something else made.
_RELAYS = ("DataLoader.", "Module.", "python.")


def inferred(
    stack: Sequence[Location], failing: Sequence[Operation], conflict: Conflict | None = None
) -> Graph:
    """Builds the graph of a failure at the end of `stack`.

    Without a `conflict`, any of the `failing` operations may be the one that raised.
    """
    crash = Node("", stack[-1], tuple(stack[-2::-1]))
    if not failing:
        return Graph(crash, lambda moment: {})
    first = failing[0]
    maker = _Maker(first.trace)
    rivals = [maker.call(op) for op in failing[:_MOST_RIVALS] if op.trace is first.trace]
    crash.operation, crash.order, crash.owner = rivals[0].operation, first.order, rivals[0].owner
    crash.building = rivals[0].building
    twin = maker.twin_of(first) if conflict else None
    events = tuple(maker.call(other) for other in conflict.others[:1]) if conflict else ()
    reuse = maker.reuse(Passes.of(conflict)) if conflict else None
    events = (reuse.user,) if reuse else events
    maker.finish()
    crash.inputs = list(dict.fromkeys(node for rival in rivals for node in rival.inputs))
    batch = inferred_batch(first, conflict)
    names = (name for name, given in first.operands.items() for _ in tensors_in(given.value))
    named = tuple(zip(names, rivals[0].inputs, strict=False))
    operands = {
        node: place
        for rival, operation in zip(rivals, failing, strict=False)
        for node, place in zip(rival.inputs, _places_of_operands(operation), strict=False)
        if place != operation.location and operation.location.touches(place)
    }
    return Graph(
        crash,
        maker.variables.sizes_at,
        twin,
        events,
        _settings(conflict),
        batch,
        reuse,
        operands,
        named,
    )


def _settings(conflict: Conflict | None) -> tuple[Location, ...]:
    sides = (conflict.found, conflict.expected) if conflict else ()
    origins = (origin for side in sides if side is not None for origin in side.origins)
    return tuple(dict.fromkeys(o.location for o in origins if o.role in _WRITTEN))


def _form(tensor: Tensor) -> Form:
    low, high = tensor.values.low, tensor.values.high
    return Form(
        shape_of(tensor),
        tensor.dtype.name if tensor.dtype else "",
        tensor.device.kind if tensor.device and tensor.device.kind != "symbolic" else "",
        tensor.grad.requires,
        low if math.isfinite(low) else None,
        high if math.isfinite(high) else None,
    )


def _callers(operation: Operation) -> tuple[Location, ...]:
    return tuple(span.location for span in reversed(operation.context.stack))


def _operands(operation: Operation) -> Iterator[Tensor]:
    for operand in operation.operands.values():
        yield from tensors_in(operand.value)


def _places_of_operands(operation: Operation) -> Iterator[Location]:
    for operand in operation.operands.values():
        yield from (operand.location for _ in tensors_in(operand.value))


class _Maker:
    """Makes the nodes. `finish` fills in their inputs, nearest first, up to a limit."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.variables = Variables(trace)
        self._nodes: dict[tuple[int, int], Node] = {}
        self._buildings: dict[Instance, Node] = {}
        self._unfinished: list[tuple[Node, Operation]] = []

    def call(self, operation: Operation, result: Tensor | None = None) -> Node:
        result = result or next(iter(tensors_in(operation.result)), None)
        key = (operation.order, result.identity if result else -1)
        if key not in self._nodes:
            name = operation.name.removesuffix(".forward").rpartition(".")[2].lower()
            form = _form(result) if result else Form()
            node = Node(name, operation.location, _callers(operation), operation.order, form)
            node.building = self._building(operation.layer)
            node.owner = self._building(self.variables.receiver_of(operation))
            self._nodes[key] = node
            self._unfinished.append((node, operation))
        return self._nodes[key]

    def twin_of(self, failing: Operation) -> Node | None:
        failed = {conflict.operation for conflict in self._trace.conflicts}
        built = failing.layer.span if failing.layer else None
        alike = [
            other
            for other in self._trace.operations[: failing.order]
            if (other.span, other.name) == (failing.span, failing.name) and other not in failed
            if (other.layer.span if other.layer else None) == built
        ]
        nearest = [other for other in alike if other.layer is failing.layer] or alike
        return self.call(nearest[-1]) if nearest else None

    def reuse(self, passes: Passes | None) -> Reuse | None:
        if passes is None or not passes.ways_in:
            return None
        operation, _, tensor = passes.ways_in[0]
        user = self.call(operation)
        weights = weights_of(optimizers_after(passes.first))
        is_trained = bool(readers_of(weights, ancestry(tensor)))
        return Reuse(user, self._input(tensor, operation, user), passes.is_repeat, is_trained)

    def finish(self) -> None:
        for node, operation in islice(self._unfinished, MOST_NODES):
            node.inputs = [self._input(tensor, operation, node) for tensor in _operands(operation)]

    def _input(self, tensor: Tensor, user: Operation, used_in: Node) -> Node:
        holder = self._building(self._holders.get(tensor.identity)) if tensor.role else None
        built = holder or (used_in.building if tensor.role else None)
        if built is not None:
            return Node(
                PARAMETER, built.place, built.callers, built.order, _form(tensor), [], built
            )
        maker = self._maker(tensor, user)
        if maker is None:
            return Node("", used_in.place, used_in.callers, user.order, _form(tensor))
        return self.call(maker, tensor)

    def _maker(self, tensor: Tensor, user: Operation) -> Operation | None:
        """Finds the operation that made a tensor. One merged from branches is found by origin."""
        origins = ((o.span, o.note) for o in reversed(tensor.origins) if o.role == "operation")
        for key in (tensor.identity, *origins):
            orders = self._orders.get(key, ())
            if position := bisect_left(orders, user.order):
                return self._trace.operations[orders[position - 1]]
        return None

    @cached_property
    def _orders(self) -> dict[object, list[int]]:
        """The operations' positions in the trace, by the tensor that they made and by place."""
        orders: dict[object, list[int]] = defaultdict(list)
        for operation in self._trace.operations:
            if operation.name.startswith(_RELAYS) or operation.name.endswith("DataLoader"):
                continue
            orders[operation.span, operation.name].append(operation.order)
            given = operation.tensor("input")
            for made in (*tensors_in(operation.result), *filter(None, [operation.written])):
                # A conversion that changes nothing hands back its input.
                if given is None or given.identity != made.identity or operation.written:
                    orders[made.identity].append(operation.order)
        return orders

    def _building(self, layer: Instance | None) -> Node | None:
        if layer is None:
            return None
        if layer not in self._buildings:
            order, stack = self._constructions.get(layer) or self.variables.construction(layer)
            callers = tuple(span.location for span in reversed(stack) if span != layer.span)
            self._buildings[layer] = Node(
                BUILDING, layer.span.location, callers, order, kind=layer.name
            )
        return self._buildings[layer]

    @cached_property
    def _holders(self) -> dict[int, Instance]:
        """Maps each weight to the library layer, subclassed or not, that made it."""
        return {
            weight.identity: layer
            for layer in self._constructions
            for name, weight in layer.attributes.items()
            if isinstance(weight, Tensor) and weight.role and str(name).startswith(_WEIGHTS)
            if len(layer.kinds) > 1
        }

    @cached_property
    def _constructions(self) -> dict[Instance, tuple[int, tuple[values.Span, ...]]]:
        return {
            operation.layer: (operation.order, operation.context.stack)
            for operation in self._trace.operations
            if operation.layer and operation.name.endswith(".__init__")
        }
