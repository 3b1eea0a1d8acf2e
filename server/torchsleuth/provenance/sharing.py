"""What two backward passes have in common, in the graphs that the interpreter inferred."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torchsleuth.source.trace import Conflict, Operand, Operation
from torchsleuth.source.values import GraphNode, Instance, Mapping, Sequence, Storage, Tensor, Value

_BACKWARD = "Tensor.backward"
_STEPS = ("Optimizer.step", "GradScaler.step")


class Use(NamedTuple):
    """An operation takes the tensor as that operand, or as a part of it."""

    user: Operation
    operand: Operand
    tensor: Tensor


@dataclass(frozen=True)
class Passes:
    """Two backward passes of one trace. The second needs something from before the first."""

    first: Operation
    second: Operation

    @staticmethod
    def of(conflict: Conflict) -> Passes | None:
        """Returns the two passes behind a freed graph, or behind a step taken too early."""
        if conflict.kind == "backward-twice":
            return Passes(conflict.others[0], conflict.operation)
        if conflict.kind != "inplace-autograd" or not conflict.others:
            return None
        writer = conflict.others[0]
        first = _backward_before(writer) if writer.name in _STEPS else None
        return Passes(first, conflict.operation) if first else None

    @staticmethod
    def ending_in(second: Operation) -> Passes | None:
        """Pairs a pass with the one before it, if the two may share a graph on some path."""
        first = _backward_before(second)
        return Passes(first, second) if first and graph_of(first) & graph_of(second) else None

    @cached_property
    def earlier(self) -> set[GraphNode]:
        return graph_of(self.first)

    @cached_property
    def later(self) -> set[GraphNode]:
        return graph_of(self.second)

    @property
    def between(self) -> list[Operation]:
        return self.first.trace.operations[self.first.order + 1 : self.second.order]

    @cached_property
    def steps(self) -> list[Operation]:
        """The optimizers' steps between the two."""
        return [operation for operation in self.between if operation.name in _STEPS]

    @cached_property
    def is_repeat(self) -> bool:
        """Whether they are the same loss in two steps, and not one helper serving two models."""
        first, second = self.first, self.second
        is_same_call = first.context.stack == second.context.stack
        return first.span == second.span and (
            is_same_call or optimizers_after(first) == optimizers_after(second)
        )

    @cached_property
    def ways_in(self) -> list[Use]:
        """Where one pass takes a tensor that belongs to the other as well, earliest first.

        For a repeat these are in the later step, and for two losses in the first loss.
        """
        earlier, later = self.earlier, self.later
        if not self.is_repeat:
            return uses(earlier - later, earlier & later)
        # What was computed before the first pass, such as a running average, is also from the
        # earlier step, even if its loss does not use it.
        older = {n for n in later if n.operation and n.operation.order < self.first.order}
        made = {n for n in later if n.operation} - older
        older |= later - descendants(made, later)
        return uses(later - older - earlier, older | earlier)


def uses(users: set[GraphNode], used: set[GraphNode]) -> list[Use]:
    """Where one set of nodes takes the results of another, earliest first."""
    operations = sorted({n.operation for n in users if n.operation}, key=lambda user: user.order)
    return [
        Use(user, operand, tensor)
        for user in operations
        for operand in user.operands.values()
        for tensor in tensors_within(operand.value)
        if tensor.grad.node in used and not tensor.grad.leaf
    ]


def graph_of(backward: Operation) -> set[GraphNode]:
    return ancestry(backward.tensor("input"))


def ancestry(tensor: Tensor | None) -> set[GraphNode]:
    queue = [tensor.grad.node] if tensor and tensor.grad.node else []
    seen = set(queue)
    for node in queue:
        queue += set(node.parents) - seen
        seen.update(node.parents)
    return seen


def descendants(roots: set[GraphNode], graph: set[GraphNode]) -> set[GraphNode]:
    """The roots, and the nodes of the graph that are computed from them."""
    children: dict[GraphNode, list[GraphNode]] = {}
    for node in graph:
        for parent in node.parents:
            children.setdefault(parent, []).append(node)
    queue, seen = list(roots), set(roots)
    for node in queue:
        fresh = set(children.get(node, ())) - seen
        queue += fresh
        seen |= fresh
    return seen


def optimizers_after(backward: Operation) -> list[Instance]:
    """Returns the optimizers that step between this backward pass and the next round's."""
    found: list[Instance] = []
    for operation in backward.trace.operations[backward.order + 1 :]:
        if operation.name == _BACKWARD and found:
            break
        optimizer = operation.value("optimizer") or operation.layer
        if operation.name in _STEPS and isinstance(optimizer, Instance) and optimizer not in found:
            found.append(optimizer)
    return found


def weights_of(optimizers: Iterable[Instance]) -> set[Storage]:
    given = filter(None, (optimizer.arguments.get("params") for optimizer in optimizers))
    return {tensor.storage for params in given for tensor in tensors_within(params.value)}


def readers_of(weights: set[Storage], graph: set[GraphNode]) -> set[GraphNode]:
    """The nodes that take one of the weights directly."""
    return {
        node
        for node in graph
        for operand in (node.operation.operands.values() if node.operation else ())
        if any(t.storage in weights and t.grad.requires for t in tensors_within(operand.value))
    }


def tensors_within(value: Value) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Sequence | Mapping):
        for part in value.elements if isinstance(value, Sequence) else value.entries.values():
            yield from tensors_within(part)


def _backward_before(operation: Operation) -> Operation | None:
    before = reversed(operation.trace.operations[: operation.order])
    return next((other for other in before if other.name == _BACKWARD), None)
