"""The failing operation's operands, from the source or from a replay."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from torchsleuth.findings import Location
from torchsleuth.source.facts import Conflict, Facts, Operand, Operation
from torchsleuth.source.values import (
    DType,
    Number,
    Sequence,
    Span,
    Tensor,
    Value,
    describe_size,
    root_symbols,
    substitute,
    tensors_in,
)
from torchsleuth_rules.support.clashes.clash import MORE, Built, Clash, Dims, Side, Size, count_of
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.literals import is_of_batch
from torchsleuth_rules.support.names import MODULE_CALL
from torchsleuth_rules.support.places import child, span_at

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Observation

Choices = dict[int, Number]


def of_conflict(conflict: Conflict, facts: Facts) -> Clash:
    clash = of_operation(conflict.operation, facts, _failing_step(conflict))
    clash.conflict, clash.named = conflict, conflict.operands
    clash.found, clash.expected = _plain(conflict.found), _plain(conflict.expected)
    return clash


def of_operation(operation: Operation, facts: Facts, choices: Choices | None = None) -> Clash:
    layer = operation.layer if operation.layer and operation.layer.is_module else None
    unwritten = (operation.span, layer.span if layer else None)
    sides = {
        name: Side(
            name,
            None if span in unwritten or _is_shared(operation) else span,
            _dims(tensor, choices or {}),
            tensor.dtype.name if tensor.dtype else "",
            tensor.role is not None,
        )
        for key, operand in operation.operands.items()
        for name, tensor, span in _tensors(key, operand)
    }
    built = Built(layer.name, layer.span.location, layer.span) if layer else None
    name = word_for(operation)
    return Clash(name, operation.location, operation.span, facts, sides, built, operation=operation)


def of_observation(observation: Observation, site: Location, facts: Facts | None) -> Clash:
    def expression(place: Location | None) -> Span | None:
        span = span_at(facts, place)
        is_one = span is not None and isinstance(span.node, ast.expr | ast.AugAssign | ast.Assign)
        return span if is_one else None

    sides = {
        value.name: Side(
            value.name,
            expression(value.location),
            value.shape,
            value.dtype,
            value.type == "Parameter" or value.name.startswith(("running_", "weights[")),
        )
        for value in observation.operands
        if value.shape is not None
    }
    clash = Clash(observation.operation.lower(), site, expression(site), facts, sides)
    clash.is_observed = True
    layer = observation.layer
    # The user's own module has no `building`: it is not at fault, and merely encloses the call.
    if layer and layer.constructed_at and observation.building:
        span = expression(layer.constructed_at) if layer.direct else None
        clash.layer = Built(layer.type, layer.constructed_at, span)
    return clash


def word_for(operation: Operation) -> str:
    name = operation.name.removesuffix(".forward").removesuffix(".__init__")
    return name.rpartition(".")[2].lower()


def _dims(tensor: Tensor, choices: Choices) -> Dims:
    sizes = (_plain(substitute(size, choices)) for size in tensor.shape.dims)
    return (*[MORE] * tensor.shape.open, *(size for size in sizes if size is not None))


def _plain(value: Value | None) -> Size | None:
    if isinstance(value, Number):
        return describe_size(value) if value.integer is None else value.integer
    return value.name if isinstance(value, DType) else None


def _tensors(key: str, operand: Operand) -> list[tuple[str, Tensor, Span | None]]:
    value, span = operand
    if isinstance(value, Tensor):
        return [(key, value, span)]
    if not isinstance(value, Sequence):
        return []
    written = span.node.elts if isinstance(span.node, ast.List | ast.Tuple) else []
    if last_name(span.node) == "einsum":  # Its tensors follow the equation, one by one.
        written = getattr(span.node, "args", [])[1:]
    spans = [child(span, node) for node in written] if len(written) == len(value.elements) else []
    return [
        (f"{key}[{position}]", item, spans[position] if spans else None)
        for position, item in enumerate(value.elements)
        if isinstance(item, Tensor)
    ]


def _failing_step(conflict: Conflict) -> Choices:
    """The value that each varying size has on a step that fails."""
    tensors = [
        t for operand in conflict.operation.operands.values() for t in tensors_in(operand.value)
    ]
    symbols = root_symbols(*(size for tensor in tensors for size in tensor.shape.dims))
    varying = [symbol for symbol in symbols.values() if symbol.varies and symbol.choices]
    if conflict.certain:
        batches = (s for s in varying if is_of_batch(s.choices[-1]))
        return {symbol.identity: symbol.choices[0] for symbol in batches}
    found = _plain(conflict.found)

    def agreement(choices: Choices) -> bool:
        shapes = [_dims(tensor, choices) for tensor in tensors]
        return any(found in (*dims, count_of(dims)) for dims in shapes)

    options = [{s.identity: choice} for s in varying for choice in reversed(s.choices)]
    # Prefer the short last batch, since the code was written for a full one.
    short = (option for option in options if any(map(is_of_batch, option.values())))
    return next(short, None) or max(options, key=agreement, default={})


def _is_shared(operation: Operation) -> bool:
    """Whether this is a later layer of a container, so its input is not the user's argument."""
    if operation.layer is None or operation.order == 0:
        return False
    before = operation.trace.operations[operation.order - 1]
    return (
        before.span == operation.span
        and before.layer not in (None, operation.layer)
        and before.name != MODULE_CALL
    )
