"""Python's numbers: conversions, `math` and `random`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from torchsleuth.source.calls import Call
from torchsleuth.source.interpreter import collections
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.conditions import boolean
from torchsleuth.source.interpreter.forgetting import one_of
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.interpreter.modelled import call_model, tensor_behind
from torchsleuth.source.library.ordering import in_order
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    NONE,
    ONE,
    ZERO,
    Mutable,
    Number,
    Sequence,
    Tensor,
    Text,
    Unknown,
    Value,
    as_number,
    at_most,
    find_breach,
    maximum,
    minimum,
)

_CONSTANTS = {"pi": math.pi, "tau": math.tau, "e": math.e, "inf": math.inf}
_ROUNDINGS: dict[str, Callable[[float], int]] = {"int": int, "round": round}
_ROUNDINGS |= {"floor": math.floor, "ceil": math.ceil, "trunc": math.trunc}
_FUNCTIONS = (
    "sqrt log log2 log10 log1p exp sin cos tan atan tanh erf fabs gcd isqrt asin acos atan2 radians"
)
_MOST_COUNTED = 32
_TESTS = "isinf isnan isfinite isclose"
_MATH: dict[str, Callable[..., float]] = {
    name: getattr(math, name) for name in f"{_FUNCTIONS} {_TESTS}".split()
}


@builtin(
    *(f"{m}.{name}" for m in ("math", "numpy", "torch") for name in _CONSTANTS), attribute=True
)
def _constant(call: Invocation) -> Value:
    return Number(_CONSTANTS[call.word], (call.origin._replace(role="literal"),))


def _scalar(call: Invocation) -> Number | None:
    """The argument as a number, through `item()` if it is a tensor."""
    if not call.operands and not call.arguments.open:
        return Number(0, (call.origin,))
    operand = call.operand("value")
    value = call.machine.current(operand.value)
    if tensor := tensor_behind(value):
        model = "Tensor.item" if tensor.library == "torch" else "ndarray.item"
        return as_number(call_model(call.machine, model, Arguments(call.span, [operand])))
    if type(value) is Text and value.value is not None:
        try:
            return Number((int if call.word == "int" else float)(value.value[:40]), value.origins)
        except ValueError:
            return None
    return as_number(value)


@builtin("builtins.float", signature="value")
def _float(call: Invocation) -> Value:
    number = _scalar(call) or Number.unknown()
    if number.constant is not None:
        return Number(float(number.constant), number.origins)
    return number.with_origins((call.origin,)).restated("float", (*number.origins, call.origin))


@builtin(
    "builtins.int", "builtins.round", "math.floor", "math.ceil", "math.trunc", signature="value"
)
def _rounded(call: Invocation) -> Value:
    number = _scalar(call) if len(call.operands) <= 1 else None
    if number is None:
        return Number.unknown(kind=None if call.word == "round" else "int", origins=(call.origin,))

    def rounded(value: float) -> float:
        return _ROUNDINGS[call.word](value) if math.isfinite(value) else value

    if number.constant is not None:
        return Number(rounded(number.constant), number.origins)
    origins = number.with_origins((call.origin,)).origins
    if number.kind != "float":
        return number.restated("int", origins)
    return Number.unknown("", rounded(number.low), rounded(number.high), "int", origins)


@builtin(*(f"math.{name}" for name in _MATH))
def _math(call: Invocation) -> Value:
    numbers = [as_number(value) for value in call.arguments.values]
    constants = [number.constant if number else None for number in numbers]
    constants += [None] * bool(call.arguments.keywords)
    origins = tuple(origin for number in numbers if number for origin in number.origins)
    try:
        return Number(_MATH[call.word](*constants), origins)
    except (TypeError, ValueError, ArithmeticError):
        low = 0 if call.word in ("sqrt", "exp", "fabs") else -math.inf
        if call.word in _TESTS.split():
            return boolean(None)
        return Number.unknown(low=low, kind="int" if call.word in ("gcd", "isqrt") else "float")


@builtin("math.factorial", "math.comb", "math.lcm")
def _counting(call: Invocation) -> Value:
    numbers = [as_number(value) or Number.unknown() for value in call.arguments.values]
    small = [
        n.integer for n in numbers if n.integer is not None and 0 <= n.integer <= _MOST_COUNTED
    ]
    arity = 1 if call.word == "factorial" else 2
    if not len(small) == len(numbers) == arity or call.arguments.open:
        return Number.unknown(low=0)
    return Number(getattr(math, call.word)(*small), sum((n.origins for n in numbers), ()))


@builtin("float.is_integer", "float.bit_length")
def _number_method(call: Invocation) -> Value | None:
    number = call.receiver
    if type(number) is not Number or number.constant is None:
        return None
    if call.word == "is_integer":
        return Number(number.constant % 1 == 0, number.origins)
    return None if number.integer is None else Number(number.integer.bit_length(), number.origins)


@builtin("builtins.abs", signature="value")
def _abs(call: Invocation) -> Value | None:
    value = call.value("value")
    if tensor := tensor_behind(value):
        return call_model(call.machine, f"{tensor.library}.abs", call.arguments)
    return maximum(value, -value) if type(value) is Number else Unknown()


@builtin("builtins.pow", "math.pow", signature="left, right")
@builtin(
    *(f"operator.{name}" for name in ("add", "sub", "mul", "truediv", "floordiv", "mod")),
    signature="left, right",
)
def _operator(call: Invocation) -> Value:
    return call.machine.binary(call.word, call.operand("left"), call.operand("right"), call.span)


@builtin("builtins.divmod", signature="left, right")
def _divmod(call: Invocation) -> Value:
    sides = (call.operand("left"), call.operand("right"))
    return Sequence.of(call.machine.binary(name, *sides, call.span) for name in ("floordiv", "mod"))


@builtin("builtins.min", "builtins.max")
def _extreme(call: Invocation) -> Value:
    single = len(call.positional) == 1
    found = call.sequence("0") if single else call.arguments.from_position(0)
    found = collections.spelled_out(found)
    elements = [call.machine.current(element) for element in found.elements]
    is_ranked = "key" in call.operands or any(type(one) in (Tensor, Sequence) for one in elements)
    if ordered := (is_ranked and in_order(call, found, reverse=call.word == "max")):
        return ordered.items[0] if ordered.items else call.value("default")
    if "key" in call.operands or "default" in call.operands or not elements:
        return Unknown() if "default" in call.operands else collections.unmarked(found)
    numbers = [number for element in elements if (number := as_number(element))]
    if len(numbers) < len(elements) or not any(type(element) is Number for element in elements):
        return Unknown()
    if found.rest is not None:
        last = numbers[-1]
        numbers[-1] = last if not last.symbols else Number.unknown("", *last.bounds, last.kind)
    result = reduce(minimum if call.word == "min" else maximum, numbers)
    return result if result.constant is not None else result.with_origins((call.origin,))


@builtin("builtins.sum", "math.prod", signature="iterable, start")
def _sum(call: Invocation) -> Value:
    found, machine = collections.spelled_out(call.sequence("iterable")), call.machine
    name = "add" if call.word == "sum" else "mul"
    total = call.value("start") if call.given("start") else ZERO if name == "add" else ONE
    for element in found.elements:
        if element is found.rest and type(element) is Number:
            many = name == "add" and element.low >= 0
            element = Number.unknown(low=0 if many else -math.inf, kind=element.kind)
        elif element is found.rest and type(collections.content_of(element)) is Sequence:
            rows = machine.iterate(Operand(element, call.span))
            element = collections.summarized(rows, Number.unknown(low=0))
        total = machine.binary(
            name, Operand(total, call.span), Operand(element, call.span), call.span
        )
    return total


def _random(*names: str) -> tuple[str, ...]:
    return tuple(f"{owner}.{name}" for name in names for owner in ("random", "random.Random"))


@builtin("random.Random", "random.SystemRandom")
def _generator(call: Invocation) -> Value:
    return call.new("random.Random")


def _require_room(call: Invocation, needed: Number, room: Number, variant: str) -> bool:
    operation = call.record(f"random.{call.word}")
    breach = find_breach(at_most, needed, room)
    if breach is not None:
        Call(operation, call.machine).conflict(
            "empty-random-range",
            "there is nothing to draw from",
            *list(operation.operands)[-1:],
            found=breach.numbers[variant != "population"],
            expected=breach.numbers[variant == "population"],
            certain=breach.certain,
            variant=variant,
        )
    return breach is None or not breach.certain


@builtin(*_random("randint", "randrange"), signature="low, high, step")
def _random_integer(call: Invocation) -> Value:
    if not call.given("high"):
        call.operands["high"] = call.operands.pop("low", call.operand("high"))
    low, high = call.number("low", 0), call.number("high")
    last = high if call.word == "randint" else high - ONE
    if not _require_room(call, low, last, "") or call.given("step"):
        return Number.unknown()
    return Number.varying(low, last, origins=(call.origin,))


@builtin(*_random("random", "uniform", "gauss", "normalvariate"), signature="low, high")
def _random_float(call: Invocation) -> Value:
    if call.word not in ("random", "uniform"):
        return Number.unknown(kind="float")
    ends = (*call.number("low", 0).bounds, *call.number("high", 1).bounds)
    return Number.unknown("", min(ends), max(ends), "float", (call.origin,))


@builtin(*_random("choice"), signature="population")
def _choice(call: Invocation) -> Value:
    found = call.sequence("population")
    _require_room(call, ONE, found.length, "population")
    return one_of(collections.any_element(found))


@builtin(*_random("choices"), signature="population, weights")
@builtin(*_random("sample"), signature="population, k")
def _sample(call: Invocation) -> Value:
    found, count = call.sequence("population"), call.number("k", 1)
    if call.word == "sample":
        _require_room(call, count, found.length, "population")
    element = collections.any_element(found)
    return call.machine.allocate(Sequence.repeating(element, count, "list", (call.origin,)))


@builtin(*_random("shuffle"), signature="items")
def _shuffle(call: Invocation) -> Value:
    items = call.value("items")
    if type(items) is Mutable and type(items.content) is Sequence:
        shuffled = replace(collections.summarized(items.content), kind="list")
        call.machine.store(items.slots, None, shuffled)
    return NONE
