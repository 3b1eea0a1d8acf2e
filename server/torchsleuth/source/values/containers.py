"""Tuples, lists, sets and dictionaries."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from torchsleuth.source.values.base import Slots, Value
from torchsleuth.source.values.numbers import Number
from torchsleuth.source.values.origin import Origins

MAX_ITEMS = 64
MAX_ENTRIES = 512


@dataclass(slots=True, eq=False)
class Sequence(Value):
    """A tuple, list, set, size (torch.Size), range or iterator, at one moment.

    `items` are its first elements. If there may be more, `rest` stands for each of those.
    `fields` name the items of a named tuple, such as the values and indices of `max`.
    `source` is the loader or module that the elements are drawn from.
    """

    kind: str
    items: tuple[Value, ...]
    rest: Value | None
    length: Number
    origins: Origins = ()
    fields: tuple[str, ...] = ()
    source: Value | None = None

    @staticmethod
    def of(
        items: Iterable[Value],
        kind: str = "tuple",
        origins: Origins = (),
        fields: tuple[str, ...] = (),
    ) -> Sequence:
        known = tuple(items)
        return Sequence(kind, known, None, Number(len(known), origins), origins, fields)

    @staticmethod
    def repeating(
        element: Value, length: Number | None = None, kind: str = "tuple", origins: Origins = ()
    ) -> Sequence:
        return Sequence(kind, (), element, length or Number.unknown(low=0), origins)

    @property
    def complete(self) -> bool:
        return self.rest is None

    @property
    def elements(self) -> tuple[Value, ...]:
        """Values that between them stand for every element."""
        return self.items if self.rest is None else (*self.items, self.rest)


@dataclass(slots=True, eq=False)
class Mapping(Value):
    """A dictionary at one moment. `entries` is keyed by plain Python constants.

    If there may be other keys, `rest_key` stands for them and `rest` for their values. `optional`
    are the keys that only some arms of a branch set. For a state dictionary, `source` is its owner.
    """

    entries: dict[object, Value]
    rest: Value | None = None
    rest_key: Value | None = None
    optional: frozenset[object] = frozenset()
    origins: Origins = ()
    length: Number | None = None
    source: Value | None = None

    @property
    def complete(self) -> bool:
        return self.rest is None and not self.optional


class Mutable(Value):
    """A list, set or dictionary while the program runs. Operations and rules see its `content`."""

    __slots__ = ("_initial", "origins", "slots")

    def __init__(self, content: Sequence | Mapping) -> None:
        self._initial = content
        self.slots: Slots = {}
        self.origins = content.origins

    @property
    def content(self) -> Value:
        return self.slots.get(None) or self._initial
