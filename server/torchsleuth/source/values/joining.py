"""Joins values where control flow merges, keeping what is true of either."""

from __future__ import annotations

from collections.abc import Iterable

from torchsleuth.source.values.base import (
    Constant,
    Library,
    Slice,
    Text,
    Union,
    Unknown,
    Value,
    new_identity,
    options_of,
)
from torchsleuth.source.values.bounds import INFINITY
from torchsleuth.source.values.containers import Mapping, Sequence
from torchsleuth.source.values.numbers import Number, NumberKind, Symbol, as_number
from torchsleuth.source.values.objects import Bound, Function
from torchsleuth.source.values.origin import merge_origins
from torchsleuth.source.values.ranges import Range
from torchsleuth.source.values.record import replace
from torchsleuth.source.values.tensors import (
    Autograd,
    Device,
    DType,
    GraphNode,
    Shape,
    Tensor,
    View,
)

MAX_OPTIONS = 4
_MAX_DEPTH = 6
_MAX_JOINS = 5000


class Joiner:
    """Joins the values at one merge of control flow. Equal pairs of numbers get equal results.

    `varies` means that one run takes both values. `widens` means that the second value is the first
    after one more loop iteration, so whatever changed may keep changing.
    """

    def __init__(self, *, varies: bool = False, widens: bool = False) -> None:
        self._varies = varies
        self._widens = widens
        self._numbers: dict[tuple[object, object], Number] = {}
        self._depth = self._joins = 0

    def join(self, first: Value, second: Value) -> Value:
        if first is second:
            return first
        self._joins = self._joins + 1 if self._depth else 0
        if self._depth > _MAX_DEPTH or self._joins > _MAX_JOINS:
            return Unknown()
        self._depth += 1
        try:
            if self._widens and not _can_grow(first, second):
                return second
            return self._merged(first, second) or self._union(first, second)
        finally:
            self._depth -= 1

    def join_all(self, values: Iterable[Value]) -> Value:
        """Joins all the values. Many numbers are joined in one step, to keep the extreme ones."""
        found = list(values)
        if len(found) == 1:
            return found[0]
        numbers = [value for value in found if type(value) is Number]
        if len(numbers) > 2:
            found = [value for value in found if type(value) is not Number]
            found.insert(0, self._either(numbers))
        result = found[0] if found else Unknown()
        for value in found[1:]:
            result = self.join(result, value)
        return result

    def numbers(self, first: Number, second: Number) -> Number:
        if first.same(second):
            return self._same_number(first, second)
        pair = (first.key, second.key)
        if pair not in self._numbers:
            self._numbers[pair] = (
                _widened(first, second) if self._widens else self._either([first, second])
            )
        return self._numbers[pair]

    @staticmethod
    def _same_number(first: Number, second: Number) -> Number:
        # One side may have been narrowed by a guard; the wider one holds on both paths.
        if first.symbols and second.high - second.low > first.high - first.low:
            first, second = second, first
        return first if first.origins is second.origins else first.with_origins(second.origins)

    def _either(self, numbers: list[Number]) -> Number:
        if all(map(numbers[0].same, numbers)):
            return numbers[0].with_origins(tuple(o for n in numbers for o in n.origins))
        kinds = {number.kind for number in numbers}
        kind: NumberKind | None = "float" if "float" in kinds else None if None in kinds else "int"
        origins = tuple(dict.fromkeys([origin for number in numbers for origin in number.origins]))
        spread, origins = Range.covering(numbers), merge_origins(origins[:1], origins[1:])
        varies = self._varies and len(numbers) == 2
        choices = tuple(numbers) if varies else spread.marks
        varies = varies or _vary_alike(numbers)
        symbol = Symbol(new_identity(), "", spread.low, spread.high, choices, varies)
        return Number.of(symbol, "bool" if kinds == {"bool"} else kind, origins)

    def _merged(self, first: Value, second: Value) -> Value | None:
        """One value of the same sort that stands for both, if there is any."""
        if type(first) is not type(second):
            return self._with_unknown(first, second) or self._with_unknown(second, first)
        if type(first) is Number and type(second) is Number:
            return self.numbers(first, second)
        if type(first) is Tensor and type(second) is Tensor:
            return self._tensors(first, second) if first.library == second.library else None
        if type(first) is Sequence and type(second) is Sequence:
            return self._sequences(first, second)
        if type(first) is Mapping and type(second) is Mapping:
            return self._mappings(first, second)
        if type(first) is Text and type(second) is Text:
            is_same = first.value == second.value and first.is_path == second.is_path
            return first if is_same else Text()
        if type(first) is Slice and type(second) is Slice:
            starts, stops = (first.start, second.start), (first.stop, second.stop)
            return Slice(self.join(*starts), self.join(*stops), self.join(first.step, second.step))
        if type(first) is Unknown:
            return Unknown()
        return first if _alike(first, second) else None

    def _with_unknown(self, known: Value, other: Value) -> Value | None:
        """Joins a value with an unknown, keeping only possibilities such as pad values.

        A tensor also keeps the possibility that it is one of many views, as from `chunk`.
        """
        if type(other) is not Unknown:
            return None
        if type(known) is Tensor:
            blank = Tensor(library=known.library, presumed=True)
            return self._tensors(known, blank)
        if type(known) is Number and (number := as_number(other)) is not None:
            marks = tuple(mark for mark in Range.of(known).marks if mark.constant is not None)
            if marks:
                return Union((self._either([known, number]), other))
        return None if type(known) not in (Number, Text, Device, DType) else Unknown()

    def _union(self, first: Value, second: Value) -> Value:
        options = list(options_of(first))
        for new in options_of(second):
            for index, old in enumerate(options):
                merged = old if old is new else None
                if merged is None and type(old) is type(new):
                    merged = self._merged(old, new)
                if merged is not None:
                    options[index] = merged
                    break
            else:
                options.append(new)
        if len(options) > MAX_OPTIONS:
            return Unknown()
        return Union(tuple(options)) if len(options) > 1 else options[0]

    def _sequences(self, first: Sequence, second: Sequence) -> Sequence:
        first, second = _unfolded(first, second), _unfolded(second, first)
        shared = min(len(first.items), len(second.items))
        items = tuple(map(self.join, first.items, second.items))
        others = first.elements[shared:] + second.elements[shared:]
        rest = (Joiner() if self._widens else self).join_all(others) if others else None
        length = self.numbers(first.length, second.length)
        fields = first.fields if first.fields == second.fields else ()
        return Sequence(first.kind, items, rest, length, first.origins, fields)

    def _mappings(self, first: Mapping, second: Mapping) -> Mapping:
        entries = {**first.entries, **second.entries}
        for key in first.entries.keys() & second.entries.keys():
            entries[key] = self.join(first.entries[key], second.entries[key])
        lone = first.entries.keys() ^ second.entries.keys()
        if self._widens:
            return replace(second, entries=entries)
        for key in lone:
            other = second if key in first.entries else first
            if other.rest is not None:
                entries[key] = self.join(entries[key], other.rest)
        return Mapping(
            entries,
            self._optional(first.rest, second.rest),
            self._optional(first.rest_key, second.rest_key),
            first.optional | second.optional | lone,
            first.origins,
            source=first.source if first.source is second.source else None,
        )

    def _optional(self, first: Value | None, second: Value | None) -> Value | None:
        return self.join(first, second) if first and second else first or second

    def shapes(self, first: Shape, second: Shape) -> Shape:
        if first is second:
            return first
        if type(first) is type(second) is not Shape and _same_dims(first, second):
            return second  # Keep the `Shape` subclass, which holds more than the sizes.
        count = min(len(first.dims), len(second.dims))
        pairs = (first.dims[len(first.dims) - count :], second.dims[len(second.dims) - count :])
        is_open = first.open or second.open or len(first.dims) != len(second.dims)
        return Shape(tuple(map(self.numbers, *pairs)), is_open)

    def _tensors(self, first: Tensor, second: Tensor) -> Tensor:
        values = first.values.union(second.values)
        if self._widens:
            settled = second.values.within(first.values.low, first.values.high)
            values = second.values.unlisted() if settled else Range(marks=second.values.marks)
            is_replaced = _is_placeholder(first.shape) and (second.rank or 0) > 1
            shape = second.shape if is_replaced else self.shapes(first.shape, second.shape)
            return second.updated(shape=shape, values=values)
        same_meaning = (
            first.activation
            and second.activation
            and first.activation.kind == second.activation.kind
        )
        joined = Tensor(
            self.shapes(first.shape, second.shape),
            first.dtype if _alike(first.dtype, second.dtype) else None,
            first.device if _alike(first.device, second.device) else None,
            values,
            _join_grad(first.grad, second.grad),
            first.activation if same_meaning else None,
            first.contiguous if first.contiguous == second.contiguous else None,
            merge_origins(first.origins, second.origins),
            first.library,
            first.presumed or second.presumed,
            first.role if first.role == second.role else None,
            _join_views(first.view, second.view),
            epoch=max(first.epoch, second.epoch),
        )
        if first.storage is second.storage:
            joined.storage = first.storage
            if first.identity == second.identity:
                joined.identity = first.identity
        return joined


