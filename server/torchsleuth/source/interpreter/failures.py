"""Where Python itself, or the project's own check, is sure to raise on known values."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from torchsleuth.source.arrays import may_be_numpys
from torchsleuth.source.interpreter import misuses
from torchsleuth.source.trace import Conflict, Operand, Operation
from torchsleuth.source.values import (
    Method,
    Number,
    Sequence,
    Span,
    Value,
    describe,
    equal,
    is_none,
)

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

FAILED_CHECK = "failed-assertion"
ZERO_DIVISION = "empty-statistic-division"
INDEXING = "sequence-index"
UNPACKING = "unpack-mismatch"
MISSING_KEY = "missing-key"
CALLING = "call-mismatch"
WRONG_SORT = "wrong-type"
MISSING_PACKAGE = "ModuleNotFoundError"
_DECIDED = ("assumed", "wrapper", "checkpoint")
_BASES = {"KeyError": "LookupError", "IndexError": "LookupError", MISSING_PACKAGE: "ImportError"}


class CaughtError(Exception):
    """Takes the interpreter from where the program is sure to raise to the `try` that catches."""

    def __init__(self, handler: ast.ExceptHandler) -> None:
        self.handler = handler


def throw(machine: Machine, exception: str) -> None:
    """Jumps to the innermost `try`'s handler, unless an undecided branch lies in between."""
    scope = next((s for s in reversed(machine.context.scopes) if s.kind not in _DECIDED), None)
    if scope is None or scope.kind != "try" or not machine.is_script:
        return
    for handler in getattr(scope.span.node, "handlers", ()):
        caught = {getattr(one, "id", "") for one in getattr(handler.type, "elts", [handler.type])}
        if exception in caught or _BASES.get(exception) in caught:
            raise CaughtError(handler)
        if handler.type is None or caught & {"Exception", "BaseException"}:
            # A catch-all around several statements may hide a fault. Do not jump to it, so that the
            # remaining statements are still analysed.
            if len(getattr(scope.span.node, "body", ())) == 1 or exception == MISSING_PACKAGE:
                raise CaughtError(handler)
            return


def fail(
    machine: Machine, exception: str, kind: str, span: Span, message: str, **operands: Operand
) -> None:
    """Handles an `exception` that Python is sure to raise: it is caught or else reported."""
    throw(machine, exception)
    if _is_exposed(machine):
        report(machine, kind, machine.record("python.error", span, operands), message)


def misuse(machine: Machine, operand: Operand, span: Span, use: str, attribute: str = "") -> None:
    """Fails if None or a plain number is indexed, measured or the like, or lacks `attribute`."""
    value = operand.value
    if type(value) is Method and not attribute:
        misuses.check_data(machine, operand, span)
    if type(value) is Number:
        if value.constant is None or may_be_numpys(value) or hasattr(value.constant, attribute):
            return
    elif not is_none(value) or hasattr(None, attribute):
        return
    # Skip assumed values: the user is expected to give a flag that has no default.
    if not any(origin.is_assumed for origin in value.origins):
        exception = "AttributeError" if attribute else "TypeError"
        fail(machine, exception, WRONG_SORT, span, f"{describe(value)} {use}", value=operand)


def gives_up(statement: ast.stmt) -> bool:
    function = getattr(getattr(statement, "value", None), "func", None)
    word = getattr(function, "attr", None) or getattr(function, "id", None)
    return type(statement) is ast.Raise or word in ("exit", "quit", "error")


def _is_exposed(machine: Machine) -> bool:
    """Whether a failure here is reported: in a script, outside any `try` or open branch."""
    return machine.is_script and not machine.context.within("try", "except", "choice", "branch")


def report(
    machine: Machine,
    kind: str,
    operation: Operation,
    message: str,
    sides: tuple[Value, ...] = (),
    variant: str = "",
) -> None:
    if _is_exposed(machine):
        found, expected = _differing(*sides) if len(sides) == 2 else (None, None)
        operands = tuple(operation.operands)
        conflict = Conflict(kind, operation, message, operands, found, expected, variant=variant)
        operation.trace.conflicts.append(conflict)


def _differing(left: Value, right: Value) -> tuple[Value, Value]:
    """The first differing sizes of two shapes. Other values are returned unchanged."""
    if type(left) is Sequence and type(right) is Sequence:
        for one, other in zip(left.items, right.items, strict=False):
            if type(one) is Number and type(other) is Number and equal(one, other) is False:
                return one, other
    return left, right
