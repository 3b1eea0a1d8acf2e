"""In-place writes and `backward`, checked against the graph that the models built."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter.heap import EPOCH, JOINED_GRAPH
from torchsleuth.source.trace import Conflict, Operation
from torchsleuth.source.values import ONE, TRUE, GraphNode, Number, Tensor, equal, new_identity

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

_INPLACE = "inplace-autograd"
CUSTOM_BACKWARDS = "custom backwards"  # Maps a graph node to the project's bound `backward`.


@contextmanager
def without_grad(machine: Machine) -> Iterator[None]:
    enabled = machine.context.grad_enabled
    machine.context = machine.context._replace(grad_enabled=False)
    yield
    machine.context = machine.context._replace(grad_enabled=enabled)


def overwrite(machine: Machine, before: Tensor, after: Tensor, writer: Operation | None) -> Tensor:
    """Makes every reference to `before` see `after`. Other views lose their value range."""
    storage = before.storage
    result = after.updated(
        storage=storage,
        identity=before.identity,
        view=before.view,
        role=before.role,
        epoch=before.epoch,
    )
    storage.slots.setdefault(before.identity, before)
    if writer is not None:
        writer.written = before
        if before.library == "torch":
            _check_write(before, writer)
            storage.writes += (writer,)
        if after.grad.requires is not False:
            storage.slots[JOINED_GRAPH] = TRUE
        result.epoch = new_identity()
        machine.store(storage.slots, EPOCH, Number(result.epoch))
    machine.store(storage.slots, before.identity, result)
    return result


def _check_write(tensor: Tensor, writer: Operation) -> None:
    if not writer.context.grad_enabled or tensor.grad.requires is False:
        return
    view, name = tensor.view, next(iter(writer.operands), "")
    certain = bool(tensor.grad.requires)
    if tensor.grad.requires and tensor.grad.leaf:
        variant, message = "leaf", "a leaf that requires grad is changed in place"
    elif view and view.one_of_many and (certain or _is_learnt(tensor.grad.node)):
        variant, message = "views", "one of several views of a tensor is changed in place"
        certain = certain and view.certain
    elif view and certain and view.base.grad.requires and view.base.grad.leaf:
        variant, message = "leaf", "a view of a leaf that requires grad is changed in place"
    else:
        return
    conflict = Conflict(_INPLACE, writer, message, (name,), tensor, None, certain, variant)
    writer.trace.conflicts.append(conflict)


def _is_learnt(root: GraphNode | None) -> bool:
    """Whether any operation in the graph used a tensor that is known to require grad."""
    operations = (node.operation for node, _ in _nodes(root) if node.operation)
    values = (operand.value for operation in operations for operand in operation.operands.values())
    return any(type(value) is Tensor and value.grad.requires for value in values)


def run_backward(machine: Machine, operation: Operation, *, retains: bool | None) -> None:
    """Checks `operation`, whose operands are named as those of `Tensor.backward`."""
    machine.backward_count += 1
    machine.budget.end_training_step()
    loss = operation.tensor("input")
    if loss is None:
        return
    conflicts = operation.trace.conflicts
    if loss.grad.requires is False:
        message = "the tensor does not require grad"
        conflicts.append(Conflict("detached-loss", operation, message, ("input",), loss))
        return
    many = any(equal(size, ONE) is False for size in loss.shape.dims)
    if many and "gradient" not in operation.operands:
        message = f"the tensor has shape {loss.shape}, and no gradient is given"
        conflicts.append(Conflict("non-scalar-backward", operation, message, ("input",), loss))
    freed: list[Conflict] = []
    # With `inputs`, only the part of the graph that leads to them is walked.
    is_whole = "inputs" not in operation.operands or _all_lead_to(loss, operation)
    custom = machine.memory[CUSTOM_BACKWARDS]
    for node, is_sure in _nodes(loss.grad.node) if is_whole else ():
        if custom and is_sure and node in custom and "create_graph" not in operation.operands:
            with without_grad(machine):
                machine.invoke(custom.pop(node), operation.span)
        if node.operation is None or not node.saved:
            continue
        if is_sure and operation.name == "Tensor.backward":
            used = (operand.value for operand in node.operation.operands.values())
            machine.differentiated.update(
                tensor.storage for tensor in used if type(tensor) is Tensor and tensor.grad.requires
            )
        if not node.freed_by:
            conflicts += _overwritten(node, node.operation, operation, is_sure)
        freed += _freed(node, node.operation, operation, is_sure)
        if retains is False and is_sure:
            node.freed_by += (operation,)
    if freed:
        conflicts.append(max(freed, key=lambda found: (found.certain, found.others[1].order)))


def _all_lead_to(loss: Tensor, backward: Operation) -> bool:
    """Whether the graph is a chain that starts at the one tensor that gradients are wanted for."""
    wanted, node = backward.tensor("inputs"), loss.grad.node
    while node is not None and len(node.parents) == 1:
        node = node.parents[0]
    first = node.operation if node is not None and not node.parents else None
    used = [operand.value for operand in first.operands.values()] if first else []
    return wanted is not None and any(
        getattr(value, "identity", 0) == wanted.identity for value in used
    )


def _nodes(root: GraphNode | None) -> Iterator[tuple[GraphNode, bool]]:
    """Yields each node once, with whether it is sure to be part of the graph."""
    seen: set[GraphNode] = set()
    sure, unsure = [root] if root else [], list[GraphNode]()
    while sure or unsure:
        is_sure = bool(sure)
        node = (sure or unsure).pop()
        if node not in seen:
            seen.add(node)
            yield node, is_sure
            (sure if is_sure and node.operation else unsure).extend(node.parents)


def _overwritten(
    node: GraphNode, saver: Operation, backward: Operation, is_sure: bool
) -> Iterator[Conflict]:
    for tensor in node.saved:
        for writer in tensor.storage.writes:
            if writer.trace is not saver.trace or not saver.order < writer.order < backward.order:
                continue
            contexts = (saver.context, writer.context)
            if writer.context.excludes(saver.context) or backward.context.excludes(writer.context):
                continue
            if is_sure and all(map(backward.context.implies, contexts)):
                message = "a tensor that backward needs was changed in place"
                others = (writer, saver)
                variant = "saved"
                yield Conflict(
                    _INPLACE, backward, message, (), tensor, None, True, variant, None, others
                )
                break


def _root(backward: Operation) -> GraphNode | None:
    loss = backward.tensor("input")
    return loss.grad.node if loss else None


def _freed(
    node: GraphNode, saver: Operation, backward: Operation, is_sure: bool
) -> Iterator[Conflict]:
    for earlier in node.freed_by:
        if (
            earlier.trace is backward.trace
            and is_sure
            and backward.context.implies(earlier.context)
            and (_is_learnt(node) or _root(earlier) is _root(backward))
        ):
            message = "an earlier backward freed part of this graph"
            loss = backward.tensor("input")
            yield Conflict(
                "backward-twice", backward, message, ("input",), loss, others=(earlier, saver)
            )
            return
