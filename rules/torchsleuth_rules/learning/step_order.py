"""Reads the order of a training step's operations from the source."""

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
    """Yields each named operation, its training loop, and the operations of its iteration.

    Loops that step more than one optimizer are skipped.
    """
    # Prefer the last traced iteration: it stands for all later ones, so it includes code that runs
    # in only some of them.
    for operation in first_at_each_place(reversed(facts.operations(*names))):
        loop = training_loop(operation) if operation.trace.complete else None
        if loop and len({id(optimizer_of(step)) for step in loop.named(*STEPS)}) == 1:
            turn = loop.pass_of(operation)
            yield operation, loop, [each for each in loop.operations if loop.pass_of(each) == turn]


def optimizer_of(step: Operation) -> Value | None:
    scaled = step.operands.get("optimizer")
    return scaled.value if scaled else step.layer


def is_plain_step(step: Operation) -> bool:
    """Whether the step has no closure and uses a library's optimizer, so its effect is known."""
    optimizer = optimizer_of(step)
    is_own = isinstance(optimizer, Instance) and optimizer.cls is not None
    return not is_own and "closure" not in step.operands


def conditions(operation: Operation) -> set[tuple[int, int]]:
    scopes = operation.context.within("branch", "guard", "except", "choice", "assumed")
    return {(scope.identity, scope.arm) for scope in scopes}


def counted_by(operation: Operation) -> list[Scope]:
    """Returns the enclosing conditions that use `%`, and so hold only every few iterations."""
    scopes = operation.context.within("branch", "guard", "assumed")
    return [scope for scope in scopes if "%" in scope.span.text.partition("\n")[0]]


def backward_passes(turn: list[Operation]) -> list[Operation]:
    return [operation for operation in turn if operation.name == BACKWARD]


def updates(turn: list[Operation]) -> list[Operation]:
    return [operation for operation in turn if operation.name in STEPS]