def join(first: Value, second: Value) -> Value:
    return first if first is second else Joiner().join(first, second)


def join_all(values: Iterable[Value]) -> Value:
    return Joiner().join_all(values)


def join_in_turn(values: list[Value] | tuple[Value, ...]) -> Value:
    """Joins values that one run meets in turn, keeping the last, often shorter, as a case."""
    earlier = join_all(values[:-1] or values)
    return Joiner(varies=True).join(earlier, values[-1])


def _unfolded(sequence: Sequence, other: Sequence) -> Sequence:
    """Gives an unknown sequence one item per item of a tuple, so that they are joined apart."""
    if type(sequence.rest) is Unknown and not sequence.items and other.kind == "tuple":
        return replace(sequence, items=tuple(Unknown() for _ in other.items))
    return sequence


def _same_dims(first: Shape, second: Shape) -> bool:
    same_source = getattr(first, "origin", None) == getattr(second, "origin", None)
    return (
        same_source and first.rank == second.rank and all(map(Number.same, first.dims, second.dims))
    )


def _is_placeholder(shape: Shape) -> bool:
    """Whether it is like `zeros(0)` or `zeros(1)`, a state that a loop's first pass replaces."""
    return shape.rank == 1 and shape.dims[0].constant in (0, 1)


def _can_grow(first: Value, second: Value) -> bool:
    if type(second) is Number and second.kind == "bool":
        return False
    return type(first) is type(second) and type(first) in (Number, Tensor, Sequence, Mapping, Text)


