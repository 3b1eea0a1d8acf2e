"""Comprehensions and generator expressions. Both are evaluated eagerly."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter import collections, conditions
from torchsleuth.source.interpreter.attribute_views import MANY
from torchsleuth.source.interpreter.branching import branch
from torchsleuth.source.interpreter.expressions import literal_origins
from torchsleuth.source.interpreter.forgetting import one_of
from torchsleuth.source.interpreter.frames import Frame
from torchsleuth.source.interpreter.loops import Loop, general_element
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import NONE, TRUE, Mapping, Mutable, Number, Sequence, Span, Value
from torchsleuth.source.values.record import replace

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
_NOTHING = Sequence.of(())
_MAX_UNROLLED_ITEMS = 128


def flat_map(
    machine: Machine, source: Sequence, span: Span, produce: Callable[[Value], Sequence]
) -> Sequence:
    """Concatenates what `produce` returns for each element of `source`, in order."""
    parts: list[Sequence] = []

    def body(element: Value) -> bool:
        parts.append(produce(element))
        return True

    loop = Loop(machine, span, body, source.source or source)
    if source.complete and len(source.items) <= _MAX_UNROLLED_ITEMS:
        while loop.passes < len(source.items) and (loop.may_unroll or len(source.items) <= 3):
            loop.step(source.items[loop.passes])
    done = loop.passes
    if done == len(source.elements):
        found = collections.concatenate(_NOTHING, *parts)
        if found.length.same(source.length):
            found = replace(found, length=source.length)
        return found
    element = general_element(source.items[done:]) if done else collections.any_element(source)
    mark = len(machine.trail)
    loop.step(one_of(element))
    if loop.meets_layers and (spelled := collections.spelled_out(source)) is not source:
        # One layer cannot stand for many, so start again and build each of them.
        machine.undo(mark)
        return flat_map(machine, spelled, span, produce)
    if loop.trains and not done:
        loop.step_generally(one_of(element), None)
    else:
        loop.widen()
    later = collections.concatenate(_NOTHING, *parts[done:])
    for element in later.elements:
        if type(element) is Mutable:
            element.slots[MANY] = TRUE
    each = parts[done].length
    count = (source.length - done) * each if each.constant is not None else Number.unknown(low=0)
    return collections.concatenate(_NOTHING, *parts[:done], collections.summarized(later, count))


def _evaluate(machine: Machine, node: Comprehension) -> Value:
    outer = machine.frame
    first = machine.operand(node.generators[0].iter)
    machine.frame = Frame(outer.module, outer.file, outer)
    machine.frame.function, machine.frame.receiver = outer.function, outer.receiver
    found = _generate(machine, node, 0, first)
    machine.frame = outer
    origins = literal_origins(machine, node)
    if type(node) is ast.DictComp:
        builder = collections.MappingBuilder(Mapping({}, origins=origins))
        builder.add_pairs(found)
        return machine.allocate(builder.mapping)
    if type(node) is ast.GeneratorExp:
        return replace(found, kind="iterator", origins=origins)
    found = replace(found, kind="list", origins=origins)
    return machine.allocate(collections.distinct(found) if type(node) is ast.SetComp else found)


def _generate(machine: Machine, node: Comprehension, level: int, iterable: Operand) -> Sequence:
    generator = node.generators[level]

    def produce(element: Value) -> Sequence:
        machine.assign(generator.target, Operand(element, iterable.span))
        return _filter(machine, node, level, generator.ifs)

    return flat_map(machine, machine.iterate(iterable), machine.span(node), produce)


def _filter(machine: Machine, node: Comprehension, level: int, tests: list[ast.expr]) -> Sequence:
    if not tests:
        if level + 1 < len(node.generators):
            iterable = machine.operand(node.generators[level + 1].iter)
            return _generate(machine, node, level + 1, iterable)
        machine.budget.spent += 1
        if isinstance(node, ast.DictComp):
            pair = Sequence.of([machine.evaluate(node.key), machine.evaluate(node.value)])
            return Sequence.of([pair])
        return Sequence.of([machine.evaluate(node.elt)])
    condition = conditions.test(machine, tests[0])
    if condition.verdict is not None:
        return _filter(machine, node, level, tests[1:]) if condition.verdict else _NOTHING
    found = []

    def passes() -> Value:
        condition.assume(True)
        found.append(_filter(machine, node, level, tests[1:]))
        return NONE

    branch(machine, "branch", machine.span(tests[0]), [passes, lambda: NONE])
    return collections.some_of(found[0])


HANDLERS: dict[type, Callable[..., Value]] = dict.fromkeys(
    (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp), _evaluate
)
