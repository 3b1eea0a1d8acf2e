"""Decides tests where it can, and otherwise says what each outcome would show."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter import comparisons, narrowing
from torchsleuth.source.interpreter.branching import attempt, branch
from torchsleuth.source.interpreter.builtin import is_modelled
from torchsleuth.source.interpreter.classes import find_member
from torchsleuth.source.interpreter.frames import Module
from torchsleuth.source.interpreter.heap import is_iterator
from torchsleuth.source.interpreter.unmodelled import ABOUT_TENSOR
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    ZERO,
    Bound,
    Class,
    Constant,
    Device,
    DType,
    Function,
    Instance,
    Library,
    Mapping,
    Mutable,
    Number,
    Origins,
    Sequence,
    Tensor,
    Text,
    Union,
    Unknown,
    Value,
    equal,
    merge_origins,
    unwrapped,
)
from torchsleuth.source.values.modules import ITEMS, OPAQUE

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

_ALWAYS_TRUE = (Function, Class, Bound, Module, Device, DType)


@dataclass(slots=True)
class Condition:
    """The result of evaluating a test.

    `assume(outcome)` narrows the state to that outcome. `origins` are the assumptions that the
    verdict rests on. `sides` are the two operands, if the test is one comparison. `hides_shapes`
    means that the test may rule out the shapes that an arm would fail on, in a way that the
    interpreter cannot follow.
    """

    verdict: bool | None
    assume: Callable[[bool], None]
    origins: Origins = ()
    sides: tuple[Operand, ...] = ()
    hides_shapes: bool = False


def truth(machine: Machine, value: Value) -> bool | None:
    if type(value) is Unknown:
        known = machine.truths.get(value.identity)
        return bool(known.constant) if type(known) is Number else None
    if type(value) is Number:
        if value.constant is not None:
            return bool(value.constant)
        number = machine.current(value)
        is_zero = equal(number, ZERO) if type(number) is Number else None
        return None if is_zero is None else not is_zero
    if type(value) is Constant or type(value) is Text:
        return None if type(value) is Text and value.value is None else bool(value.value)
    if type(value) is Mutable:
        return truth(machine, value.content)
    if type(value) is Sequence:
        return True if value.items or value.kind == "iterator" else truth(machine, value.length)
    if type(value) is Mapping:
        return True if value.entries.keys() - value.optional else False if value.complete else None
    if type(value) is Union:
        verdicts = {truth(machine, option) for option in value.options}
        return verdicts.pop() if len(verdicts) == 1 else None
    if type(value) is Instance:
        sized = value.cls and (
            find_member(value.cls, "__len__") or find_member(value.cls, "__bool__")
        )
        if sized or (ITEMS in value.attributes and OPAQUE in value.attributes):
            return None
        return truth(machine, value.attributes[ITEMS]) if ITEMS in value.attributes else True
    if type(value) is Tensor:
        elements = machine.refreshed(value).elements
        return truth(machine, elements[0]) if elements and len(elements) == 1 else None
    if type(value) is Library:
        return True if is_modelled(value.name) else None
    return True if isinstance(value, _ALWAYS_TRUE) else None


def assumptions_of(*values: Value) -> Origins:
    return tuple([origin for value in values for origin in value.origins if origin.is_assumed])


def test(machine: Machine, node: ast.expr) -> Condition:
    if type(node) is ast.UnaryOp and type(node.op) is ast.Not:
        inner = test(machine, node.operand)
        opposite = None if inner.verdict is None else not inner.verdict
        return Condition(
            opposite,
            lambda outcome: inner.assume(not outcome),
            inner.origins,
            (),
            inner.hides_shapes,
        )
    if type(node) is ast.BoolOp:
        return _test_all(machine, node.values, stop_on=type(node.op) is ast.Or)
    if type(node) is ast.Compare and len(node.ops) == 1:
        left, right = machine.operand(node.left), machine.operand(node.comparators[0])
        return _test_comparison(machine, node, type(node.ops[0]), left, right)
    if type(node) is ast.Compare:
        sides = [machine.operand(side) for side in (node.left, *node.comparators)]
        pairs = zip(node.ops, sides, sides[1:], strict=False)
        parts = [_test_comparison(machine, node, type(op), a, b) for op, a, b in pairs]
        return _combined(machine, parts, stop_on=False)
    value = machine.evaluate(node)
    _require_one_element(machine, node, value)
    return test_value(machine, node, value)


def _require_one_element(machine: Machine, node: ast.expr, value: Value) -> None:
    if type(value) is Tensor and value.shape.dims and not value.presumed:
        machine.invoke_method(value, "item", machine.span(node))


def _has_own(value: Value, method: str) -> bool:
    return type(value) is Instance and bool(value.cls and find_member(value.cls, method))


def test_value(machine: Machine, node: ast.expr, value: Value) -> Condition:
    if machine.is_script and type(value) is Instance and not value.is_module:
        method = next((name for name in ("__bool__", "__len__") if _has_own(value, name)), None)
        value = machine.invoke_method(value, method, machine.span(node)) if method else value

    def assume(outcome: bool) -> None:
        narrowing.assume_truth(machine, node, value, outcome)
        if value not in machine.implications:
            narrowing.forget_other_cases(machine, node, (value,))

    hides_shapes = type(value) is Unknown and ABOUT_TENSOR in value.views
    return Condition(truth(machine, value), assume, assumptions_of(value), (), hides_shapes)


def _test_comparison(
    machine: Machine, node: ast.expr, operator: type, left: Operand, right: Operand
) -> Condition:
    if comparisons.is_elementwise(operator, left.value, right.value):
        result = comparisons.compare_tensors(machine, node, operator, left, right)
        _require_one_element(machine, node, result)
        verdict = truth(machine, result) if type(result) is Tensor else None
        if verdict is None and machine.is_script:
            first, second = (unwrapped(machine.current(side.value)) for side in (left, right))
            if type(first) is Number and type(second) is Number:
                verdict = comparisons.compare_numbers(operator, first, second)
    elif operator in (ast.In, ast.NotIn) and _has_own(right.value, "__contains__"):
        found = machine.invoke_method(right.value, "__contains__", machine.span(node), left.value)
        verdict = comparisons.decide(machine, ast.Eq, found, Number(operator is ast.In))
    elif operator in (ast.In, ast.NotIn) and is_iterator(right.value):
        verdict = comparisons.decide(machine, operator, left.value, machine.iterate(right))
    else:
        verdict = comparisons.decide(machine, operator, left.value, right.value)

    def assume(outcome: bool) -> None:
        narrowing.assume_comparison(machine, operator, left, right, outcome)
        narrowing.forget_other_cases(machine, node, (left.value, right.value))

    hides_shapes = verdict is None and operator is ast.Eq and _is_lost_size(left.value)
    origins = assumptions_of(left.value, right.value)
    return Condition(verdict, assume, origins, (left, right), hides_shapes)


def _is_lost_size(value: Value) -> bool:
    """Whether the value is an unknown dimension, which tensors of known shape may share."""
    return type(value) is Number and any(symbol.is_dimension for symbol in value.symbols.values())


def _test_all(machine: Machine, nodes: list[ast.expr], *, stop_on: bool) -> Condition:
    """Tests an `and` or `or`. Each part assumes that the earlier ones did not settle it."""
    first = test(machine, nodes[0])
    if first.verdict is stop_on or len(nodes) == 1:
        return first
    if first.verdict is not None or all(map(_is_harmless, nodes[1:])):
        others = _test_all(machine, nodes[1:], stop_on=stop_on)
        return _combined(machine, [first, others], stop_on=stop_on)
    parts = [first]

    def go_on() -> Value:
        first.assume(not stop_on)
        parts.append(_test_all(machine, nodes[1:], stop_on=stop_on))
        return ZERO

    branch(machine, "branch", machine.span(nodes[0]), [go_on, lambda: ZERO])
    return _combined(machine, parts, stop_on=stop_on)


def _is_harmless(node: ast.expr) -> bool:
    """Whether evaluating it can neither fail in a way that is reported nor change anything."""
    if type(node) is ast.Compare:
        return _is_harmless(node.left) and all(map(_is_harmless, node.comparators))
    inner = node.operand if type(node) is ast.UnaryOp else getattr(node, "value", None)
    if type(node) in (ast.UnaryOp, ast.Attribute) and isinstance(inner, ast.expr):
        return _is_harmless(inner)
    return type(node) in (ast.Name, ast.Constant)


def _combined(machine: Machine, parts: list[Condition], *, stop_on: bool) -> Condition:
    undecided = [part for part in parts if part.verdict is None]
    origins: Origins = ()
    for part in parts:
        origins = merge_origins(origins, part.origins)

    def assume(outcome: bool) -> None:
        if outcome != stop_on or len(undecided) == 1:
            for part in undecided:
                part.assume(outcome)
        else:
            for part in undecided:
                narrowing.forget_cases(machine, [side.value for side in part.sides])

    settled = any(part.verdict is stop_on for part in parts)
    verdict = stop_on if settled else None if undecided else not stop_on
    return Condition(verdict, assume, origins, (), any(part.hides_shapes for part in undecided))


def boolean(verdict: bool | None, origins: Origins = ()) -> Number:
    return Number.unknown("", 0, 1, "bool") if verdict is None else Number(verdict, origins)


def with_origins(value: Value, origins: Origins) -> Value:
    """Adds `origins` to a plain value. Any other value is returned unchanged."""
    if not origins:
        return value
    merged = merge_origins(value.origins, origins)
    if type(value) is Number:
        return value.with_origins(origins)
    if type(value) is Text:
        return Text(value.value, merged, value.is_path)
    if type(value) is Constant:
        return Constant(value.value, merged)
    if type(value) is Device:
        return Device(value.kind, value.key, merged)
    return DType(value.name, merged) if type(value) is DType else value


def _evaluate_compare(machine: Machine, node: ast.Compare) -> Value:
    if len(node.ops) > 1:
        return boolean(test(machine, node).verdict)
    operator = type(node.ops[0])
    left, right = machine.operand(node.left), machine.operand(node.comparators[0])
    if comparisons.is_elementwise(operator, left.value, right.value):
        return comparisons.compare_tensors(machine, node, operator, left, right)
    condition = _test_comparison(machine, node, operator, left, right)
    could_be_array = operator in comparisons.ELEMENTWISE and not (
        {type(left.value), type(right.value)}.isdisjoint((Unknown, Union, Tensor))
    )
    if condition.verdict is not None:
        return Number(condition.verdict, condition.origins)
    result = Unknown() if could_be_array else boolean(None)
    machine.implications[result] = condition.assume
    return result


def _evaluate_bool_op(machine: Machine, node: ast.BoolOp, index: int = 0) -> Value:
    value = machine.evaluate(node.values[index])
    stop_on = type(node.op) is ast.Or
    if index == len(node.values) - 1:
        return value
    condition = test_value(machine, node.values[index], value)
    if condition.verdict is stop_on:
        return value
    if condition.verdict is not None:
        return with_origins(_evaluate_bool_op(machine, node, index + 1), condition.origins)

    def go_on() -> Value:
        condition.assume(not stop_on)
        return _evaluate_bool_op(machine, node, index + 1)

    def stop() -> Value:
        condition.assume(stop_on)
        return machine.current(value) if type(value) is Number else value

    return branch(machine, "branch", machine.span(node), [go_on, stop]) or Unknown()


def _evaluate_if(machine: Machine, node: ast.IfExp) -> Value:
    condition = test(machine, node.test)
    if condition.verdict is not None:
        chosen = node.body if condition.verdict else node.orelse
        if not condition.origins:
            return machine.evaluate(chosen)
        with machine.scope("assumed", machine.span(node.test), condition.origins):
            value = machine.evaluate(chosen)
        return with_origins(value, condition.origins)

    def arm(outcome: bool) -> Value:
        condition.assume(outcome)
        return machine.evaluate(node.body if outcome else node.orelse)

    arms = [lambda: arm(True), lambda: arm(False)]
    with attempt(machine, condition.hides_shapes):
        return branch(machine, "branch", machine.span(node.test), arms) or Unknown()


HANDLERS: dict[type, Callable[..., Value]] = {
    ast.Compare: _evaluate_compare,
    ast.BoolOp: _evaluate_bool_op,
    ast.IfExp: _evaluate_if,
}
