"""Questions about symbolic numbers: are they equal, and is there a step on which they are not?"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from torchsleuth.source.values.numbers import Number, Symbol, apply
from torchsleuth.source.values.origin import merge_origins

_MAX_CASE_DEPTH = 3

Test = Callable[..., bool | None]


class Breach(NamedTuple):
    """Numbers that break a condition: always if `certain`, else on some step of the run."""

    numbers: tuple[Number, ...]
    certain: bool


def equal(first: Number, second: Number) -> bool | None:
    """Whether two numbers are equal, or None if that is not certain."""
    if first.constant is not None and second.constant is not None:
        return first.constant == second.constant
    if first.same(second):
        return True
    low, high = (first - second).bounds
    if low > 0 or high < 0:
        return False
    return True if low == high == 0 else None


def less(first: Number, second: Number) -> bool | None:
    if first.constant is not None and second.constant is not None:
        return first.constant < second.constant
    low, high = (first - second).bounds
    return True if high < 0 else False if low >= 0 else None


def at_most(first: Number, second: Number) -> bool | None:
    greater = less(second, first)
    return None if greater is None else not greater


def find_breach(holds: Test, *numbers: Number) -> Breach | None:
    """Looks for values of `numbers` on which `holds` is False; it may answer None for unsure.

    `find_breach(equal, rows, columns)` finds both 3 against 4, and a short last batch against 32.
    """
    verdict = holds(*numbers)
    if verdict is not None:
        return None if verdict else Breach(numbers, True)
    for case in cases(numbers, varying_only=True):
        if holds(*case) is False:
            return Breach(case, False)
    return None


def cases(
    numbers: tuple[Number, ...], *, varying_only: bool, depth: int = 0
) -> Iterator[tuple[Number, ...]]:
    """Yields `numbers` with each of a symbol's `choices` substituted in turn.

    Exactly one symbol must have choices. With several, it is unknown which values go together.
    """
    found = [symbol for symbol in root_symbols(*numbers).values() if symbol.choices]
    if len(found) != 1 or depth == _MAX_CASE_DEPTH or (varying_only and not found[0].varies):
        return
    for choice in found[0].choices:
        case = tuple([substitute(number, {found[0].identity: choice}) for number in numbers])
        yield case
        if choice.symbols:
            yield from cases(case, varying_only=varying_only, depth=depth + 1)


def root_symbols(*numbers: Number) -> dict[int, Symbol]:
    """The symbols that the numbers are functions of."""
    roots: dict[int, Symbol] = {}
    for number in numbers:
        for identity, symbol in number.symbols.items():
            if symbol.operands:
                roots.update(root_symbols(*symbol.operands))
            else:
                roots[identity] = symbol
    return roots


def substitute(number: Number, replacements: Mapping[int, Number]) -> Number:
    """`number` with symbols replaced, by their identity."""
    changed: dict[int, Number] = {}
    for identity, symbol in number.symbols.items():
        if identity in replacements:
            changed[identity] = replacements[identity]
        elif symbol.operands:
            left, right = symbol.operands
            first, second = substitute(left, replacements), substitute(right, replacements)
            if first is not left or second is not right:
                changed[identity] = apply(symbol.function, first, second)
    if not changed:
        return number
    if number.symbol is not None:
        (only,) = changed.values()
        kind = number.kind if only.constant is None else only.kind
        return only.restated(kind, merge_origins(number.origins, only.origins))
    total = Number(0, number.origins)
    for monomial, factor in number.terms.items():
        term = Number(factor)
        for identity in monomial:
            term *= changed.get(identity) or Number.of(number.symbols[identity])
        total += term
    return total if total.constant is not None else total.restated(number.kind, total.origins)
