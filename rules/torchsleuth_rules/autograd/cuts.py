"""Finding the step at which a loss lost its graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchsleuth.source.facts import Operation
from torchsleuth.source.values import Sequence, Span, Tensor
from torchsleuth_rules.support.lineage import operation_of
from torchsleuth_rules.support.names import short_name

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Observation
    from torchsleuth.replay.observations import Origin as Observed

_CUTS = ("item", "tensor", "detach", "data", "argmax", "gt", "ge", "lt", "le", "eq", "ne")


def left_behind(backward: Operation, loss: Tensor) -> Operation | None:
    """For a loss that starts a graph of its own: the last step that was given the real one."""
    for origin in reversed(loss.origins):
        step = operation_of(origin, backward) if origin.role == "operation" else None
        given = step.tensor("input") if step else None
        if step and given and given.grad.requires and given.grad.node and not given.grad.leaf:
            return step if short_name(step) in _CUTS else None
    return None


def constant_losses(backward: Operation) -> Iterator[Operation]:
    """The zeros that stand in for the loss when there is nothing to score."""
    loss = backward.tensor("input")
    for origin in loss.origins if loss else ():
        made = operation_of(origin, backward) if origin.role == "operation" else None
        value = made.result if made else None
        if made and isinstance(value, Tensor) and _is_zero(value):
            yield made


def _is_zero(tensor: Tensor) -> bool:
    is_single = not tensor.shape.open and all(size.constant == 1 for size in tensor.shape.dims)
    is_zero = tensor.values.low == tensor.values.high == 0
    return is_single and is_zero and tensor.grad.requires is False


def cutting_operation(backward: Operation, span: Span) -> Operation | None:
    earlier = reversed(backward.trace.operations[: backward.order])
    return next((operation for operation in earlier if operation.span == span), None)


def joins_tensors(cut: Operation) -> bool:
    data = cut.value("input") if cut.name == "torch.tensor" else None
    return isinstance(data, Sequence) and all(isinstance(item, Tensor) for item in data.elements)


def observed_cut(observation: Observation) -> Observed | None:
    """The nearest step before the loss that had a graph going in and none coming out."""
    loss = next(iter(observation.tensors), None)
    origins = loss.origin.ancestry() if loss and loss.origin else ()
    return next(
        (o for o in origins if not o.requires_grad and any(i.requires_grad for i in o.inputs)), None
    )
