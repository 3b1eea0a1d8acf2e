"""The interpreter's state, and the entry points through which its parts reach each other."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torchsleuth.source.interpreter import (
    assignment,
    attributes,
    autograd,
    calling,
    comprehensions,
    conditions,
    definitions,
    expressions,
    imports,
    indexing,
    iteration,
    loops,
    managers,
    operators,
    statements,
)
from torchsleuth.source.interpreter.budget import Budget, OutOfBudgetError, SeenEnoughError
from torchsleuth.source.interpreter.frames import Arguments, Frame, Module
from torchsleuth.source.interpreter.heap import CHANGEABLE, Heap
from torchsleuth.source.trace import Conflict, Context, Operand, Operation, Scope, ScopeKind, Trace
from torchsleuth.source.values import (
    NONE,
    Instance,
    Origins,
    Span,
    Storage,
    Tensor,
    Unknown,
    Value,
    new_identity,
)
from torchsleuth.source.workspace import Reader

_EXPRESSIONS: dict[type, Callable[[Machine, Any], Value]] = {
    **dict.fromkeys(ast.expr.__subclasses__(), lambda machine, node: Unknown()),
    **expressions.HANDLERS,
    **comprehensions.HANDLERS,
    **conditions.HANDLERS,
    **operators.HANDLERS,
    ast.Call: calling.evaluate_call,
    ast.Attribute: attributes.evaluate_attribute,
    ast.Subscript: indexing.evaluate_subscript,
    ast.Lambda: definitions.evaluate_lambda,
}
_STATEMENTS: dict[type, Callable[[Machine, Any], bool]] = {
    **statements.HANDLERS,
    **assignment.HANDLERS,
    **loops.HANDLERS,
    **managers.HANDLERS,
    **definitions.HANDLERS,
    **imports.HANDLERS,
}


class Machine(Heap):
    """Analyses the entry points of one file, on one heap.

    Unless `is_script`, the state of the rest of the program is unknown. `halted` says that the
    last call never returns. `implications` narrow the state once a stored test is branched on.
    `memory` is for library models: saved files, loaded configs.
    """

    frame: Frame

    def __init__(self, reader: Reader, path: str, *, is_script: bool) -> None:
        super().__init__()
        self.reader = reader
        self.script_folder = path.rpartition("/")[0]
        self.is_script = is_script
        self.budget = Budget(path, is_script=is_script)
        self.trace = Trace(path)
        self.context = Context()
        self.modules: dict[str, Module] = {}
        self.active: list[ast.AST] = []
        self.backward_count = 0
        self.training_loops: set[ast.AST] = set()
        self.unrolled: set[int] = set()  # The scopes of loops whose every pass was run.
        # Which of torch's default `dtype` and `device` changed.
        self.changed_defaults: set[str] = set()
        self.generalizing = 0  # How many enclosing loops are in the pass that stands for all.
        self.differentiated: set[Storage] = set()
        self.frozen: dict[int, Tensor] = {}  # Parameters that were ever frozen, by identity.
        self.halted = False
        self.on_yield: Callable[[Value], None] | None = None  # For the next generator to start.
        self.placement = Unknown()  # Replaced whenever a module moves or changes its mode.
        self.statement_call: ast.expr | None = None
        self.implications: dict[Value, Callable[[bool], None]] = {}
        self.memory: dict[str, dict[Any, Value]] = defaultdict(dict)
        self.is_enough: Callable[[Conflict], bool] | None = None
        self.attempts = 0  # How many enclosing constructs may still discard their conflicts.
        self.conflicts_seen = 0

    call = calling.call
    call_method = calling.call_method
    attribute = attributes.read_attribute
    set_attribute = attributes.write_attribute
    item = indexing.read_item
    set_item = indexing.write_item
    assign = assignment.assign
    bind = assignment.bind
    iterate = iteration.iterate
    length = iteration.length
    binary = operators.binary
    truth = conditions.truth
    overwrite = autograd.overwrite

    def evaluate(self, node: ast.expr) -> Value:
        return _EXPRESSIONS[type(node)](self, node)

    def operand(self, node: ast.expr) -> Operand:
        return Operand(_EXPRESSIONS[type(node)](self, node), Span(self.frame.file, node))

    def execute(self, block: list[ast.stmt]) -> bool:
        """Runs statements, and says whether any path gets past the last."""
        budget = self.budget
        for statement in block:
            budget.spent += 1
            if budget.spent > budget.limit:
                raise OutOfBudgetError
            if self.is_enough is not None and not self.attempts:
                self._stop_if_enough(self.is_enough)
            handler = _STATEMENTS.get(type(statement))
            if handler is not None and not handler(self, statement):
                return False
        return True

    def _stop_if_enough(self, is_enough: Callable[[Conflict], bool]) -> None:
        conflicts, seen = self.trace.conflicts, self.conflicts_seen
        if len(conflicts) > seen:
            self.conflicts_seen = len(conflicts)
            if any(map(is_enough, conflicts[seen:])):
                raise SeenEnoughError

    def invoke(self, callee: Value, span: Span, *values: Value, **keywords: Value) -> Value:
        return self.call(callee, Arguments.of(span, *values, **keywords))

    def invoke_method(self, receiver: Value, name: str, span: Span, *values: Value) -> Value:
        return self.call_method(Operand(receiver, span), name, Arguments.of(span, *values))

    def span(self, node: ast.AST) -> Span:
        return Span(self.frame.file, node)

    def note(self, node: ast.AST, value: Value) -> None:
        """Remembers what a name held here, for hovers."""
        self.trace.bindings.setdefault(self.frame.file.path, []).append((node, value))

    def note_variable(self, name: str, value: Value) -> None:
        """Remembers what is in scope from now on, for blame."""
        trace, frame = self.trace, self.frame
        scope = frame.function.node if frame.function else frame.file.path
        trace.variables.append((scope, self.context.stack, len(trace.operations), name, value))

    def record(
        self,
        name: str,
        span: Span,
        operands: dict[str, Operand],
        result: Value = NONE,
        layer: Instance | None = None,
    ) -> Operation:
        trace = self.trace
        for key, operand in operands.items():
            if type(operand.value) in CHANGEABLE:
                value = self.current(operand.value)
                if value is not operand.value:
                    operands[key] = Operand(value, operand.span)
        order = len(trace.operations)
        operation = Operation(name, name, span, self.context, trace, order, operands, result, layer)
        if layer is not None and (mode := layer.attributes.get("training")) is not None:
            operation.training = self.truth(mode)
        trace.operations.append(operation)
        return operation

    def enter(self, scope: Scope) -> None:
        self.leave((*self.context.scopes, scope))

    def leave(self, scopes: tuple[Scope, ...]) -> None:
        """Goes back to `scopes`, keeping the grad mode, which a plain call may have set."""
        now = self.context
        self.context = Context(now.stack, scopes, now.function, now.grad_enabled, now.autocast)

    def drop_scope(self, identity: int) -> None:
        """Leaves one scope, but keeps the guards that were passed inside it."""
        self.leave(tuple([scope for scope in self.context.scopes if scope.identity != identity]))

    @contextmanager
    def scope(
        self, kind: ScopeKind, span: Span, origins: Origins = (), subject: Value | None = None
    ) -> Iterator[None]:
        scopes = self.context.scopes
        self.enter(Scope(kind, span, new_identity(), 0, origins, subject))
        yield
        self.leave(scopes)
