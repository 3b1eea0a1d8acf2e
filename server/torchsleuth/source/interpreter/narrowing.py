"""What the outcome of a test shows, so that a guard silences the fault that it guards against."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter.comparisons import OPPOSITES, compare_numbers, decide
from torchsleuth.source.interpreter.effects import names_in
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    FALSE,
    TRUE,
    ZERO,
    Instance,
    Mutable,
    Number,
    Range,
    Sequence,
    Symbol,
    Tensor,
    Text,
    Union,
    Unknown,
    Value,
    as_number,
    is_none,
    root_symbols,
    substitute,
)
from torchsleuth.source.values.record import replace

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

_ABOUT_ELEMENTS = re.compile(r"\b(?:max|min|any|all|item)\(")
_NEGATED: dict[type, type] = {ast.Eq: ast.NotEq, ast.Lt: ast.GtE, ast.Gt: ast.LtE}
_NEGATED |= {negated: operator for operator, negated in _NEGATED.items()}
_MIRRORED: dict[type, type] = {ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE}


def assume_truth(machine: Machine, node: ast.expr, value: Value, outcome: bool) -> None:
    implication = machine.implications.get(value)
    if implication is not None and type(node) is not ast.Compare:
        implication(outcome)
    if type(node) is ast.Call and (type(value) is Unknown or getattr(value, "kind", "") == "bool"):
        return
    if type(value) is Unknown:
        machine.store(machine.truths, value.identity, TRUE if outcome else FALSE)
    elif type(value) is Union:
        keep_options(machine, node, value, lambda option: machine.truth(option) in (None, outcome))
    else:
        content = value.content if type(value) is Mutable else value
        number = content.length if type(content) is Sequence else content
        if type(number) is Number and number.kind == "bool" and number.symbol is not None:
            machine.narrow(number.symbol.identity, TRUE if outcome else FALSE)
        elif type(number) is Number:
            _assume_numbers(machine, ast.NotEq if outcome else ast.Eq, number, ZERO)


def assume_comparison(
    machine: Machine, operator: type, left: Operand, right: Operand, outcome: bool
) -> None:
    if operator in OPPOSITES:
        operator, outcome = OPPOSITES[operator], not outcome
    value, other = left.value, right.value
    if type(value) is Union:
        keep_options(
            machine,
            left.span.node,
            value,
            lambda option: decide(machine, operator, option, other) in (None, outcome),
        )
        value = next((option for option in value.options if type(option) is Number), value)
    if type(value) is Unknown and is_none(other):
        machine.store(machine.truths, (value.identity, None), TRUE if outcome else FALSE)
    elif type(value) is Unknown and type(other) is Text:
        if outcome and operator is ast.Eq:
            machine.store(machine.truths, (value.identity, Text), other)
    elif operator in _NEGATED and (first := as_number(value)) and (second := as_number(other)):
        _assume_numbers(machine, operator if outcome else _NEGATED[operator], first, second)
    else:
        forget_cases(machine, [value, other])


def keep_options(
    machine: Machine, node: ast.AST, union: Union, wanted: Callable[[Value], bool]
) -> None:
    """Narrows the union in the variable or attribute `node` to the `wanted` options."""
    options = tuple(filter(wanted, union.options))
    if not options or len(options) == len(union.options):
        return
    narrowed = options[0] if len(options) == 1 else Union(options)
    variables = machine.frame.variables
    if type(node) is ast.Name and type(variables.get(node.id)) is Union:
        variables[node.id] = narrowed
    elif type(node) is ast.Attribute and type(node.value) is ast.Name:
        owner = variables.get(node.value.id)
        if type(owner) is Instance and owner.attributes.get(node.attr) is union:
            machine.store(owner.attributes, node.attr, narrowed)


def forget_cases(machine: Machine, values: Iterable[Value]) -> None:
    """Forgets the values' notable cases, which a test that is not understood may rule out."""
    for value in values:
        value = machine.current(value)
        if type(value) is Sequence:
            forget_cases(machine, (*value.elements, value.length))
        elif type(value) is Tensor and value.values.marks:
            unmarked = value.updated(values=Range(value.values.low, value.values.high))
            machine.overwrite(value, unmarked, None)
        elif type(value) is Number:
            for identity, symbol in root_symbols(value).items():
                if symbol.choices:
                    machine.narrow(identity, Number.of(replace(symbol, choices=()), value.kind))


def forget_other_cases(machine: Machine, test: ast.expr, understood: tuple[Value, ...]) -> None:
    """Forgets notable cases of the other variables in a test.

    For example, `if valid[i]` may skip the very `i` that would fail.
    """
    variables = machine.frame.variables
    for name in sorted(names_in(machine.frame.file, test)):
        number = variables.get(name)
        if type(number) is Tensor and number.values.marks:
            if _ABOUT_ELEMENTS.search(machine.frame.file.text_of(test)):
                forget_cases(machine, [number])
        elif type(number) is Number and number.symbols:
            compared = root_symbols(*(value for value in understood if type(value) is Number))
            if compared.keys().isdisjoint(root_symbols(number)):
                forget_cases(machine, [number])


def _assume_numbers(machine: Machine, operator: type, first: Number, second: Number) -> None:
    first, second = substitute(first, machine.narrowed), substitute(second, machine.narrowed)
    for identity, symbol in root_symbols(first, second).items():
        if symbol.choices:
            kept = tuple(
                choice
                for choice in symbol.choices
                if compare_numbers(
                    operator, *(substitute(side, {identity: choice}) for side in (first, second))
                )
            )
            kind = kept[0].kind if kept else first.kind
            machine.narrow(identity, Number.of(replace(symbol, choices=kept), kind))
    _tighten(machine, operator, first, second)
    _tighten(machine, _MIRRORED.get(operator, operator), second, first)


def _tighten(machine: Machine, operator: type, number: Number, limit: Number) -> None:
    """Bounds the one symbol in `number`, if that is the symbol plus a constant."""
    if len(number.symbols) != 1:
        return
    ((identity, symbol),) = number.symbols.items()
    if number.terms.get((identity,)) != 1 or not number.terms.keys() <= {(identity,), ()}:
        return
    earlier = machine.narrowed.get(identity)
    symbol = earlier.symbols.get(identity, symbol) if earlier else symbol
    bound = limit - number.terms.get((), 0)
    step = 1 if number.kind in ("int", "bool") and limit.kind != "float" else 0
    low, high = _bounds_after(operator, symbol, *bound.bounds, step)
    if low == high and abs(low) < 2**53:
        exact = bool(low) if number.kind == "bool" else int(low) if low % 1 == 0 else low
        machine.narrow(identity, Number(exact))
    elif low < high and (low, high) != (symbol.low, symbol.high):
        narrower = Symbol(identity, symbol.name, low, high, symbol.choices, symbol.varies)
        machine.narrow(identity, Number.of(narrower, number.kind))


def _bounds_after(
    operator: type, symbol: Symbol, least: float, most: float, step: int
) -> tuple[float, float]:
    low, high = symbol.low, symbol.high
    if operator in (ast.Gt, ast.GtE, ast.Eq):
        low = max(low, least + step * (operator is ast.Gt))
    if operator in (ast.Lt, ast.LtE, ast.Eq):
        high = min(high, most - step * (operator is ast.Lt))
    if operator is ast.NotEq and least == most:
        low, high = low + step * (low == least), high - step * (high == least)
    return low, high
