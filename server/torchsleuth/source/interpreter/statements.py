"""Control flow other than loops. A handler says whether any path gets past its statement."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter import collections, conditions, failures, imports, misuses
from torchsleuth.source.interpreter.assignment import bind
from torchsleuth.source.interpreter.branching import Arm, attempt, branch
from torchsleuth.source.interpreter.comparisons import decide, value_of
from torchsleuth.source.interpreter.frames import Frame, State
from torchsleuth.source.interpreter.managers import exit_states, pass_on_cleanup
from torchsleuth.source.trace import Operand, Scope
from torchsleuth.source.values import (
    NONE,
    Class,
    Function,
    Joiner,
    Library,
    Number,
    Sequence,
    Tensor,
    Unknown,
    Value,
    new_identity,
)

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

_SIGNALS = ("StopIteration", "IndexError", "AttributeError", "SystemExit", "ImportError")


def _expression(machine: Machine, node: ast.Expr) -> bool:
    if type(node.value) is ast.Constant:
        return True
    machine.halted, machine.statement_call = False, node.value
    value = machine.evaluate(node.value)
    if type(node.value) is ast.Attribute:
        misuses.check_statement(machine, value, machine.span(node.value))
    operations = machine.trace.operations
    if operations and operations[-1].span.node is node.value:
        operations[-1].discarded = True
    halted, machine.halted = machine.halted, False
    return not halted


def _return(machine: Machine, node: ast.Return) -> bool:
    frame = machine.frame
    value = machine.evaluate(node.value) if node.value else NONE
    body = frame.function.node.body if frame.function else None
    is_only_exit = not frame.returns and isinstance(body, list) and node is body[-1]
    state = None if is_only_exit else machine.capture(frame.variables, frame.mark)
    frame.returns.append((value, state))
    frame.exits += 1
    return False


def _raise(machine: Machine, node: ast.Raise) -> bool:
    span = machine.span(node)
    exception = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
    operand = machine.operand(exception) if exception else Operand(Unknown(), span)
    machine.record("python.raise", span, {"exception": operand})
    if type(operand.value) is Library and operand.value.name.startswith("builtins."):
        failures.throw(machine, operand.value.name.removeprefix("builtins."))
    return False


def _assert(machine: Machine, node: ast.Assert) -> bool:
    condition = conditions.test(machine, node.test)
    verdict = conditions.boolean(condition.verdict, condition.origins)
    operands = {"test": Operand(verdict, machine.span(node.test))}
    operands.update(zip(("left", "right"), condition.sides, strict=False))
    operation = machine.record("python.assert", machine.span(node), operands, verdict)
    if condition.verdict is None:
        condition.assume(True)
    elif not condition.verdict and (condition.sides or not condition.origins):
        sides = tuple(side.value for side in condition.sides)
        failures.report(machine, failures.FAILED_CHECK, operation, "the assertion fails", sides)
    return condition.verdict is not False


def _if(machine: Machine, node: ast.If) -> bool:
    condition = conditions.test(machine, node.test)
    span = machine.span(node.test)
    taken = node.body if condition.verdict else node.orelse
    # If the script rejects an assumed default, every real run must override it, so both arms are
    # taken.
    if condition.verdict is None or (condition.origins and taken and failures.gives_up(taken[-1])):

        def arm(outcome: bool) -> Value | None:
            condition.assume(outcome)
            return NONE if machine.execute(node.body if outcome else node.orelse) else None

        with attempt(machine, condition.hides_shapes):
            return (
                branch(machine, "branch", span, [lambda: arm(True), lambda: arm(False)]) is not None
            )
    if not condition.origins or not taken:
        alive = machine.execute(taken)
        if not alive and type(taken[-1]) is ast.Raise:
            _report_refusal(machine, taken[-1], condition)
        return alive
    identity = new_identity()
    machine.enter(Scope("assumed", span, identity, condition.verdict, condition.origins))
    alive = machine.execute(taken)
    machine.drop_scope(identity)
    return alive


def _report_refusal(machine: Machine, node: ast.Raise, condition: conditions.Condition) -> None:
    """Reports `if ...: raise` as a failed check, unless it ends an iteration or a lookup."""
    operation = machine.trace.operations[-1] if machine.trace.operations else None
    if operation is None or operation.span.node is not node:
        return
    if not getattr(operation.value("exception"), "name", "").endswith(_SIGNALS):
        operation.operands.update(zip(("left", "right"), condition.sides, strict=False))
        sides = tuple(side.value for side in condition.sides)
        message = "the project's own check raises"
        failures.report(machine, failures.FAILED_CHECK, operation, message, sides, "raise")


def _try(machine: Machine, node: ast.Try) -> bool:
    frame, mark, scopes = machine.frame, len(machine.trail), machine.context.scopes
    exits = exit_states(frame)
    before, identity = State(frame.variables.copy(), {}), new_identity()
    if node.handlers:
        machine.enter(Scope("try", machine.span(node), identity))
    context, attempts, trace = machine.context, machine.attempts, machine.trace
    start, conflicts, caught = len(trace.operations), len(trace.conflicts), None
    try:
        with attempt(machine, _is_attempt(node)):
            alive = machine.execute(node.body)
            is_smooth = len(trace.conflicts) == conflicts and _went_smoothly(machine, node, start)
    except failures.CaughtError as error:
        if error.handler not in node.handlers:
            raise
        machine.frame, machine.context, machine.attempts = frame, context, attempts
        del trace.conflicts[conflicts:]
        alive, is_smooth, caught = False, False, error.handler
    machine.drop_scope(identity)
    if caught is not None:
        if caught.name:
            bind(machine, caught.name, Unknown())
        machine.enter(Scope("except", machine.span(caught), identity, 1))
        alive = machine.execute(caught.body)
        machine.drop_scope(identity)
    elif is_smooth:
        alive = alive and machine.execute(node.orelse)
    elif node.handlers:
        # An error may come anywhere in the body, so a handler starts from the join of the states
        # before and after it.
        interrupted = [before, machine.capture(frame.variables, mark)]
        ends = []
        if alive and machine.execute(node.orelse):
            ends.append(machine.capture(frame.variables, mark))
        after = machine.context.scopes if ends else scopes
        for index, handler in enumerate(node.handlers):
            machine.merge(frame.variables, mark, interrupted, Joiner())
            machine.leave((*scopes, Scope("except", machine.span(handler), identity, index + 1)))
            if handler.name:
                bind(machine, handler.name, Unknown())
            if machine.execute(handler.body) and not (ends and _is_sure_to_import(node)):
                ends.append(machine.capture(frame.variables, mark))
        machine.leave(after)
        alive = bool(ends)
        if ends:
            machine.merge(frame.variables, mark, ends, Joiner())
    mark = len(machine.trail)
    alive = machine.execute(node.finalbody) and alive
    pass_on_cleanup(machine, exits, mark)
    return alive


def _is_attempt(node: ast.Try) -> bool:
    """Whether the `try` is one assignment or return, which a handler does another way."""
    if len(node.body) != 1 or not isinstance(node.body[0], ast.Assign | ast.Return):
        return False
    sort = type(node.body[0])
    return any(type(statement) is sort for handler in node.handlers for statement in handler.body)


def _went_smoothly(machine: Machine, node: ast.Try, start: int) -> bool:
    """Whether an attempt gave a value that is known, by operations that are all understood."""
    if not machine.is_script or not _is_attempt(node):
        return False
    statement, frame = node.body[0], machine.frame
    if isinstance(statement, ast.Assign):
        value = frame.variables.get(getattr(statement.targets[0], "id", None))
    else:
        value = frame.returns[-1][0] if frame.returns else None
    is_known = (
        (type(value) is Tensor and value.rank is not None and not value.presumed)
        or (type(value) is Number and value.constant is not None)
        or (type(value) is Sequence and value.complete)
        or type(value) in (Class, Function)
    )
    return is_known and not any(
        type(operation.result) is Unknown or operation.name in ("python.raise", "python.assert")
        for operation in machine.trace.operations[start:]
    )


def _is_sure_to_import(node: ast.Try) -> bool:
    """Whether it only imports, or falls back on code for an old torch."""
    imported = [part for part in node.body if isinstance(part, ast.Import | ast.ImportFrom)]
    if len(imported) == len(node.body):
        return True
    names = [getattr(part, "module", None) or part.names[0].name for part in imported]
    caught = {getattr(handler.type, "id", "") for handler in node.handlers}
    return (
        bool(names) and caught == {"ImportError"} and all(n.split(".")[0] == "torch" for n in names)
    )


def _match(machine: Machine, node: ast.Match) -> bool:
    subject = machine.evaluate(node.subject)
    arms: list[Arm] = []

    def arm_for(case: ast.match_case) -> Arm:
        whole = case.pattern if isinstance(case.pattern, ast.MatchAs) else None

        def arm() -> Value | None:
            for part in ast.walk(case.pattern):
                if name := getattr(part, "name", None) or getattr(part, "rest", None):
                    bind(machine, name, subject if part is whole else Unknown())
            for part, item in _paired(case.pattern, subject) or ():
                if isinstance(part, ast.MatchAs) and part.name:
                    bind(machine, part.name, item)
            return NONE if machine.execute(case.body) else None

        return arm

    for case in node.cases:
        verdict = _matches(machine, case.pattern, subject)
        if verdict is not False:
            arms.append(arm_for(case))
        if verdict and case.guard is None:
            break
    else:
        arms.append(lambda: NONE)
    if len(arms) == 1:
        return arms[0]() is not None
    return branch(machine, "branch", machine.span(node.subject), arms) is not None


def _matches(machine: Machine, pattern: ast.pattern, subject: Value) -> bool | None:
    if isinstance(pattern, ast.MatchValue):
        return decide(machine, ast.Eq, subject, machine.evaluate(pattern.value))
    if isinstance(pattern, ast.MatchOr):
        verdicts = [_matches(machine, option, subject) for option in pattern.patterns]
        return True if any(verdicts) else None if None in verdicts else False
    if isinstance(pattern, ast.MatchSingleton):
        return decide(machine, ast.Is, subject, value_of(pattern.value))
    if isinstance(pattern, ast.MatchClass) and not (pattern.patterns or pattern.kwd_patterns):
        test, kind = Library("builtins.isinstance"), machine.evaluate(pattern.cls)
        return machine.truth(machine.invoke(test, machine.span(pattern), subject, kind))
    if (pairs := _paired(pattern, subject)) is not None:
        verdicts = [_matches(machine, *pair) for pair in pairs]
        return False if False in verdicts else None if None in verdicts else True
    if isinstance(pattern, ast.MatchAs):
        return pattern.pattern is None or _matches(machine, pattern.pattern, subject)
    return None


def _paired(pattern: ast.pattern, subject: Value) -> list[tuple[ast.pattern, Value]] | None:
    """Pairs the parts of a sequence pattern with the items, if their numbers match."""
    content, parts = collections.content_of(subject), getattr(pattern, "patterns", ())
    if type(pattern) is not ast.MatchSequence or type(content) is not Sequence:
        return None
    is_plain = content.complete and content.kind in ("tuple", "list", "size")
    fits = len(parts) == len(content.items) and ast.MatchStar not in map(type, parts)
    return list(zip(parts, content.items, strict=True)) if is_plain and fits else None


def _declare(machine: Machine, node: ast.Global | ast.Nonlocal) -> bool:
    frame = machine.frame
    for name in node.names:
        owner: Frame | None = frame.parent if type(node) is ast.Nonlocal else frame.module.frame
        while owner is not None and owner.parent is not None and name not in owner.variables:
            owner = owner.parent
        if owner is not None and owner is not frame:
            if owner.parent is None and name not in owner.variables:
                imports.global_name(machine, frame.module, name)
            frame.outer_names = {**(frame.outer_names or {}), name: owner}
    return True


HANDLERS: dict[type, Callable[..., bool]] = {
    ast.Expr: _expression,
    ast.Return: _return,
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.If: _if,
    ast.Try: _try,
    getattr(ast, "TryStar", ast.Try): _try,
    ast.Match: _match,
    ast.Global: _declare,
    ast.Nonlocal: _declare,
}
