"""The program's mutable state, with a trail so that branches can be undone and joined."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from itertools import compress
from operator import attrgetter, is_not

from torchsleuth.source.interpreter.frames import Changes, State
from torchsleuth.source.values import (
    ANY_RANGE,
    TRUE,
    Deferred,
    Joiner,
    Mapping,
    Mutable,
    Number,
    Sequence,
    Shape,
    Slots,
    Tensor,
    Union,
    Unknown,
    Value,
    join_all,
    substitute,
)
from torchsleuth.source.values.record import replace

EPOCH = object()
JOINED_GRAPH = object()  # Marks a storage into which a write may have brought a gradient.
_symbols_of = attrgetter("symbols")
CHANGEABLE = frozenset({Tensor, Number, Mutable, Sequence, Mapping, Union, Deferred})
_MAX_DEPTH = 5
# Per value. A few lines of code can nest more containers than fit in memory.
_MAX_CONTAINERS = 2000


class Heap:
    """`narrowed` holds what guards showed about symbols, and `truths` about unknown values."""

    def __init__(self) -> None:
        self.trail: list[tuple[Slots, object, Value | None]] = []
        self.narrowed: dict[int, Number] = {}
        self.truths: Slots = {}
        self.started: Slots = {}  # Its keys are the iterators that something has read from.
        self._visited = 0

    def store(self, slots: Slots, key: object, value: Value) -> None:
        self.trail.append((slots, key, slots.get(key)))
        slots[key] = value

    def remove(self, slots: Slots, key: object) -> None:
        if key in slots:
            self.trail.append((slots, key, slots.pop(key)))

    def narrow(self, identity: int, number: Number) -> None:
        self.store(self.narrowed, identity, number)  # type: ignore[arg-type]

    def allocate(self, content: Sequence | Mapping) -> Mutable:
        container = Mutable(content)
        self.store(container.slots, None, content)
        return container

    def thaw(self, value: Value, depth: int = 0) -> Value:
        """The opposite of `current`: lists and dictionaries become objects that can change."""
        if type(value) is not Sequence and type(value) is not Mapping:
            return value
        if self._is_too_big(depth):
            return Unknown()
        content = map_elements(value, lambda element: self.thaw(element, depth + 1))
        if type(content) is Mapping or (type(content) is Sequence and content.kind == "list"):
            return self.allocate(content)
        if type(value) is Sequence and type(content) is Sequence and value.kind == "iterator":
            # Keep the same object, since an iterator that gets another name is not a new one.
            return value if content.elements == value.elements else content
        return content

    def start(self, iterator: Value) -> None:
        if iterator not in self.started:
            self.store(self.started, iterator, TRUE)

    def _is_too_big(self, depth: int) -> bool:
        self._visited = self._visited + 1 if depth else 0
        return depth > _MAX_DEPTH or self._visited > _MAX_CONTAINERS

    def undo(self, mark: int) -> None:
        trail = self.trail
        while len(trail) > mark:
            slots, key, old = trail.pop()
            if old is None:
                slots.pop(key, None)
            else:
                slots[key] = old

    def retract(self, entries: list[tuple[Slots, object, Value | None]]) -> None:
        """Takes back the assumptions among these entries of the trail."""
        for slots, key, old in reversed(entries):
            if slots is self.truths or slots is self.narrowed:
                if old is None:
                    self.remove(slots, key)
                else:
                    self.store(slots, key, old)

    def capture(self, variables: Slots, mark: int) -> State:
        changes = {(id(s), key): (s, key, s.get(key)) for s, key, _ in self.trail[mark:]}
        return State(variables.copy(), changes)

    def merge(self, variables: Slots, mark: int, states: list[State], joiner: Joiner) -> None:
        """Makes the present state the join of `states`, all captured since `mark`."""
        self.undo(mark)
        variables.clear()
        variables.update(states[0].variables)
        for state in states[1:]:
            for name, value in differing(state.variables, variables):
                earlier = variables.get(name)
                variables[name] = value if earlier is None else joiner.join(earlier, value)
        changed: Changes = {}
        for state in states:
            changed.update(state.changes)
        for place, (slots, key, _) in changed.items():
            base = slots.get(key)
            found = []
            for state in states:
                change = state.changes.get(place)
                found.append(change[2] if change else base)
            if slots is not self.truths and slots is not self.narrowed:
                self._merge_slot(slots, key, list(filter(None, found)), joiner)
            elif found[0] is not None and found.count(found[0]) == len(found):
                self.store(slots, key, found[0])

    def _merge_slot(self, slots: Slots, key: object, found: list[Value], joiner: Joiner) -> None:
        if not found:
            self.remove(slots, key)
        elif len(found) == 1:
            self.store(slots, key, found[0])
        elif key is EPOCH:
            self.store(slots, key, max(found, key=lambda epoch: getattr(epoch, "constant", 0)))
        else:
            self.store(slots, key, reduce(joiner.join, found))

    def originals(self, mark: int) -> list[tuple[Slots, object, Value]]:
        """The old value, at `mark`, of each slot that existed then and was written since."""
        first = {(id(s), key): (s, key, old) for s, key, old in reversed(self.trail[mark:])}
        return [
            (slots, key, old)
            for slots, key, old in first.values()
            if old is not None and key is not EPOCH
            if slots is not self.truths and slots is not self.narrowed
        ]

    def refreshed(self, tensor: Tensor) -> Tensor:
        """The tensor after the in-place writes and guards that came since it was made."""
        slots = tensor.storage.slots
        if slots:
            latest = slots.get(tensor.identity)
            if type(latest) is Tensor:
                tensor = latest
            epoch = slots.get(EPOCH)
            if type(epoch) is Number and (last := epoch.integer or 0) > tensor.epoch:
                grad = tensor.grad
                if not grad.requires and JOINED_GRAPH in slots:
                    grad = grad._replace(requires=None, leaf=None, cut=None)
                tensor = tensor.updated(values=ANY_RANGE, activation=None, grad=grad, epoch=last)
        return narrowed_tensor(tensor, self.narrowed) if self.narrowed else tensor

    def current(self, value: Value, depth: int = 0) -> Value:
        """The value as it is now, all the way down, with nothing mutable left in it."""
        if type(value) is Tensor:
            return self.refreshed(value) if value.storage.slots or self.narrowed else value
        if type(value) is Number:
            return substitute(value, self.narrowed) if value.symbols and self.narrowed else value
        if type(value) not in CHANGEABLE:
            return value
        if self._is_too_big(depth):
            return Unknown()
        if type(value) is Mutable:
            return self.current(value.content, depth)
        if type(value) is Deferred:
            return self.current(force(value), depth + 1)
        if type(value) is Union:
            return join_all([self.current(option, depth + 1) for option in value.options])
        return map_elements(value, lambda element: self.current(element, depth + 1))


def differing(slots: Slots, others: Slots) -> list[tuple[object, Value]]:
    """The items whose value is another object in `others`.

    A script has hundreds of variables, so this avoids a loop in Python.
    """
    return list(compress(slots.items(), map(is_not, slots.values(), map(others.get, slots))))


def is_iterator(value: Value) -> bool:
    if type(value) is Deferred:
        return value.is_iterator
    content = value.content if type(value) is Mutable else value
    return type(content) is Sequence and content.kind == "iterator"


def force(value: Value) -> Value:
    if type(value) is not Deferred:
        return value
    if value.result is None:
        value.result = Unknown()  # A placeholder, in case the value depends on itself.
        value.result = force(value.compute())
    return value.result


def map_elements(value: Value, change: Callable[[Value], Value]) -> Value:
    """Applies `change` to the elements of a sequence or mapping, and to an open length.

    A complete sequence in which nothing changes is returned as the same object.
    """
    if type(value) is Sequence:
        items = tuple(map(change, value.items))
        if value.rest is None:
            if items == value.items:
                return value
            return Sequence(
                value.kind, items, None, value.length, value.origins, value.fields, value.source
            )
        length = change(value.length)
        length = length if type(length) is Number else value.length
        rest = change(value.rest)
        return Sequence(value.kind, items, rest, length, value.origins, value.fields, value.source)
    if type(value) is Mapping:
        entries = {key: change(item) for key, item in value.entries.items()}
        return replace(value, entries=entries, rest=value.rest and change(value.rest))
    return value


def narrowed_tensor(tensor: Tensor, replacements: dict[int, Number]) -> Tensor:
    dims = tensor.shape.dims
    if not any(map(_symbols_of, dims)):
        return tensor
    narrowed = tuple([substitute(size, replacements) if size.symbols else size for size in dims])
    if narrowed == dims:
        return tensor
    return tensor.updated(shape=Shape(narrowed, tensor.shape.open))
