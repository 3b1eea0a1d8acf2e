"""Walks back through the operations that led to a tensor, as the interpreter saw them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from torchsleuth.findings import Location
from torchsleuth.source.facts import Operation
from torchsleuth.source.values import Instance, Origin, Tensor, tensors_in

_LONGEST_PATH = 64


def earlier_operations(operation: Operation) -> Iterator[Operation]:
    """Yields the operations that may have run before this one, newest first."""
    operations = operation.trace.operations
    for order in range(operation.order - 1, -1, -1):
        if not operations[order].context.excludes(operation.context):
            yield operations[order]


def latest_before(operation: Operation, *names: str) -> Operation | None:
    return next((other for other in earlier_operations(operation) if other.name in names), None)


def runs_before(operation: Operation, frame: Location) -> bool:
    """Whether the operation is in a traceback frame's function or script, up to its line."""
    function, place = operation.context.function, operation.location
    is_there = function.location.touches(frame) if function else place.path == frame.path
    return is_there and place.line <= frame.line


def operation_of(origin: Origin, before: Operation) -> Operation | None:
    """The latest run of the operation that an origin stands for."""
    return next(
        (
            operation
            for operation in earlier_operations(before)
            if operation.span == origin.span and operation.name == origin.note
        ),
        None,
    )


def producer(tensor: Tensor, before: Operation) -> Operation | None:
    """The operation that produced the tensor, or that last changed it."""
    made = (o for o in reversed(tensor.origins) if o.role == "operation")
    last = next((origin for origin in made if "DataLoader" not in origin.note), None)
    fallback = None
    for operation in earlier_operations(before):
        if "DataLoader" in operation.name:  # It only passes on what the dataset made.
            continue
        if any(result.identity == tensor.identity for result in tensors_in(operation.result)):
            return operation
        if fallback is None and last and (operation.span, operation.name) == (last.span, last.note):
            fallback = operation
    return fallback


def path_back(
    operation: Operation, name: str, holds: Callable[[Tensor], bool] = lambda tensor: True
) -> list[Operation]:
    """The operations that made an operand, newest first, for as long as their inputs `hold`.

    The last one is where the property first appeared. Data is followed, and weights are not.
    """
    path: list[Operation] = []
    tensor = operation.tensor(name)
    while tensor is not None and len(path) < _LONGEST_PATH:
        step = producer(tensor, path[-1] if path else operation)
        if step is None:
            break
        path.append(step)
        inputs = (t for operand in step.operands.values() for t in tensors_in(operand.value))
        tensor = next((t for t in inputs if t.role is None and holds(t)), None)
    return path


def construction(layer: Instance, before: Operation) -> Operation | None:
    """The operation that built a layer. Its context holds the calls that led there."""
    built = (operation for operation in before.trace.operations if operation.layer is layer)
    return next((operation for operation in built if operation.span == layer.span), None)
