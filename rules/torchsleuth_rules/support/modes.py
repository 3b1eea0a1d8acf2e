"""Forward passes, and the mode that their layers were in."""

from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span
from torchsleuth_rules.support.names import MODULE_CALL, functional

_DROPOUT = functional("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")


def mode_dependent(facts: Facts) -> Iterator[Operation]:
    """Calls of layers that compute differently in training and evaluation, in whole traces."""
    for operation in facts.operations(*_DROPOUT, *functional("batch_norm")):
        rate = operation.number("p")
        is_active = rate is None or rate.constant != 0
        if operation.layer is not None and is_active and facts.is_whole(operation.trace):
            yield operation


def dropouts(facts: Facts) -> Iterator[Operation]:
    return (operation for operation in mode_dependent(facts) if operation.name in _DROPOUT)


def model_call(operation: Operation) -> Span:
    """The outermost call of a module that the operation happened in."""
    stack = operation.context.stack
    earlier = reversed(operation.trace.operations[: operation.order])
    calls = {other.span for other in earlier if other.name == MODULE_CALL}
    return next((span for span in stack if span in calls), operation.span)
