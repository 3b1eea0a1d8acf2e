"""Exception handlers that let a training loop go on after any error in a step."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torchsleuth.findings import Location
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.support.calls import calls_in, library_name, method_owner
from torchsleuth_rules.support.dataflow import last_name, own_statements, targets
from torchsleuth_rules.support.names import MODULE_CALL, PRETRAINED, functional
from torchsleuth_rules.support.places import ancestors, child, statement_at
from torchsleuth_rules.support.steps import BACKWARD, STEPS

_BACKWARD = (BACKWARD, "torch.autograd.backward", "?.backward")
_STEPS = (*STEPS, "?.step")
_FORWARD = (
    MODULE_CALL,
    PRETRAINED,
    *functional("linear", "cross_entropy", "nll_loss", "mse_loss", "binary_cross_entropy"),
)
_BROAD = ("Exception", "BaseException", "RuntimeError")
_STOPS = ("exit", "_exit", "quit", "abort", "set_trace", "post_mortem", "breakpoint", "embed")
_SHOW_TRACEBACK = ("print_exc", "format_exc", "print_exception", "exception")


@dataclass(frozen=True)
class Swallow:
    """A handler that hides errors in a training step.

    `guarded` are the step's operations inside the `try`. `step_after` is an optimizer step that
    still runs after an error.
    """

    attempt: Span
    node: ast.ExceptHandler
    guarded: tuple[Location, ...] = ()
    step_after: Location | None = None
    loop: Span | None = None

    @property
    def handler(self) -> Span:
        return child(self.attempt, self.node)

    @property
    def prints_traceback(self) -> bool:
        return any(
            last_name(node) in _SHOW_TRACEBACK or getattr(node, "arg", "") == "exc_info"
            for node in ast.walk(self.node)
        )


def swallowing_handlers(facts: Facts) -> list[Swallow]:
    guarded: dict[Span, list[Operation]] = defaultdict(list)
    for operation in facts.operations(*_BACKWARD, *_FORWARD):
        scopes = operation.context.scopes
        for depth, scope in enumerate(scopes):
            repeats = scope.kind == "try" and any(s.kind == "loop" for s in scopes[:depth])
            if repeats and operation.context.grad_enabled is not False:
                guarded[scope.span].append(operation)
    found = (_judged(attempt, operations, facts) for attempt, operations in guarded.items())
    return [*filter(None, found), *_suppressing(facts)]


def _suppressing(facts: Facts) -> Iterator[Swallow]:
    """Yields each `with suppress(Exception)` around a backward pass, as if it were a handler."""
    first_under: dict[Span, Operation] = {}
    # What runs under `suppress` counts as speculative, so `facts.operations` leaves it out.
    for backward in (o for trace in facts.traces for o in trace.operations if o.name in _BACKWARD):
        for span in (*backward.context.stack, backward.span):
            for node in ancestors(span) if _may_suppress(span) else ():
                if isinstance(node, ast.With):
                    first_under.setdefault(child(span, node), backward)
    for attempt, backward in first_under.items():
        caught, loop = _suppressed(attempt), _own_loop(attempt)
        if caught and loop:
            handler = ast.copy_location(ast.ExceptHandler(caught, None, []), attempt.node)
            yield Swallow(attempt, handler, (backward.location,), None, loop)


def _may_suppress(span: Span) -> bool:
    return isinstance(span.file, Syntax) and "suppress" in span.file.text


def _suppressed(block: Span) -> ast.expr | None:
    """The catch-all exception that a `with` block suppresses."""
    for item in getattr(block.node, "items", ()):
        if library_name(child(block, item.context_expr)) == "contextlib.suppress":
            given = getattr(item.context_expr, "args", ())
            return next((kind for kind in given if last_name(kind) in _BROAD), None)
    return None


def handler_around(stack: Sequence[Location], facts: Facts) -> Swallow | None:
    """Returns the innermost catch-all handler around a traceback's frames."""
    known = {swallow.attempt: swallow for swallow in swallowing_handlers(facts)}
    for frame in reversed(stack):
        line = statement_at(facts, frame)
        for node in ancestors(line) if line else ():
            if line and isinstance(node, ast.Try) and frame.line < _end_of_body(node):
                attempt, handler = child(line, node), _catch_all(child(line, node))
                if handler is not None:
                    return known.get(attempt) or Swallow(attempt, handler, (frame,))
    return None


def _judged(attempt: Span, operations: list[Operation], facts: Facts) -> Swallow | None:
    handler = _catch_all(attempt)
    if handler is None or _is_trial(attempt, handler, facts):
        return None
    loops = _training_loops(attempt, operations[0], facts)
    if not loops:
        return None
    loop = loops[-1]
    steps = [step for step in facts.operations(*_STEPS) if _is_under(step, loop)]
    backward = [operation for operation in operations if operation.name in _BACKWARD]
    trains = any(_is_under(operation, loop) for operation in facts.operations(*_BACKWARD))
    falls_through = not isinstance(handler.body[-1], ast.Continue | ast.Return)
    skips_step = steps and not falls_through
    if not (trains and (backward or skips_step) and _ever_steps(loops, facts)):
        return None
    after = [
        _frame_in(step, attempt)
        for step in steps
        if falls_through and not _is_under(step, attempt) and not _is_skipped(step, attempt)
    ]
    later = [place for place in after if place and place.line > attempt.location.last_line]
    places = (_frame_in(operation, attempt) for operation in (*backward, *operations))
    return Swallow(attempt, handler, tuple(filter(None, places)), next(iter(later), None), loop)


