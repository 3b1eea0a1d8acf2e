"""Takes every arm of an undecided branch from the same state, and joins what they leave."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from torchsleuth.source.trace import Conflict, Scope, ScopeKind
from torchsleuth.source.values import Joiner, Span, Unknown, Value, is_none, new_identity

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

# An arm returns its value, or None if no path reaches its end.
Arm = Callable[[], Value | None]


def branch(machine: Machine, kind: ScopeKind, span: Span, arms: Sequence[Arm]) -> Value | None:
    """Runs each arm from the same state and joins the results.

    Arms are numbered downwards, so that of two arms the first, where the test holds, is 1.
    """
    frame, mark, context = machine.frame, len(machine.trail), machine.context
    variables, exits, identity = frame.variables.copy(), frame.exits, new_identity()
    values, states, survivors, modes = [], [], [], set()
    for index, arm in enumerate(arms):
        if index:
            machine.undo(mark)
            frame.variables.clear()
            frame.variables.update(variables)
        machine.context = context
        number = len(arms) - 1 - index
        machine.enter(Scope(kind, span, identity, number))
        value = arm()
        if value is not None:
            values.append(value)
            states.append(machine.capture(frame.variables, mark))
            survivors.append(number)
            modes.add(machine.context.grad_enabled)
    machine.context = context
    if not states:
        return None
    if modes != {context.grad_enabled}:
        machine.context = context._replace(grad_enabled=modes.pop() if len(modes) == 1 else None)
    joiner = Joiner()
    if survivors != [0]:
        machine.merge(frame.variables, mark, states, joiner)
    if frame.exits != exits:
        lone = len(survivors) == 1
        machine.enter(Scope("guard", span, identity if lone else new_identity(), survivors[0]))
    result = values[0]
    for value in values[1:]:
        result = joiner.join(result, value)
    return result


@contextmanager
def attempt(machine: Machine, is_doubtful: bool) -> Iterator[None]:
    """Discards the conflicts that are found inside the block, if `is_doubtful`."""
    conflicts = machine.trace.conflicts
    start = len(conflicts)
    machine.attempts += is_doubtful
    yield
    machine.attempts -= is_doubtful
    if is_doubtful:
        del conflicts[start:]


def try_each(
    machine: Machine, options: Sequence[Value], span: Span, action: Callable[[Value], Value]
) -> Value:
    """Runs `action` on each option of a value, and joins the results.

    An option that is None is skipped, as the program would crash. Conflicts are kept only if every
    option has one.
    """
    usable = [option for option in options if not is_none(option)]
    if len(usable) <= 1:
        return action(usable[0]) if usable else Unknown()
    conflicts = machine.trace.conflicts
    start, depth = len(conflicts), len(machine.context.scopes)
    met: list[list[Conflict]] = []

    def arm_for(option: Value) -> Arm:
        def arm() -> Value:
            before = len(conflicts)
            result = action(option)
            met.append(conflicts[before:])
            return result

        return arm

    machine.attempts += 1
    result = branch(machine, "choice", span, [arm_for(option) for option in usable])
    machine.attempts -= 1
    if not all(met):
        del conflicts[start:]
    elif len({(found[0].kind, found[0].operation.span) for found in met}) == 1:
        # Every option fails in the same way, so the failure does not depend on the choice.
        failing = met[0][0].operation
        scopes = failing.context.scopes
        if len(scopes) > depth and scopes[depth].span == span:
            failing.context = failing.context._replace(scopes=scopes[:depth] + scopes[depth + 1 :])
    return result or Unknown()
