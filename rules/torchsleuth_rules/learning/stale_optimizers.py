"""Finds, in the source, layers that are replaced after an optimizer was given them."""

from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Instance, Mapping, Mutable, Sequence, Span, Tensor, Value
from torchsleuth.source.values.modules import descendants
from torchsleuth_rules.learning.neglect import Cause, replaced
from torchsleuth_rules.support.dataflow import targets
from torchsleuth_rules.support.places import child, statement_of
from torchsleuth_rules.support.steps import BACKWARD, STEPS, graph_of, is_mentioned

_BUILT = "Optimizer.__init__"


def stale_optimizers(facts: Facts) -> Iterator[tuple[Span, Cause]]:
    """Yields the target of each assignment that replaces a held layer, with the cause."""
    optimizers = facts.operations(_BUILT)
    for assignment in facts.operations("python.setattr") if optimizers else ():
        own = [each for each in optimizers if each.trace is assignment.trace]
        if not own or any(each.order > assignment.order for each in own):
            continue
        built = _holder(assignment, own)
        if built and facts.is_whole(assignment.trace) and _is_trained(assignment, built):
            statement = statement_of(assignment.span)
            if statement and not is_mentioned(built, facts, "add_param_group", "param_groups"):
                target = next(iter(targets(statement.node)), statement.node)
                yield child(statement, target), replaced(facts, built.stack, assignment.stack)


def _holder(assignment: Operation, optimizers: list[Operation]) -> Operation | None:
    """Returns the optimizer that holds the attribute's old weights.

    For a new attribute, that is the optimizer that holds all of the module's other weights.
    """
    name, operations = assignment.value("name"), assignment.trace.operations
    earlier = [
        each.value("value")
        for each in operations[: assignment.order]
        if each.name == assignment.name and each.layer is assignment.layer
        if getattr(each.value("name"), "value", 0) == getattr(name, "value", 1)
    ]
    new = _storages(assignment.value("value"))
    old = _storages(earlier[-1]) if earlier else _storages(assignment.layer) - new
    held = [(each, _storages(each.value("params"))) for each in optimizers]
    if not old or any(new & own for _, own in held) or old & new:
        return None
    return next((each for each, own in held if (old & own if earlier else old <= own)), None)


def _is_trained(assignment: Operation, built: Operation) -> bool:
    """Whether the new weights reach a backward pass, and an optimizer steps later."""
    new, later = assignment.value("value"), assignment.trace.operations[assignment.order :]
    is_new = not isinstance(new, Instance) or not any(
        each.layer is new for each in assignment.trace.operations[: built.order]
    )
    if not is_new or not any(each.name in STEPS for each in later):
        return False
    storages = _storages(new)
    passes = (each for each in later if each.name == BACKWARD)
    return any(
        isinstance(operand.value, Tensor)
        and operand.value.grad.requires
        and id(operand.value.storage) in storages
        for backward in passes
        if backward.context.implies(assignment.context)
        for node in graph_of(backward)
        if node.operation
        for operand in node.operation.operands.values()
    )


def _storages(value: Value | None) -> set[int]:
    """Returns the ids of the storages of all parameters in `value`."""
    if isinstance(value, Tensor):
        return {id(value.storage)} if value.role == "parameter" else set()
    parts: list[Value] = []
    if isinstance(value, Instance) and value.is_module:
        held = (part for _, module in descendants(value) for part in module.attributes.values())
        parts = [part for part in held if isinstance(part, Tensor)]
    elif isinstance(value, Mutable):
        parts = [value.content]
    elif isinstance(value, Sequence):
        parts = list(value.items)
    elif isinstance(value, Mapping):
        parts = list(value.entries.values())
    return {storage for part in parts for storage in _storages(part)}
