"""Reasons not to report a conflict that the source shows."""

from __future__ import annotations

import ast

from torchsleuth.source.facts import Conflict, Operation
from torchsleuth.source.values import Number, tensors_in
from torchsleuth_rules.support.calls import expects_an_error
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.places import ancestors, child

_LONGEST_ATTEMPT = 2
_MEASURES = ("len", "size", "shape", "dim", "ndim", "ndimension", "numel", "nelement")
_SIZE_KINDS = ("shape-mismatch", "size-mismatch", "broadcast-mismatch", "input-mismatch")


def is_reportable(conflict: Conflict) -> bool:
    operation, context = conflict.operation, conflict.operation.context
    is_expected = any(map(expects_an_error, (*context.stack, operation.span)))
    if context.speculative or is_expected or _is_caught(operation):
        return False
    # An undecided test may be what keeps the failing step away.
    is_doubtful = not conflict.certain or _is_empty(conflict)
    if is_doubtful and context.within("guard", "branch") and _tests_sizes(conflict):
        return False
    return not _follows_another(conflict)


def _is_empty(conflict: Conflict) -> bool:
    """Whether a clashing size is 0.

    Under `if size < 1`, that only shows that this call does not take the branch.
    """
    sizes = (conflict.found, conflict.expected) if conflict.kind == "broadcast-mismatch" else ()
    return any(isinstance(size, Number) and size.constant == 0 for size in sizes)


def _tests_sizes(conflict: Conflict) -> bool:
    """Whether an enclosing test reads a size, directly or through a variable."""
    tests = (scope.span for scope in conflict.operation.context.within("guard", "branch"))
    parts = (child(test, node) for test in tests for node in ast.walk(test.node))
    return any(
        isinstance(node, ast.Call | ast.Attribute) and last_name(node) in _MEASURES
        for part in parts
        for step in follow(part)
        for node in ast.walk(step.node)
    )


def _is_caught(operation: Operation) -> bool:
    """Whether the operation is in a short `try` with a fallback, not one around a whole step."""
    attempt = next((node for node in ancestors(operation.span) if isinstance(node, ast.Try)), None)
    if (
        attempt is None
        or len(attempt.body) > _LONGEST_ATTEMPT
        or not operation.context.within("try")
    ):
        return False
    return any("Error" in ast.unparse(handler.type) for handler in attempt.handlers if handler.type)


def _follows_another(conflict: Conflict) -> bool:
    """Whether an operand comes out of an operation whose sizes already failed."""
    operation = conflict.operation
    failed = {
        earlier.operation.span
        for earlier in operation.trace.conflicts
        if earlier.operation.order < operation.order and earlier.kind.endswith(_SIZE_KINDS)
    } - {operation.span}
    tensors = (t for operand in operation.operands.values() for t in tensors_in(operand.value))
    return any(origin.span in failed for tensor in tensors for origin in tensor.origins)
