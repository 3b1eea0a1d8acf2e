"""The names under which the user's code holds a tensor that the interpreter saw."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from torchsleuth.provenance.sharing import Use, tensors_within
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Sequence, Span, Tensor, Value
from torchsleuth_rules.support.calls import plain_name
from torchsleuth_rules.support.dataflow import targets
from torchsleuth_rules.support.places import (
    child,
    in_same_function,
    is_part_of,
    span_at,
    statement_of,
)

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Origin


def spans_of(operation: Operation) -> tuple[Span, ...]:
    """The calls that led to the operation, outermost first, and then its own expression."""
    return (*operation.context.stack, operation.span)


def holders(tensor: Tensor, seen_by: Operation, within: Span) -> list[Span]:
    """The variables and attributes in a piece of code that held the tensor at some time."""
    inside = set(ast.walk(within.node))
    held = (
        node
        for node, value in seen_by.trace.bindings.get(within.file.path, ())
        if node in inside and isinstance(value, Tensor) and value.identity == tensor.identity
    )
    return [child(within, node) for node in dict.fromkeys(held) if isinstance(node, ast.expr)]


def name_at(operation: Operation, tensor: Tensor) -> str:
    """The tensor's name in the calls that lead to the operation, or an empty string."""
    found = (held for span in spans_of(operation) for held in holders(tensor, operation, span))
    return next(filter(None, map(plain_name, found)), "")


def name_of(ways: list[Use]) -> str:
    """Names the first tensor, such as `state[1]`, or its container if all parts are used."""
    user, operand, tensor = ways[0]
    span, value = operand.span, operand.value
    while isinstance(value, Sequence) and (index := index_in(value, tensor)) is not None:
        parts = getattr(span.node, "elts", ())
        if len(parts) == len(value.items):
            span, value = child(span, parts[index]), value.items[index]
            continue
        if not isinstance(span.node, ast.Name | ast.Attribute | ast.Subscript):
            break
        is_whole = set(tensors_within(value)) <= {way.tensor for way in ways}
        return span.text if is_whole else f"{span.text}[{index}]"
    is_named = isinstance(span.node, ast.Name | ast.Attribute | ast.Subscript) and span != user.span
    maker = tensor.grad.node.operation if tensor.grad.node else None
    return name_at(user, tensor) or (span.text if is_named else result_name(maker))


def index_in(container: Sequence, tensor: Tensor) -> int | None:
    def has_it(item: Value) -> bool:
        return any(part.identity == tensor.identity for part in tensors_within(item))

    return next((index for index, item in enumerate(container.items) if has_it(item)), None)


def result_name(operation: Operation | None, depth: int = -1) -> str:
    """The variable assigned by the operation's statement, or by its caller's at `depth`."""
    return assigned_name(spans_of(operation)[depth]) if operation else ""


def made_name(facts: Facts | None, origin: Origin | None, near: Span) -> str:
    """The variable that holds a replayed operation's result, preferably in `near`'s function."""
    places = (origin.location, *origin.callers) if origin else ()
    spans = [span for place in places if (span := span_at(facts, place))]
    spans.sort(key=lambda span: not in_same_function(span, near))
    return next(filter(None, map(assigned_name, spans)), "")


def assigned_name(span: Span | None) -> str:
    statement = statement_of(span) if span else None
    if statement is None or isinstance(statement.node, ast.For):
        return ""
    return next((plain_name(child(statement, t)) or "" for t in targets(statement.node)), "")


def written_in(use: Use, call: Span) -> list[Span]:
    """Finds the expressions in `call` that pass the tensor on towards its use."""
    is_direct = use.operand.value is use.tensor and is_part_of(use.operand.span, call)
    return [use.operand.span] if is_direct else holders(use.tensor, use.user, call)
