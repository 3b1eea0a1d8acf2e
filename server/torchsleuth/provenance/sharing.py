"""Where two backward passes came to share a graph, in what the interpreter inferred."""

from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.source.trace import Operation
from torchsleuth.source.values import GraphNode, Sequence, Tensor, Value


def way_in(first: Operation, second: Operation) -> tuple[Operation, Tensor] | None:
    """An operation of one pass, and its operand that belongs to the other as well.

    When a line runs again, that is the later step's. Of two losses, it is the first one's.
    """
    earlier, later = _graph_of(first), _graph_of(second)
    if first.span == second.span:
        # A running average of the last step's output is as old, though no part of its loss.
        older = {node for node in later if node.operation and node.operation.order < first.order}
        own, shared = later - older - earlier, older | earlier
    else:
        own, shared = earlier - later, earlier & later
    users = sorted({n.operation for n in own if n.operation}, key=lambda user: user.order)
    ways = (
        (user, tensor)
        for user in users
        for operand in user.operands.values()
        for tensor in _tensors(operand.value)
        if tensor.grad.node in shared and not tensor.grad.leaf
    )
    return next(ways, None)


def _graph_of(backward: Operation) -> set[GraphNode]:
    loss = backward.tensor("input")
    queue = [loss.grad.node] if loss and loss.grad.node else []
    seen = set(queue)
    for node in queue:
        queue += set(node.parents) - seen
        seen.update(node.parents)
    return seen


def _tensors(value: Value) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Sequence):
        for element in value.elements:
            yield from _tensors(element)
