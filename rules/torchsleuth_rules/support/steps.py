"""The training loops of a trace: what happens in each pass, and what a backward call reaches."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from torchsleuth.source.facts import Facts, Operation, Scope
from torchsleuth.source.values import GraphNode, Sequence, Span, Tensor, Value
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.names import MODULE_CALL
from torchsleuth_rules.support.places import function_of

BACKWARD = "Tensor.backward"
STEPS = ("Optimizer.step", "GradScaler.step")


@dataclass(frozen=True)
class Loop:
    """One execution of a loop, with all its passes."""

    scope: Scope
    member: Operation

    @cached_property
    def operations(self) -> list[Operation]:
        return [other for other in self.member.trace.operations if self.pass_of(other) is not None]

    @cached_property
    def code(self) -> list[ast.AST]:
        """The nodes of the loop, and of the functions that run in it."""
        functions = {operation.context.function for operation in self.operations}
        functions -= {function_of(self.scope.span)}
        bodies = {self.scope.span.node} | {span.node for span in functions if span}
        # A function that does nothing to a tensor has no operation, and is found by its name.
        called = {last_name(node) for body in bodies for node in ast.walk(body)}
        bodies |= {f for f in self.member.trace.reached if getattr(f, "name", None) in called}
        return [node for body in bodies for node in ast.walk(body)]

    def named(self, *names: str) -> list[Operation]:
        return [operation for operation in self.operations if operation.name in names]

    def pass_of(self, operation: Operation) -> int | None:
        identity = self.scope.identity
        return next((s.arm for s in operation.context.scopes if s.identity == identity), None)

    def repeats(self, operation: Operation) -> bool:
        same = (other for other in self.operations if other.span == operation.span)
        return len({self.pass_of(other) for other in same}) > 1

    def never_resets(self, accumulation: Operation) -> bool:
        """Whether the accumulation adds to a plain name that the loop never resets."""
        target, loop = accumulation.operands["target"].span.node, self.scope.span
        if not isinstance(target, ast.Name) or not accumulation.location.touches(loop.location):
            return False
        names = (node for node in ast.walk(loop.node) if isinstance(node, ast.Name))
        stores = (n for n in names if n.id == target.id and isinstance(n.ctx, ast.Store))
        return all(node.lineno == target.lineno for node in stores)

    def hands_over(self, *values: Value | None) -> bool:
        """Whether code that cannot be seen is given one of these objects."""
        return any(
            operand.value is value
            for operation in self.operations
            if is_opaque(operation)
            for operand in operation.operands.values()
            for value in values
        )


def is_opaque(operation: Operation) -> bool:
    """A call of something unknown, or of a library that has no model."""
    return operation.name.startswith("?") or (
        "0" in operation.operands and operation.name != MODULE_CALL
    )


def loops_around(operation: Operation) -> Iterator[Loop]:
    """Yields the loops around the operation, innermost first."""
    return (Loop(scope, operation) for scope in reversed(operation.context.loops))


def training_loop(operation: Operation) -> Loop | None:
    """The innermost loop around it that also runs a backward pass."""
    return next((loop for loop in loops_around(operation) if loop.named(BACKWARD)), None)


def first_at_each_place(operations: Iterable[Operation]) -> Iterator[Operation]:
    seen: set[tuple[int, Span, tuple[Span, ...]]] = set()
    for operation in operations:
        key = (id(operation.trace), operation.span, operation.context.stack)
        if key not in seen:
            seen.add(key)
            yield operation


def whole_operations(facts: Facts, *names: str) -> Iterator[Operation]:
    """The named operations, once for each place, from traces that were followed in full.

    Only in such a trace does a missing operation show that the program does not run it.
    """
    found = (operation for operation in facts.operations(*names) if facts.is_whole(operation.trace))
    return first_at_each_place(found)


def is_mentioned(operation: Operation, facts: Facts, *names: str) -> bool:
    """Whether any file in the operation's trace mentions one of these library names.

    The text is searched because code under a flag that is off leaves no operation.
    """
    paths = {other.span.file.path for other in operation.trace.operations}
    files = filter(None, map(facts.syntax, paths))
    return any(last_name(node) in names for f in files for node in f.nodes_mentioning({*names}))


def graph_behind(node: GraphNode | None) -> Iterator[GraphNode]:
    """The node and all that fed it, each once, nearest first."""
    queue = [node] if node else []
    seen = set(queue)
    for current in queue:
        yield current
        fresh = [parent for parent in dict.fromkeys(current.parents) if parent not in seen]
        seen.update(fresh)
        queue += fresh


def nodes_in(value: Value) -> Iterator[GraphNode]:
    if isinstance(value, Tensor) and value.grad.node is not None:
        yield value.grad.node
    elif isinstance(value, Sequence):
        for element in value.elements:
            yield from nodes_in(element)


def graph_of(backward: Operation) -> Iterator[GraphNode]:
    loss = backward.tensor("input")
    return graph_behind(loss.grad.node if loss else None)


def call_within(loop: Loop, operation: Operation) -> Span:
    """The expression in the loop's own body that the operation is, or happens inside."""
    body = loop.scope.span.location
    spans = (*operation.context.stack, operation.span)
    return next((span for span in spans if span.location.touches(body)), operation.span)
