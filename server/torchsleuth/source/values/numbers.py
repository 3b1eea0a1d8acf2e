"""Numbers and sizes: constants, or polynomials over symbols that have bounds."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from torchsleuth.source.values.base import Unknown, Value, new_identity
from torchsleuth.source.values.bounds import INFINITY, Bounds, function_bounds, product_bounds
from torchsleuth.source.values.origin import Origins, merge_origins

MAX_MAGNITUDE = 2**128
MAX_TERMS = 12
MAX_NESTING = 6

NumberKind = Literal["bool", "int", "float"]
Terms = dict[tuple[int, ...], float]


@dataclass(slots=True, eq=False)
class Symbol:
    """A quantity that the source does not fix.

    `choices` are notable values of it. With `varies`, one run really takes each of them: the ends
    of a loop or of a random draw, a full and a short batch. Otherwise they belong to different arms
    of a branch. A symbol with a `function` (`//`, `%`, `min`, ...) is that function of `operands`.
    """

    identity: int
    name: str = ""
    low: float = -INFINITY
    high: float = INFINITY
    choices: tuple[Number, ...] = ()
    varies: bool = False
    function: str = ""
    operands: tuple[Number, ...] = ()
    nesting: int = 0
    is_dimension: bool = False  # Whether it is a dimension of a tensor of unknown shape.


class Number(Value):
    """A Python number or the size of a dimension. `+ - * // % /` work, with plain numbers too.

    `constant` is the value if it is known. `kind` is None when it could be an int or a float.
    `spread` is where `Range.of` keeps its answer.
    """

    __slots__ = ("_bounds", "constant", "kind", "origins", "spread", "symbols", "terms")

    def __init__(self, constant: float, origins: Origins = ()) -> None:
        self.constant: float | None = constant
        self.kind: NumberKind | None = _KINDS[type(constant)]
        self.origins = origins
        self.terms: Terms = _NO_TERMS
        self.symbols: Mapping[int, Symbol] = _NO_SYMBOLS
        self.spread: Any = None
        self._bounds: Bounds | None = (constant, constant)

    @staticmethod
    def of(symbol: Symbol, kind: NumberKind | None = "int", origins: Origins = ()) -> Number:
        number = _polynomial({(symbol.identity,): 1}, {symbol.identity: symbol}, kind, origins)
        number._bounds = (symbol.low, symbol.high)
        return number

    @staticmethod
    def unknown(
        name: str = "",
        low: float = -INFINITY,
        high: float = INFINITY,
        kind: NumberKind | None = "int",
        origins: Origins = (),
    ) -> Number:
        return Number.of(Symbol(new_identity(), name, low, high), kind, origins)

    @staticmethod
    def varying(first: Number, last: Number, name: str = "", origins: Origins = ()) -> Number:
        """An int from `first` to `last` inclusive, which takes both end values during a run."""
        if first.same(last):
            return last.with_origins(origins)
        choices = (first.with_origins(origins), last.with_origins(origins))
        symbol = Symbol(new_identity(), name, first.low, last.high, choices, varies=True)
        return Number.of(symbol, "int", merge_origins(origins, last.origins))

    @property
    def integer(self) -> int | None:
        """The value, if it is a known int or bool."""
        return int(self.constant) if isinstance(self.constant, int) else None

    @property
    def symbol(self) -> Symbol | None:
        """The symbol, if the number is exactly one symbol."""
        if len(self.terms) == 1:
            for identity, symbol in self.symbols.items():
                return symbol if self.terms.get((identity,)) == 1 else None
        return None

    @property
    def key(self) -> object:
        """Hashable, and equal for numbers that are sure to be equal."""
        return self.constant if self.constant is not None else frozenset(self.terms.items())

    @property
    def low(self) -> float:
        return (self._bounds or self.bounds)[0]

    @property
    def high(self) -> float:
        return (self._bounds or self.bounds)[1]

    @property
    def bounds(self) -> Bounds:
        if self._bounds is None:
            self._bounds = self._worked_out_bounds()
        return self._bounds

    def _worked_out_bounds(self) -> Bounds:
        low = high = 0.0
        for monomial, factor in self.terms.items():
            least = most = factor
            for identity in monomial:
                symbol = self.symbols[identity]
                if least == most == 1:
                    least, most = symbol.low, symbol.high
                else:
                    least, most = product_bounds(least, most, symbol.low, symbol.high)
            low += least
            high += most
        return (low if low == low else -INFINITY), (high if high == high else INFINITY)

    def same(self, other: Number | float) -> bool:
        """Whether the two are sure to be equal."""
        if not isinstance(other, Number):
            return self.constant == other
        return self.constant == other.constant and self.terms == other.terms

    def with_origins(self, origins: Origins) -> Number:
        if not origins:
            return self
        return self.restated(self.kind, merge_origins(self.origins, origins))

    def restated(self, kind: NumberKind | None, origins: Origins) -> Number:
        """The same quantity, with another type and other origins."""
        copy = _blank(Number)
        copy.constant, copy.terms, copy.symbols = self.constant, self.terms, self.symbols
        copy.kind, copy.origins, copy._bounds = kind, origins, self._bounds
        copy.spread = None
        return copy

    def __add__(self, other: Number | float) -> Number:
        return _sum(self, _lift(other), 1)

    def __radd__(self, other: float) -> Number:
        return _sum(Number(other), self, 1)

    def __sub__(self, other: Number | float) -> Number:
        return _sum(self, _lift(other), -1)

    def __rsub__(self, other: float) -> Number:
        return _sum(Number(other), self, -1)

    def __neg__(self) -> Number:
        return _sum(ZERO, self, -1)

    def __mul__(self, other: Number | float) -> Number:
        return _product(self, _lift(other))

    def __rmul__(self, other: float) -> Number:
        return _product(Number(other), self)

    def __floordiv__(self, other: Number | float) -> Number:
        return apply("//", self, _lift(other))

    def __mod__(self, other: Number | float) -> Number:
        return apply("%", self, _lift(other))

    def __truediv__(self, other: Number | float) -> Number:
        return apply("/", self, _lift(other))

    def __str__(self) -> str:
        if self.constant is not None:
            return f"{self.constant:g}" if type(self.constant) is float else str(self.constant)
        parts = []
        for monomial, factor in self.terms.items():
            names = sorted(self.symbols[identity].name for identity in monomial)
            if "" in names:
                return "?"
            scale = [] if names and abs(factor) == 1 else [f"{abs(factor):g}"]
            parts.append((not names, "-" if factor < 0 else "+", "*".join(scale + names)))
        return " ".join(f"{sign} {text}" for _, sign, text in sorted(parts)).removeprefix("+ ")

    def __repr__(self) -> str:
        return f"Number({self})"


_blank = object.__new__
_KINDS: dict[type, NumberKind] = {bool: "bool", int: "int", float: "float"}
_NO_TERMS: Terms = {}
_NO_SYMBOLS: Mapping[int, Symbol] = {}
ZERO = Number(0)
ONE = Number(1)
TRUE = Number(True)
FALSE = Number(False)


def as_number(value: Value | None) -> Number | None:
    """Returns a number unchanged, an unknown as a symbolic number, and otherwise None."""
    if type(value) is Number:
        return value
    if type(value) is not Unknown:
        return None
    number = value.views.get(Number)
    if type(number) is not Number:
        number = Number.of(Symbol(value.identity, value.name), None, value.origins)
        value.views[Number] = number
    return number


def unknown_size(name: str = "", origins: Origins = ()) -> Number:
    return Number.unknown(name, 0, origins=origins)


def minimum(first: Number, second: Number) -> Number:
    return apply("min", first, second)


def maximum(first: Number, second: Number) -> Number:
    return apply("max", first, second)


def _lift(value: Number | float) -> Number:
    return value if isinstance(value, Number) else Number(value)


def _polynomial(
    terms: Terms, symbols: Mapping[int, Symbol], kind: NumberKind | None, origins: Origins
) -> Number:
    number = _blank(Number)
    number.constant, number.terms, number.symbols = None, terms, symbols
    number.kind, number.origins, number._bounds = kind, origins, None
    number.spread = None
    return number


def _kind(first: Number, second: Number) -> NumberKind | None:
    if first.kind == "float" or second.kind == "float":
        return "float"
    return "int" if first.kind and second.kind else None


def _terms(number: Number) -> Terms:
    return number.terms if number.constant is None else {(): number.constant}


def _folded(value: float, kind: NumberKind | None, origins: Origins) -> Number:
    if isinstance(value, complex) or not (type(value) is float or abs(value) < MAX_MAGNITUDE):
        return Number.unknown(kind=kind, origins=origins)
    return Number(value, origins)


def _collect(terms: Terms, first: Number, second: Number) -> Number:
    kind, origins = _kind(first, second), merge_origins(first.origins, second.origins)
    known = {**first.symbols, **second.symbols}
    kept: Terms = {}
    symbols = {}
    is_tame = True
    for monomial, factor in terms.items():
        if factor:
            kept[monomial] = factor
            is_tame &= len(monomial) <= MAX_TERMS and abs(factor) < MAX_MAGNITUDE
            for identity in monomial:
                symbols[identity] = known[identity]
    if not symbols:
        return _folded(kept.get((), 0), kind, origins)
    if is_tame and len(kept) <= MAX_TERMS:
        return _polynomial(kept, symbols, kind, origins)
    return Number.unknown(kind=kind, origins=origins)


def _sum(first: Number, second: Number, sign: int) -> Number:
    if first.constant is not None and second.constant is not None:
        origins = merge_origins(first.origins, second.origins)
        return _folded(first.constant + sign * second.constant, "int", origins)
    if second.constant is not None and abs(second.constant) < MAX_MAGNITUDE:
        terms = dict(first.terms)
        if offset := terms.pop((), 0) + sign * second.constant:
            terms[()] = offset
        origins = merge_origins(first.origins, second.origins)
        return _polynomial(terms, first.symbols, _kind(first, second), origins)
    terms = dict(_terms(first))
    for monomial, factor in _terms(second).items():
        terms[monomial] = terms.get(monomial, 0) + sign * factor
    return _collect(terms, first, second)


def _product(first: Number, second: Number) -> Number:
    if first.constant is not None and second.constant is not None:
        origins = merge_origins(first.origins, second.origins)
        return _folded(first.constant * second.constant, "int", origins)
    if first.constant == 1 or second.constant == 1:
        other = second if first.constant == 1 else first
        return other.restated(_kind(first, second), merge_origins(first.origins, second.origins))
    terms: Terms = {}
    for left, factor in _terms(first).items():
        for right, scale in _terms(second).items():
            monomial = tuple(sorted(left + right)) if left and right else left or right
            terms[monomial] = terms.get(monomial, 0) + factor * scale
    return _collect(terms, first, second)


def exact_quotient(dividend: Number, divisor: Number) -> Number | None:
    """`dividend / divisor`, if that is sure to leave no remainder."""
    if dividend.same(divisor) and divisor.constant != 0:
        return Number(1, dividend.origins)
    if len(_terms(divisor)) != 1 or divisor.constant == 0:
        return None
    ((common, scale),) = _terms(divisor).items()
    terms: Terms = {}
    for monomial, factor in _terms(dividend).items():
        rest = list(monomial)
        for identity in common:
            if identity not in rest:
                return None
            rest.remove(identity)
        if factor % scale:
            return None
        terms[tuple(rest)] = factor // scale
    return _collect(terms, dividend, divisor)


_FUNCTIONS: dict[str, Callable[[float, float], float]] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "/": operator.truediv,
    "min": min,
    "max": max,
    "**": lambda base, power: base**power if abs(power) <= 128 else float(base) ** power,
}
_FUNCTION_CODES = {name: code for code, name in enumerate(_FUNCTIONS)}


def apply(function: str, first: Number, second: Number) -> Number:
    """Applies `//`, `%`, `/`, `**`, `min` or `max`. The same operands give the same symbol."""
    origins = merge_origins(first.origins, second.origins)
    kind = "float" if function == "/" else _kind(first, second)
    if first.constant is not None and second.constant is not None:
        try:
            return _folded(_FUNCTIONS[function](first.constant, second.constant), kind, origins)
        except ArithmeticError:
            return Number.unknown(kind=kind, origins=origins)
    simpler = _simplify(function, first, second)
    if simpler is not None:
        return simpler
    low, high = function_bounds(function, first.bounds, second.bounds, kind == "int")
    identity = hash((_FUNCTION_CODES[function], _hashable(first), _hashable(second)))
    symbol = Symbol(identity, "", low, high)
    nesting = 1 + max(s.nesting for n in (first, second) for s in n.symbols.values())
    if nesting <= MAX_NESTING:
        symbol.function, symbol.operands, symbol.nesting = function, (first, second), nesting
    return Number.of(symbol, None if function == "**" and second.low < 0 else kind, origins)


def _hashable(number: Number) -> object:
    # `hash(-1) == hash(-2)` in Python, so factors are hashed as text.
    return frozenset((monomial, repr(factor)) for monomial, factor in _terms(number).items())


def _simplify(function: str, first: Number, second: Number) -> Number | None:
    if function in ("min", "max"):
        low, high = (first - second).bounds
        if low >= 0 or high <= 0:
            return second if (low >= 0) == (function == "min") else first
    elif function in ("//", "%") and "float" not in (first.kind, second.kind):
        quotient = exact_quotient(first, second)
        if quotient is not None:
            return quotient if function == "//" else Number(0, quotient.origins)
    elif function == "**" and second.integer == 2:
        return first * first
    return None