def _vary_alike(numbers: list[Number]) -> bool:
    """Whether all vary between the same constant ends, so that their join reaches both too."""
    ends = set()
    for number in numbers:
        symbol = number.symbol
        if symbol is None or not symbol.varies:
            return False
        ends.add((number.bounds, *(choice.constant for choice in symbol.choices)))
    return len(ends) == 1 and None not in ends.pop()


def _widened(first: Number, second: Number) -> Number:
    low = second.low if second.low >= first.low else -INFINITY
    high = second.high if second.high <= first.high else INFINITY
    if low > -INFINITY and high < INFINITY:
        low, high = first.bounds
    elif low == -INFINITY and second.low > 0:
        low = 0
    # Keep the marks that survive one iteration, as they may survive them all.
    earlier = {mark.constant for mark in Range.of(first).marks} - {None}
    kept = tuple(mark for mark in Range.of(second).marks if mark.constant in earlier)
    symbol = Symbol(new_identity(), "", low, high, kept)
    return Number.of(symbol, second.kind, merge_origins(first.origins, second.origins))


def _alike(first: Value | None, second: Value | None) -> bool:
    if type(first) is DType and type(second) is DType:
        return first.name == second.name
    if type(first) is Device and type(second) is Device:
        return first.kind == second.kind and first.key == second.key
    if type(first) is Constant and type(second) is Constant:
        return first.value == second.value
    if type(first) is Library and type(second) is Library:
        return first.name == second.name
    if type(first) is Function and type(second) is Function:
        return first.node is second.node and first.scope is second.scope
    if type(first) is Bound and type(second) is Bound:
        given = [[operand.value for operand in bound.positional] for bound in (first, second)]
        return (
            _alike(first.function, second.function)
            and given[0] == given[1]
            and not (first.keywords or second.keywords)
        )
    return False


def _join_grad(first: Autograd, second: Autograd) -> Autograd:
    if first == second:
        return first
    nodes = tuple(node for node in (first.node, second.node) if node is not None)
    return Autograd(
        first.requires if first.requires == second.requires else None,
        first.leaf if first.leaf == second.leaf else None,
        GraphNode(None, nodes) if nodes else None,
        first.cut and second.cut,
    )


def _join_views(first: View | None, second: View | None) -> View | None:
    if first is second:
        return first
    many = [view for view in (first, second) if view is not None and view.one_of_many]
    if not many:
        return None
    return many[0]._replace(certain=len(many) == 2 and all(view.certain for view in many))
