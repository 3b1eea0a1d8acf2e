"""Arithmetic, and the other unary and binary operators."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from torchsleuth.source.arrays import may_be_numpys, may_be_scalar
from torchsleuth.source.interpreter import collections, conditions, failures, misuses
from torchsleuth.source.interpreter.classes import find_member, has_method
from torchsleuth.source.interpreter.comparisons import NO_KEY, key_of
from torchsleuth.source.interpreter.expressions import (
    MAX_TEXT,
    as_path,
    concatenate_text,
    literal_origins,
)
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.interpreter.modelled import call_model, tensor_behind
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    Class,
    Constant,
    Instance,
    Library,
    Mapping,
    Mutable,
    Number,
    Origin,
    Sequence,
    Span,
    Tensor,
    Text,
    Union,
    Unknown,
    Value,
    as_number,
    is_none,
    join_all,
    merge_origins,
    options_of,
)
from torchsleuth.source.values.numbers import apply

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

NAMES: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
}
_UNARY: dict[type, str] = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}
_PLAIN_FIELD = re.compile(r"\d{0,2}[sdi]|$")
_SETS = {"set", "view"}
_DIVISIONS = ("truediv", "floordiv", "mod")
_ARITHMETIC: dict[str, Callable[[Number, Number], Number]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", *_DIVISIONS)},
    "pow": lambda base, power: apply("**", base, power),
}
_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_BITWISE |= {"lshift": operator.lshift, "rshift": operator.rshift}


def binary(machine: Machine, name: str, left: Operand, right: Operand, span: Span) -> Value:
    first, second = left.value, right.value
    if type(first) is Number and type(second) is Number:
        result = _numbers(name, first, second)
        if result.constant is None and name not in ("add", "mul"):
            result = result.with_origins((Origin(span, "operation", name),))
        if name in _DIVISIONS and (second.constant is None or second.constant == 0):
            _record_division(machine, left, right, span, result)
        return result
    if type(first) is Text and name == "mod":
        return _interpolated(first, machine.current(second))
    if name == "mul" and (_repeats(first, second) or _repeats(second, first)):
        return Unknown()
    for own, other, method in ((left, right, f"__{name}__"), (right, left, f"__r{name}__")):
        if type(own.value) is Instance and own.value.cls and find_member(own.value.cls, method):
            return machine.call_method(own, method, Arguments(span, [other]))
        misuses.check_data(machine, own, span)
    if type(first) is Constant or type(second) is Constant:
        none, other = (left, right) if type(first) is Constant else (right, left)
        if type(other.value) in (Number, Tensor):
            failures.misuse(machine, none, span, "is no number")
    if tensor_behind(first) or tensor_behind(second):
        arguments = Arguments(span, [left, right])
        found = call_model(machine, f"operator.{name}", arguments)
        return found or call_model(machine, f"operator.{name}_", arguments) or Unknown()
    if type(first) is Union or type(second) is Union:
        first, second = collections.content_of(first), collections.content_of(second)
        return join_all(
            binary(machine, name, Operand(a, left.span), Operand(b, right.span), span)
            for a in options_of(first)
            for b in options_of(second)
            if not is_none(a) and not is_none(b)
        )
    if name == "or" and _is_type(first) and _is_type(second):
        return Sequence.of((first, second))  # A tuple, since `isinstance` treats both alike.
    if Text in (type(first), type(second)):
        return _texts(machine, name, first, second)
    return _containers(machine, name, first, second) or _unknowns(machine, name, left, right, span)


def _is_type(value: Value) -> bool:
    is_union = type(value) is Sequence and value.kind == "tuple"
    return is_union or is_none(value) or type(value) in (Library, Class)


def _repeats(count: Value, other: Value) -> bool:
    """Whether `other * count` may repeat a list or string, as it does for a scalar `count`."""
    if type(other) not in (Mutable, Sequence, Text) or type(count) is not Tensor:
        return False
    # A torch tensor serves as a count if it holds a single whole number.
    is_single = getattr(count.shape.numel, "constant", None) == 1
    is_whole = count.dtype is None or "float" not in count.dtype.name
    return may_be_scalar(count) or (count.library == "torch" and is_single and is_whole)


def _record_division(
    machine: Machine, left: Operand, right: Operand, span: Span, result: Value
) -> None:
    operation = machine.record("python.divide", span, {"left": left, "right": right}, result)
    # Dividing NumPy numbers by zero only warns.
    is_plain = all(type(o.value) is Number and not may_be_numpys(o.value) for o in (left, right))
    if is_plain and getattr(right.value, "constant", None) == 0:
        failures.report(machine, failures.ZERO_DIVISION, operation, "division by zero")


def _numbers(name: str, first: Number, second: Number) -> Number:
    if name in _ARITHMETIC:
        return _ARITHMETIC[name](first, second)
    a, b = first.integer, second.integer
    if (
        name in _BITWISE
        and a is not None
        and b is not None
        and ("shift" not in name or 0 <= b < 64)
    ):
        return Number(_BITWISE[name](a, b), merge_origins(first.origins, second.origins))
    return Number.unknown()


def _unknowns(machine: Machine, name: str, left: Operand, right: Operand, span: Span) -> Value:
    """Returns an unknown, with the number that it would be if it is later used as one."""
    result = Unknown()
    first, second = as_number(left.value), as_number(right.value)
    if first is not None and second is not None and name in _ARITHMETIC:
        result.views[Number] = _ARITHMETIC[name](first, second)
        if name in _DIVISIONS and type(right.value) is Number and not second.constant:
            _record_division(machine, left, right, span, result)
    return result


def _texts(machine: Machine, name: str, first: Value, second: Value) -> Value:
    if name == "add":
        return concatenate_text(machine, [first, second])
    if name == "truediv":
        return as_path(concatenate_text(machine, [first, Text("/"), second]))
    text, count = (first, second) if type(first) is Text else (second, first)
    if name == "mul" and type(text) is Text and text.value and type(count) is Number:
        times = count.integer
        if times is not None and times * len(text.value) <= MAX_TEXT:
            return Text(text.value * times, text.origins)
    return Text()


def _interpolated(template: Text, values: Value) -> Text:
    key = key_of(values)
    if template.value is None or key is NO_KEY or not _is_plain_template(template.value):
        return Text()
    try:
        return Text(template.value % key, template.origins)
    except (TypeError, ValueError, OverflowError):
        return Text()


def _is_plain_template(template: str) -> bool:
    """Whether the template has only narrow fields. A wide one could exhaust memory."""
    return all(_PLAIN_FIELD.match(part) for part in template.split("%")[1:])


def _containers(machine: Machine, name: str, first: Value, second: Value) -> Value | None:
    left, right = collections.content_of(first), collections.content_of(second)
    result: Sequence | Mapping
    if type(left) is Mapping and name == "or":
        builder = collections.MappingBuilder(left)
        builder.update(collections.as_mapping(right))
        return machine.allocate(builder.mapping)
    if type(left) is Sequence and type(right) is Sequence and {left.kind, right.kind} <= _SETS:
        both = collections.combined_sets(name, left, right)
        return both and machine.allocate(both)
    known, other = (left, right) if type(left) is Sequence else (right, left)
    if type(known) is not Sequence or known.kind == "set":
        return None
    if name == "mul" and (count := as_number(other)):
        result = collections.repeat(known, count)
    elif name == "add" and type(other) in (Sequence, Unknown):
        parts = [p if type(p) is Sequence else collections.elements_of(p) for p in (left, right)]
        result = collections.concatenate(*parts)
        result.kind = known.kind
    else:
        return None
    return machine.allocate(result) if known.kind == "list" or type(first) is Mutable else result


def _evaluate_binary(machine: Machine, node: ast.BinOp) -> Value:
    left, right = machine.operand(node.left), machine.operand(node.right)
    return binary(machine, NAMES[type(node.op)], left, right, machine.span(node))


def _evaluate_unary(machine: Machine, node: ast.UnaryOp) -> Value:
    if type(node.op) is ast.Not:
        condition = conditions.test(machine, node)
        result = conditions.boolean(condition.verdict, condition.origins)
        if condition.verdict is None:
            machine.implications[result] = condition.assume
        return result
    operand = machine.operand(node.operand)
    value, name = operand.value, _UNARY[type(node.op)]
    if tensor_behind(value):
        arguments = Arguments(machine.span(node), [operand])
        return call_model(machine, f"operator.{name}", arguments) or Unknown()
    if type(value) is Instance and has_method(value, f"__{name}__"):
        return machine.invoke_method(value, f"__{name}__", machine.span(node))
    if type(value) is not Number:
        return Unknown()
    if name == "neg" and type(node.operand) is ast.Constant and value.constant is not None:
        return Number(-value.constant, literal_origins(machine, node))
    return value if name == "pos" else -value if name == "neg" else -value - 1


HANDLERS: dict[type, Callable[..., Value]] = {
    ast.BinOp: _evaluate_binary,
    ast.UnaryOp: _evaluate_unary,
}
