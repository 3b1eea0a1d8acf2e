"""Where Python itself, or the project's own check, is sure to raise on known values."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchsleuth.source.trace import Conflict, Operation
from torchsleuth.source.values import Number, Sequence, Value, equal

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

FAILED_CHECK = "failed-assertion"
ZERO_DIVISION = "empty-statistic-division"
INDEXING = "sequence-index"
UNPACKING = "unpack-mismatch"


def report(
    machine: Machine,
    kind: str,
    operation: Operation,
    message: str,
    sides: tuple[Value, ...] = (),
    variant: str = "",
) -> None:
    """Only in a script, where nothing would catch it and the way there is decided."""
    if machine.is_script and not operation.context.within("try", "except", "choice", "branch"):
        found, expected = _differing(*sides) if len(sides) == 2 else (None, None)
        operands = tuple(operation.operands)
        conflict = Conflict(kind, operation, message, operands, found, expected, variant=variant)
        operation.trace.conflicts.append(conflict)


def _differing(left: Value, right: Value) -> tuple[Value, Value]:
    """Of two shapes, the first sizes that differ; anything else as it is."""
    if type(left) is Sequence and type(right) is Sequence:
        for one, other in zip(left.items, right.items, strict=False):
            if type(one) is Number and type(other) is Number and equal(one, other) is False:
                return one, other
    return left, right