def _catch_all(attempt: Span) -> ast.ExceptHandler | None:
    """The first handler that would catch torch's errors, if it lets the loop go on."""
    for handler in getattr(attempt.node, "handlers", ()):
        caught = getattr(handler.type, "elts", [handler.type])
        if any(kind is None or last_name(kind) in _BROAD for kind in caught):
            return None if _may_stop(handler, attempt) else handler
    return None


def _may_stop(handler: ast.ExceptHandler, attempt: Span) -> bool:
    leaving = (ast.Raise, ast.Break, ast.Assert, *([ast.Return] if _own_loop(attempt) else []))
    if any(isinstance(statement, leaving) for statement in own_statements(handler)):
        return True
    return bool(calls_in(child(attempt, handler), *_STOPS)) or _raises_later(handler, attempt)


def _raises_later(handler: ast.ExceptHandler, attempt: Span) -> bool:
    """Whether the loop later tests what the handler stored or counted, and raises."""
    loop = _own_loop(attempt)
    changed = {last_name(t) for statement in own_statements(handler) for t in targets(statement)}
    stores = calls_in(child(attempt, handler), "append")
    changed |= {last_name(owner.node) for owner in map(method_owner, stores) if owner}
    return any(
        last_name(node) in changed - {""}
        for test in (own_statements(loop.node) if loop else ())
        if isinstance(test, ast.If) and isinstance(test.body[-1], ast.Raise)
        if test.lineno > attempt.location.last_line
        for node in ast.walk(test.test)
    )


def _is_trial(attempt: Span, handler: ast.ExceptHandler, facts: Facts) -> bool:
    """Whether the `try` probes a whole run or a size, retries the step, or raises via a helper."""
    body = getattr(attempt.node, "orelse", None) or getattr(attempt.node, "body", [])
    if _own_loop(attempt) and isinstance(body[-1], ast.Break | ast.Return):
        return True
    if any(_is_under(made, attempt) for made in facts.operations("Optimizer.__init__")):
        return True
    reacting = facts.operations("python.raise", *_BACKWARD)
    return any(_is_under(operation, child(attempt, handler)) for operation in reacting)


def _own_loop(span: Span) -> Span | None:
    """Returns the innermost loop around the span within its function."""
    loops = (node for node in _within_function(span) if isinstance(node, ast.For | ast.While))
    return next((child(span, loop) for loop in loops), None)


def _within_function(span: Span) -> list[ast.AST]:
    around = ancestors(span)
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)
    return around[: next((i for i, node in enumerate(around) if isinstance(node, kinds)), 0)]


def _training_loops(attempt: Span, operation: Operation, facts: Facts) -> list[Span]:
    """Returns the loops around the `try`, outermost first, except those that repeat a whole run."""
    scopes = operation.context.scopes
    depth = next(i for i, s in enumerate(scopes) if s.kind == "try" and s.span == attempt)
    made = facts.operations("Optimizer.__init__")
    loops = (scope.span for scope in scopes[:depth] if scope.kind == "loop")
    return [loop for loop in loops if not any(_is_under(optimizer, loop) for optimizer in made)]


def _ever_steps(loops: list[Span], facts: Facts) -> bool:
    """Whether an optimizer steps in the loops. If none does, they may only profile a model."""
    return any(_is_under(step, loop) for step in facts.operations(*_STEPS) for loop in loops)


def _is_under(operation: Operation, construct: Span) -> bool:
    return any(scope.span == construct for scope in operation.context.scopes)


def _is_skipped(step: Operation, attempt: Span) -> bool:
    """Whether the step depends on a name that the `try` statement sets, such as a success flag."""
    names = (node for node in ast.walk(attempt.node) if isinstance(node, ast.Name))
    assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    tests = (scope.span for scope in step.context.within("branch", "guard"))
    return any(
        isinstance(node, ast.Name) and node.id in assigned
        for test in tests
        if test.file is attempt.file and test.location.line > attempt.location.last_line
        for node in ast.walk(test.node)
    )


def _frame_in(operation: Operation, attempt: Span) -> Location | None:
    """The line of the function with the `try` that leads to the operation."""
    scope = next(iter(ancestors(attempt)[len(_within_function(attempt)) :]), None)
    spans = (*operation.context.stack, operation.span)
    inside = [s for s in spans if s.file is attempt.file and scope in ancestors(s)]
    return inside[-1].location if inside else None


def _end_of_body(attempt: ast.Try) -> int:
    return (attempt.body[-1].end_lineno or 0) + 1
