"""Loops. A short one is unrolled; a long one runs its first step, then one that stands for all."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter import collections, conditions
from torchsleuth.source.interpreter.branching import branch
from torchsleuth.source.interpreter.effects import changed_in
from torchsleuth.source.interpreter.forgetting import forget, one_of
from torchsleuth.source.interpreter.frames import LoopExits
from torchsleuth.source.interpreter.heap import differing
from torchsleuth.source.trace import Operand, Scope
from torchsleuth.source.values import (
    NONE,
    Instance,
    Joiner,
    Mapping,
    Mutable,
    Number,
    Sequence,
    Slots,
    Span,
    Tensor,
    Unknown,
    Value,
    equal,
    join_all,
    new_identity,
    options_of,
)
from torchsleuth.source.values.joining import join_in_turn
from torchsleuth.source.values.record import replace

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

_MAX_UNROLLED_STEPS = {True: 1500, False: 100}  # By whether the entry point is a script.
_FEW = 4  # A list or tuple this short is unrolled, as its items may be stages that differ.
_MAX_WHILE_PASSES = 32
_MAX_GENERAL_DEPTH = 2

# For each slot that a pass changed: its table, its key, and what it held before.
Moved = list[tuple[Slots, object, Value]]


class Loop:
    """One execution of a loop. `body` runs a pass, and returns whether any path finishes it."""

    def __init__(
        self,
        machine: Machine,
        span: Span,
        body: Callable[[Value], bool],
        subject: Value | None = None,
    ) -> None:
        self._machine = machine
        self._body = body
        self._scope = Scope("loop", span, new_identity(), 0, (), subject)
        self._start = (machine.budget.spent, machine.backward_count)
        self.exits = LoopExits(len(machine.trail))
        self.passes = 0
        self.moved: Moved = []
        self._own_tables: set[int] = set()
        self.meets_layers = False  # Whether the last pass built or called a new layer.

    @property
    def may_unroll(self) -> bool:
        machine = self._machine
        affordable = machine.budget.spent - self._start[0] < _MAX_UNROLLED_STEPS[machine.is_script]
        return (affordable or self.meets_layers) and machine.budget.has_spare and not self.trains

    def extended(self, source: Sequence) -> Sequence:
        """Spells out one more item of a long range if the last pass was unlike the next.

        That is so when it met a new layer or changed the size of a tensor.
        """
        if self.passes < len(source.items) or source.complete:
            return source
        is_unlike = self.meets_layers or any(
            _is_resized(old, slots.get(key)) for slots, key, old in self.moved
        )
        return collections.with_next_item(source) if is_unlike and self.may_unroll else source

    @property
    def trains(self) -> bool:
        return self._machine.backward_count != self._start[1]

    def run(self, source: Sequence) -> bool:
        """Runs the loop, and returns whether it can end other than by `break`."""
        machine, items = self._machine, source.items
        if source.length.high <= 0:
            return True
        repeats = machine.generalizing and self._scope.span.node in machine.training_loops
        if repeats and (source.rest is not None or source.kind == "range"):
            # The first epoch has already run this loop's first step, so skip to the general one.
            alive = self.step(one_of(source.rest or collections.any_element(source)))
            self.widen()
            return alive
        exits = machine.frame.exits
        is_few = source.complete and source.kind in ("list", "tuple") and len(items) <= _FEW
        while self.passes < len(items) and (
            (is_few and machine.budget.has_spare)
            or self.may_unroll
            or self.passes in (0, len(items) - 1)
        ):
            if not self.step(items[self.passes]):
                return False
            source = self.extended(source)
            items = source.items
        remaining = source.elements[self.passes :]
        if not remaining:
            if not self.exits.breaks and machine.frame.exits == exits:
                machine.unrolled.add(self._scope.identity)
            return True
        element = general_element(remaining)
        if source.kind == "range":
            element = collections.any_element(replace(source, items=items[self.passes :]))
        elif self.trains and source.complete and type(element) in (Tensor, Sequence, Mapping):
            element = join_in_turn(remaining)
        if not self.passes and not self._step_on_one_of(element, source):
            return False
        if self.trains:
            machine.training_loops.add(self._scope.span.node)
        if source.length.high > self.passes:
            self.step_generally(one_of(element), source.length - self.passes)
        return True

    def _step_on_one_of(self, element: Value, source: Sequence) -> bool:
        """Runs a pass on an element that stands for many, and undoes the changes to it."""
        parts = element.elements if type(element) is Sequence else (element,)
        objects = [part for part in parts if type(part) is Mutable or type(part) is Instance]
        tables = [
            part.slots if type(part) is Mutable else getattr(part, "attributes", {})
            for part in objects
        ]
        self._own_tables = {id(table) for table in tables}
        alive = self.step(one_of(element))
        for slots, key, old in self._machine.originals(self.exits.pass_mark):
            if id(slots) in self._own_tables and source.length.high > 1:
                self._machine.store(slots, key, old)
        return alive

    def step(self, element: Value) -> bool:
        machine, exits = self._machine, self.exits
        frame, scopes = machine.frame, machine.context.scopes
        before, exits.pass_mark = frame.variables.copy(), len(machine.trail)
        own = self._scope
        machine.enter(Scope("loop", own.span, own.identity, self.passes, (), own.subject))
        frame.loops.append(exits)
        layers = machine.budget.layers_met
        alive = self._body(element)
        self.meets_layers = machine.budget.layers_met > layers
        frame.loops.pop()
        machine.leave(scopes)
        self.passes += 1
        if exits.continues:
            ends = [machine.capture(frame.variables, exits.pass_mark)] if alive else []
            machine.merge(frame.variables, exits.pass_mark, exits.continues + ends, Joiner())
            exits.continues, alive = [], True
        variables = frame.variables
        self.moved = [(variables, name, old) for name, old in differing(before, variables)]
        self.moved += [
            move
            for move in machine.originals(exits.pass_mark)
            if id(move[0]) not in self._own_tables
        ]
        return alive

    def step_generally(self, element: Value, count: Number | None) -> None:
        """Runs one pass that stands for all the remaining ones, `count` of them if known."""
        machine = self._machine
        exact = {(id(slots), key): _measure(slots.get(key)) for slots, key, _ in self.moved}
        self.widen()
        if machine.generalizing >= _MAX_GENERAL_DEPTH and not machine.budget.has_spare:
            self._forget_unmoved()
            return
        frame, mark = machine.frame, len(machine.trail)
        before = machine.capture(frame.variables, mark)
        machine.generalizing += 1
        try:
            alive = self.step(element)
        finally:
            machine.generalizing -= 1
        if not alive:
            machine.merge(frame.variables, mark, [before], Joiner())
            return
        totals = []
        for slots, key, old in self.moved if count and not self.exits.breaks else ():
            start, first, second = (
                exact.get((id(slots), key)),
                _measure(old),
                _measure(slots.get(key)),
            )
            if count and start and first and second and (second - first).integer is not None:
                totals.append((slots, key, start + (second - first) * count))
        self.widen()
        for slots, key, total in totals:
            value = slots[key]
            self._set(
                slots, key, replace(value, length=total) if type(value) is Sequence else total
            )

    def _forget_unmoved(self) -> None:
        """Forgets what the body could change, as skipped passes may take other branches."""
        machine, span = self._machine, self._scope.span
        variables = machine.frame.variables
        moved = {(id(slots), key) for slots, key, _ in self.moved}
        for name in sorted(changed_in(machine.frame.file, span.node) & variables.keys()):
            value = variables[name]
            if type(value) is Mutable:
                if (id(value.slots), None) not in moved:
                    forget(machine, value)
            elif (id(variables), name) not in moved:
                variables[name] = Unknown(name)

    def widen(self) -> None:
        joiner = Joiner(widens=True)
        for slots, key, old in self.moved:
            new = slots.get(key)
            if type(new) is Mutable and type(old) is Mutable:
                slots, key, old, new = new.slots, None, old.content, new.content
            if new is not None and new is not old:
                self._set(slots, key, joiner.join(old, new))

    def finish(self, alive: bool) -> bool:
        """Joins the paths that left by `break` with the one that is `alive`."""
        machine, exits = self._machine, self.exits
        if exits.breaks:
            variables = machine.frame.variables
            ends = [machine.capture(variables, exits.mark)] if alive else []
            machine.merge(variables, exits.mark, exits.breaks + ends, Joiner())
        return alive or bool(exits.breaks)

    def _set(self, slots: Slots, key: object, value: Value) -> None:
        if slots is self._machine.frame.variables:
            slots[key] = value
        else:
            self._machine.store(slots, key, value)


def general_element(elements: tuple[Value, ...]) -> Value:
    """One value for all the elements.

    It is unknown for more than two objects: different layers cannot stand for each other, and
    trying each on the same input would give false conflicts.
    """
    element = elements[0] if len(elements) == 1 else join_all(elements)
    several = sum(type(option) is Instance for option in options_of(element)) > 2
    return Unknown() if several else element


def _is_resized(old: Value, new: Value | None) -> bool:
    if type(old) is not Tensor or type(new) is not Tensor or old.rank != new.rank:
        return False
    return any(
        equal(*sizes) is False for sizes in zip(old.shape.dims, new.shape.dims, strict=False)
    )


def _measure(value: Value | None) -> Number | None:
    """What a loop may add to at a steady rate: a counter, or the length of a list."""
    if type(value) is Sequence and value.kind == "list":
        return value.length
    return value if type(value) is Number else None


def _for(machine: Machine, node: ast.For) -> bool:
    iterable = machine.operand(node.iter)
    source = collections.as_iterated(machine.iterate(iterable))

    def body(element: Value) -> bool:
        machine.assign(node.target, Operand(element, iterable.span))
        return machine.execute(node.body)

    loop = Loop(machine, machine.span(node), body, source.source or iterable.value)
    return loop.finish(loop.run(source) and machine.execute(node.orelse))


def _while(machine: Machine, node: ast.While) -> bool:
    verdicts: list[bool | None] = []

    def body(_: Value) -> bool:
        condition = conditions.test(machine, node.test)
        verdicts.append(condition.verdict)
        if condition.verdict is False:
            return True
        if condition.verdict is None and len(verdicts) == 1:
            arms = [lambda: NONE if enter(condition) else None, lambda: NONE]
            return branch(machine, "branch", machine.span(node.test), arms) is not None
        return enter(condition)

    def enter(condition: conditions.Condition) -> bool:
        mark = len(machine.trail)
        if condition.verdict is None:
            condition.assume(True)
        assumed = machine.trail[mark:]
        alive = machine.execute(node.body)
        machine.retract(assumed)
        return alive

    loop = Loop(machine, machine.span(node), body)
    is_endless = isinstance(node.test, ast.Constant) and bool(node.test.value)
    alive = loop.step(Unknown())
    while alive and verdicts[-1] and not is_endless:
        if not loop.may_unroll or loop.passes >= _MAX_WHILE_PASSES:
            break
        alive = loop.step(Unknown())
    if alive and verdicts[-1] is not False:
        loop.step_generally(Unknown(), None)
    ends = (alive or verdicts[-1] is None) and not is_endless
    return loop.finish(ends and machine.execute(node.orelse))


def _leave(machine: Machine, node: ast.Break | ast.Continue) -> bool:
    frame = machine.frame
    if frame.loops:
        exits = frame.loops[-1]
        if type(node) is ast.Break:
            exits.breaks.append(machine.capture(frame.variables, exits.mark))
        else:
            exits.continues.append(machine.capture(frame.variables, exits.pass_mark))
        frame.exits += 1
    return False


HANDLERS: dict[type, Callable[..., bool]] = {
    ast.For: _for,
    ast.AsyncFor: _for,
    ast.While: _while,
    ast.Break: _leave,
    ast.Continue: _leave,
}
