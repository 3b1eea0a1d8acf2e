"""Runs the project's own functions."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from torchsleuth.findings import Problem
from torchsleuth.source.interpreter import collections, failures, forgetting, managers
from torchsleuth.source.interpreter.budget import OutOfBudgetError
from torchsleuth.source.interpreter.effects import attributes_at_stake, is_generator
from torchsleuth.source.interpreter.frames import Arguments, Frame
from torchsleuth.source.trace import Context, Operand, Scope
from torchsleuth.source.values import (
    NONE,
    TRUE,
    Deferred,
    Function,
    Instance,
    Joiner,
    Library,
    Mapping,
    Number,
    Sequence,
    Slots,
    Tensor,
    Text,
    Unknown,
    Value,
    join_all,
)
from torchsleuth.source.values.joining import join_in_turn
from torchsleuth.source.values.modules import OPAQUE

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine


def call_function(machine: Machine, function: Function, arguments: Arguments) -> Value:
    if is_generator(function):
        return Deferred(lambda: _follow(machine, function, arguments), is_iterator=True)
    return _follow(machine, function, arguments)


def _follow(machine: Machine, function: Function, arguments: Arguments) -> Value:
    node, budget = function.node, machine.budget
    on_yield, machine.on_yield = machine.on_yield, None
    surplus = _surplus(function, arguments)
    misfit = surplus or _missing(function, arguments)
    if misfit and not getattr(node, "decorator_list", None):
        message = f"`{function.name}` {misfit}"
        is_written = _is_written_call(function, arguments)
        callee = {"function": Operand(function, function.span)} if is_written else {}
        failures.fail(machine, "TypeError", failures.CALLING, arguments.span, message, **callee)
    if surplus or not budget.allows(function, arguments, machine.active, machine.context):
        return _skip(machine, function, arguments)
    caller, outside, spent = machine.frame, machine.context, budget.spent
    scope: Frame = function.scope
    frame = machine.frame = Frame(scope.module, scope.file, scope, len(machine.trail))
    frame.function, frame.on_yield = function, on_yield
    stack = outside.stack if arguments.span.node is node else (*outside.stack, arguments.span)
    machine.context = Context(
        stack, outside.scopes, function.span, outside.grad_enabled, outside.autocast
    )
    machine.trace.reached[node] = function.span.file.path
    machine.active.append(node)
    try:
        for manager in function.managers:
            managers.apply_mode(machine, manager)
        _bind_parameters(machine, function, arguments)
        result = _run_body(machine, function)
    except (OutOfBudgetError, failures.CaughtError):
        raise
    except Exception as error:  # A bug in a model must cost no more than this function.
        report_failure(machine, function.span.file.path, node.lineno, error)
        machine.undo(frame.mark)
        result = None
    finally:
        machine.active.pop()
        grad_enabled = machine.context.grad_enabled
        machine.frame, machine.context = caller, outside
    if grad_enabled != outside.grad_enabled and not function.managers and result is not None:
        machine.context = outside._replace(grad_enabled=grad_enabled)
    budget.charge(function, budget.spent - spent)
    return result or _skip(machine, function, arguments)


def _is_written_call(function: Function, arguments: Arguments) -> bool:
    """Whether the user wrote this call, and it is sure to reach this function.

    A library's model passes values that nobody wrote, and an unknown base class may override the
    method.
    """
    unwritten = sum(given.span == arguments.span for given in arguments.positional)
    receiver = arguments.positional[0].value if function.owner and arguments.positional else None
    cls = receiver.cls if type(receiver) is Instance else None
    return unwritten <= (function.owner is not None) and not (cls and cls.opaque)


def _surplus(function: Function, arguments: Arguments) -> str:
    """Describes an argument that the function does not take, or returns "".

    Such a call either raises before the body runs, or really goes to a wrapper.
    """
    signature, count = function.node.args, len(arguments.positional)
    extra = count - len(signature.posonlyargs) - len(signature.args)
    if extra > 0 and not signature.vararg:
        return f"is given {extra} more argument{'s' * (extra > 1)} than it takes"
    if not arguments.keywords:
        return ""
    filled = max(count - len(signature.posonlyargs), 0)
    for parameter in signature.args[:filled]:
        if parameter.arg in arguments.keywords:
            return f"is given `{parameter.arg}` twice"
    names = {parameter.arg for parameter in (*signature.args, *signature.kwonlyargs)}
    unknown = () if signature.kwarg else (word for word in arguments.keywords if word not in names)
    return next((f"takes no `{word}`" for word in unknown), "")


def _missing(function: Function, arguments: Arguments) -> str:
    signature, count = function.node.args, len(arguments.positional)
    needed = len(signature.posonlyargs) + len(signature.args) - len(signature.defaults)
    if count >= needed or arguments.open:
        return ""
    missing = (*signature.posonlyargs, *signature.args)[count:needed]
    names = (parameter.arg for parameter in missing if parameter.arg not in arguments.keywords)
    return next((f"is not given its `{name}`" for name in names), "")


def report_failure(machine: Machine, path: str, line: int, error: Exception) -> None:
    if isinstance(error, RecursionError):
        message = "nested too deeply to follow"
    else:
        message = f"could not be analysed, by a fault in torchsleuth: {error!r}"
    machine.trace.problems.append(Problem(message, path, line))
    machine.trace.complete = False


def _skip(machine: Machine, function: Function, arguments: Arguments) -> Value:
    machine.trace.complete = False
    values = arguments.values
    forgetting.forget_outer_variables(machine, function)
    if function.owner is not None and values and type(receiver := values[0]) is Instance:
        forgetting.forget_attributes(machine, receiver, attributes_at_stake(function, receiver))
        if function.name == "__init__":
            machine.store(receiver.attributes, OPAQUE, TRUE)
        del values[0]
    forgetting.forget_arguments(machine, values)
    return Unknown()


def _run_body(machine: Machine, function: Function) -> Value:
    node, frame = function.node, machine.frame
    if isinstance(node, ast.Lambda):
        machine.budget.spent += 1
        return machine.evaluate(node.body)
    falls_off = machine.execute(node.body)
    ends = frame.returns
    if falls_off:
        ends.append((NONE, machine.capture(frame.variables, frame.mark) if ends else None))
    machine.halted = not ends and not is_generator(function) and _stops_the_caller(machine)
    result = ends[0][0] if ends else Unknown()
    states = [state for _, state in ends if state is not None]
    if states:
        joiner = Joiner()
        machine.merge(frame.variables, frame.mark, states, joiner)
        for value, _ in ends[1:]:
            result = joiner.join(result, value)
    return _yielded(machine) if is_generator(function) else result


def _stops_the_caller(machine: Machine) -> bool:
    """Whether a function that never returns also ends its caller's path.

    A path that is sure to be taken goes on, in case the analysis is wrong.
    """
    operations = machine.trace.operations
    raised = operations[-1].value("exception") if operations else None
    is_abstract = type(raised) is Library and raised.name.endswith("NotImplementedError")
    return not is_abstract and not machine.context.sure


def _yielded(machine: Machine) -> Sequence:
    """The values that the running generator yielded.

    They are exact up to the first yield that is in a long loop or an undecided branch.
    """
    depth = machine.frame.scope_depth
    exact: list[Sequence] = []
    later: list[Value] = []
    own: list[Scope] = []
    for values, context in machine.frame.yields:
        own = [scope for scope in context.scopes[depth:] if scope.kind not in ("assumed", "try")]
        if not later and all(scope.identity in machine.unrolled for scope in own):
            exact.append(values)
            continue
        if not exact and not later and all(s.kind == "loop" and not s.arm for s in own):
            exact.append(Sequence.of(values.items[:1]))
        later += values.elements
    if later:
        ends_surely = all(scope.kind == "loop" for scope in own)
        element = join_in_turn(later) if ends_surely else join_all(later)
        exact.append(Sequence.repeating(element, Number.unknown(low=0)))
    return collections.concatenate(Sequence.of((), "iterator"), *exact)


def _bind_parameters(machine: Machine, function: Function, arguments: Arguments) -> None:
    signature, variables = function.node.args, machine.frame.variables
    ordered = signature.posonlyargs + signature.args if signature.posonlyargs else signature.args
    machine.frame.scope_depth = len(machine.context.scopes)
    positional, keywords = arguments.positional, arguments.keywords
    first_default = len(ordered) - len(signature.defaults)
    for index, parameter in enumerate(ordered):
        if index < len(positional):
            _bind(machine, variables, parameter, positional[index].value)
        else:
            default = signature.defaults[index - first_default] if index >= first_default else None
            _bind(machine, variables, parameter, _by_name(machine, parameter, default, arguments))
    for parameter, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True):
        _bind(machine, variables, parameter, _by_name(machine, parameter, default, arguments))
    if signature.vararg:
        variables[signature.vararg.arg] = arguments.from_position(len(ordered))
    if signature.kwarg:
        named = {parameter.arg for parameter in (*ordered, *signature.kwonlyargs)}
        others: dict[object, Value] = {k: v.value for k, v in keywords.items() if k not in named}
        more = (Unknown(), Text()) if arguments.more_keywords else (None, None)
        variables[signature.kwarg.arg] = machine.allocate(Mapping(others, *more))
    machine.frame.receiver = variables[ordered[0].arg] if ordered else None


def _bind(machine: Machine, variables: Slots, parameter: ast.arg, value: Value) -> None:
    if type(value) is Tensor:
        machine.note(parameter, value)
    variables[parameter.arg] = held = machine.thaw(value)
    machine.note_variable(parameter.arg, held)


def _by_name(
    machine: Machine, parameter: ast.arg, default: ast.expr | None, arguments: Arguments
) -> Value:
    given: Operand | None = arguments.keywords.get(parameter.arg)
    if given is not None:
        return given.value
    frame = machine.frame
    if default is None or arguments.open or frame.function is None:
        if is_tensor_annotation(parameter.annotation):
            return Tensor()
        more = arguments.more_positional
        return forgetting.one_of(more) if more and default is None else Unknown(parameter.arg)
    if frame.function.defaults is not None:
        return frame.function.defaults[default]
    machine.frame = frame.function.scope
    value = machine.evaluate(default)
    machine.frame = frame
    return value


def is_tensor_annotation(annotation: ast.expr | None) -> bool:
    if isinstance(annotation, ast.Attribute):
        return annotation.attr.endswith("Tensor") and getattr(annotation.value, "id", "") == "torch"
    return isinstance(annotation, ast.Name) and annotation.id == "Tensor"
