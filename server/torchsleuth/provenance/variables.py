"""The whole numbers and shapes that names held while the interpreter ran."""

from __future__ import annotations

import ast
from bisect import bisect_right
from collections import defaultdict
from functools import cached_property

from torchsleuth.provenance.graph import Moment, Shape, Sizes
from torchsleuth.source.trace import Operation, Trace, Variable
from torchsleuth.source.values import (
    Instance,
    Mapping,
    Mutable,
    Number,
    Sequence,
    Span,
    Tensor,
    Value,
)

_MOST_ITEMS = 8
_MOST_ENTRIES = 30


def shape_of(tensor: Tensor) -> Shape | None:
    return None if tensor.shape.open else tuple(map(size_of, tensor.shape.dims))


def size_of(number: Number) -> int | None:
    """Returns the number's value. One that varies, like a batch size, gives its usual value."""
    symbol = number.symbol
    usual = symbol.choices[0] if symbol and symbol.varies and symbol.choices else number
    return usual.integer if usual.kind != "bool" else None


class Variables:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def receiver_of(self, operation: Operation) -> Instance | None:
        """The object whose method made the call."""
        function = operation.context.function
        entries = self._receivers.get(function.node, []) if function else []
        position = bisect_right(entries, operation.order, key=lambda entry: entry[2])
        receiver = entries[position - 1][4] if position else None
        return receiver if isinstance(receiver, Instance) else None

    def construction(self, instance: Instance) -> tuple[int, tuple[Span, ...]]:
        """When, and under which calls, an object of the project was first seen."""
        return self._first_seen.get(instance, (0, ()))

    def sizes_at(self, moment: Moment) -> Sizes:
        """Returns the sizes that names held at a moment, without those bound later."""
        function = moment.function
        top = self._by_place.get((function.path, 0), [])
        own = self._by_place.get((function.path, function.line), []) if function.column else []
        called = [
            entry
            for entry in own
            if entry[1] and moment.callers and entry[1][-1].location.touches(moment.callers[0])
        ]
        sizes: dict[str, int | Shape] = {}
        for entries in (top, called or own):
            earlier = entries[: bisect_right(entries, moment.node.order, key=lambda e: e[2])]
            for name, value in {e[3]: e[4] for e in earlier or reversed(entries)}.items():
                if entries is not top or not own or isinstance(value, Number):
                    _note(sizes, name, value, depth=2 if name == "self" else 1)
        return sizes

    @cached_property
    def _by_place(self) -> dict[tuple[str, int], list[Variable]]:
        """The variables by file and by their function's first line, which is 0 at the top level."""
        found = defaultdict(list)
        for entry in self._trace.variables:
            scope = entry[0]
            if isinstance(scope, str):
                found[scope, 0].append(entry)
            elif scope in self._trace.reached:
                found[self._trace.reached[scope], getattr(scope, "lineno", 0)].append(entry)
        return found

    @cached_property
    def _receivers(self) -> dict[ast.AST | str, list[Variable]]:
        found = defaultdict(list)
        for entry in self._trace.variables:
            if entry[3] == "self":
                found[entry[0]].append(entry)
        return found

    @cached_property
    def _first_seen(self) -> dict[Value, tuple[int, tuple[Span, ...]]]:
        selves = (entry for entry in reversed(self._trace.variables) if entry[3] == "self")
        return {value: (order, stack) for _, stack, order, _, value in selves}


def _note(sizes: dict[str, int | Shape], name: str, value: Value, depth: int) -> None:
    if isinstance(value, Mutable):
        value = value.content
    if isinstance(value, Number):
        if (size := size_of(value)) is not None:
            sizes[name] = size
    elif isinstance(value, Tensor):
        if (shape := shape_of(value)) is not None:
            sizes[f"{name}.shape"] = shape
    elif isinstance(value, Sequence):
        _note_sequence(sizes, name, value)
    elif isinstance(value, Mapping):
        if value.complete:
            sizes[f"len({name})"] = len(value.entries)
        for key, item in value.entries.items() if len(value.entries) <= _MOST_ENTRIES else ():
            if isinstance(key, str) and isinstance(item, Number):
                _note(sizes, f"{name}[{key!r}]", item, 0)
    elif isinstance(value, Instance) and depth:
        for key, member in value.attributes.items():
            is_layer = isinstance(member, Instance) and member.is_module
            if isinstance(key, str) and key.isidentifier() and not is_layer:
                _note(sizes, f"{name}.{key}", member, depth - 1)


def _note_sequence(sizes: dict[str, int | Shape], name: str, sequence: Sequence) -> None:
    _note(sizes, f"len({name})", sequence.length, 0)
    for field, item in zip(sequence.fields, sequence.items, strict=False):
        _note(sizes, f"{name}.{field}", item, 0)
    numbers = [item for item in sequence.items if isinstance(item, Number)]
    if sequence.complete and len(numbers) == len(sequence.items) <= _MOST_ITEMS:
        sizes[name] = tuple(map(size_of, numbers))
