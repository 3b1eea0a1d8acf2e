"""`with`: the project's own context managers, and those that set the grad mode or autocast."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter.classes import find_member, has_method
from torchsleuth.source.interpreter.frames import Frame, State
from torchsleuth.source.interpreter.heap import force
from torchsleuth.source.trace import Operand, Scope
from torchsleuth.source.values import (
    NONE,
    Deferred,
    Device,
    Instance,
    Unknown,
    Value,
    new_identity,
    options_of,
)

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

GRAD_MODE = "GradMode"
AUTOCAST = "Autocast"
ENABLED = "<enabled>"

_EXPECTING = ("raises", "assertRaises", "assertRaisesRegex", "assertRaisesRegexp", "suppress")


def _expects_failure(node: ast.expr) -> bool:
    function = node.func if isinstance(node, ast.Call) else None
    return (
        getattr(function, "attr", None) in _EXPECTING or getattr(function, "id", None) == "raises"
    )


def exit_states(frame: Frame) -> list[State]:
    """The paths that have left by `return`, `break` or `continue`, and wait to be joined."""
    returned = [state for _, state in frame.returns if state is not None]
    return returned + [state for loop in frame.loops for state in loop.breaks + loop.continues]


def pass_on_cleanup(machine: Machine, earlier: list[State], mark: int) -> None:
    """Applies what `finally` or `__exit__` did since `mark` to the paths that left early."""
    if len(machine.trail) > mark:
        changes, known = machine.capture({}, mark).changes, set(map(id, earlier))
        for state in exit_states(machine.frame):
            if id(state) not in known:
                state.changes.update(changes)


def _with(machine: Machine, node: ast.With, index: int = 0) -> bool:
    if index == len(node.items):
        return machine.execute(node.body)
    item, outside, identity = node.items[index], machine.context, new_identity()
    manager, exits = machine.operand(item.context_expr), exit_states(machine.frame)
    conflicts, expects = len(machine.trace.conflicts), _expects_failure(item.context_expr)
    outcomes: list[tuple[bool, int]] = []

    def body(entered: Value) -> None:
        if item.optional_vars is not None:
            machine.assign(item.optional_vars, Operand(entered, manager.span))
        outcomes.append((_with(machine, node, index + 1), len(machine.trail)))

    if expects:
        machine.attempts += 1
        machine.enter(Scope("choice", manager.span, identity))
    if type(manager.value) is Deferred:
        _run_around(machine, manager.value, body)
    if not outcomes:
        body(_enter(machine, manager))
    alive, mark = outcomes[0]
    if (
        type(manager.value) is Instance
        and manager.value.cls
        and has_method(manager.value, "__exit__")
    ):
        machine.invoke_method(manager.value, "__exit__", manager.span, NONE, NONE, NONE)
    pass_on_cleanup(machine, exits, mark)
    if expects:
        machine.attempts -= 1
        del machine.trace.conflicts[conflicts:]
    machine.context = outside._replace(scopes=machine.context.scopes)
    machine.drop_scope(identity)
    return alive or expects


def _run_around(machine: Machine, generator: Deferred, body: Callable[[Value], None]) -> None:
    """Runs the body of a `with` at the `yield` of a `contextmanager`, if sure to be reached."""
    frame, outside = machine.frame, machine.context
    after = [outside.scopes]

    def on_yield(entered: Value) -> None:
        inner, inside = machine.frame, machine.context
        inner.on_yield = None
        if outside.implies(inside) and inside.loops == outside.loops:
            machine.frame = frame
            machine.context = outside._replace(
                grad_enabled=inside.grad_enabled, autocast=inside.autocast
            )
            body(entered)
            after.append(machine.context.scopes)
            machine.frame, machine.context = inner, inside

    machine.on_yield = on_yield
    force(generator)
    machine.on_yield = None
    machine.leave(after[-1])


def _enter(machine: Machine, manager: Operand) -> Value:
    """Changes the modes as the manager does, and gives what `as` binds."""
    value, options = manager.value, options_of(manager.value)
    for option in options:
        if type(option) is Device:
            machine.changed_defaults.add("device")
        elif type(option) is Instance and option.cls is None:
            apply_mode(machine, option, sure=len(options) == 1)
        elif type(option) is Instance and option.cls and find_member(option.cls, "__enter__"):
            entered = machine.invoke_method(option, "__enter__", manager.span)
            value = entered if len(options) == 1 else Unknown()
        elif type(option) is Deferred or (type(option) is Unknown and not option.origins):
            # It could be `no_grad` or `autocast` under another name.
            context = machine.context
            machine.context = context._replace(
                grad_enabled=False if context.grad_enabled is False else None,
                autocast=context.autocast or None,
            )
            value = Unknown()
    return value


def apply_mode(machine: Machine, manager: Instance, *, sure: bool = True) -> None:
    if ENABLED in manager.attributes:
        enabled = machine.truth(manager.attributes[ENABLED]) if sure else None
        if GRAD_MODE in manager.kinds:
            machine.context = machine.context._replace(grad_enabled=enabled)
        else:
            machine.context = machine.context._replace(autocast=enabled)


HANDLERS: dict[type, Callable[..., bool]] = {ast.With: _with, ast.AsyncWith: _with}
