"""What the source shows of the order of one step."""

from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.source.facts import Facts, Operation, Scope
from torchsleuth.source.values import Instance, Value
from torchsleuth_rules.support.steps import (
    BACKWARD,
    STEPS,
    Loop,
    first_at_each_place,
    training_loop,
)


def in_training_loops(
    facts: Facts, *names: str
) -> Iterator[tuple[Operation, Loop, list[Operation]]]:
    """Each with its loop and all that its pass does, where one optimizer does all the training."""
    # The last pass stands for all later turns, so it has what only some of them do.
    for operation in first_at_each_place(reversed(facts.operations(*names))):
        loop = training_loop(operation) if operation.trace.complete else None
        if loop and len({id(optimizer_of(step)) for step in loop.named(*STEPS)}) == 1:
            turn = loop.pass_of(operation)
            yield operation, loop, [each for each in loop.operations if loop.pass_of(each) == turn]


def optimizer_of(step: Operation) -> Value | None:
    scaled = step.operands.get("optimizer")
    return scaled.value if scaled else step.layer


def is_plain_step(step: Operation) -> bool:
    """Not with a closure, nor of an optimizer of the project's own, which may do anything."""
    optimizer = optimizer_of(step)
    is_own = isinstance(optimizer, Instance) and optimizer.cls is not None
    return not is_own and "closure" not in step.operands


def conditions(operation: Operation) -> set[tuple[int, int]]:
    scopes = operation.context.within("branch", "guard", "except", "choice", "assumed")
    return {(scope.identity, scope.arm) for scope in scopes}


def counted_by(operation: Operation) -> list[Scope]:
    """The tests around it that let it run only every few turns."""
    scopes = operation.context.within("branch", "guard", "assumed")
    return [scope for scope in scopes if "%" in scope.span.text.partition("\n")[0]]


def backward_passes(turn: list[Operation]) -> list[Operation]:
    return [operation for operation in turn if operation.name == BACKWARD]


def updates(turn: list[Operation]) -> list[Operation]:
    return [operation for operation in turn if operation.name in STEPS]
