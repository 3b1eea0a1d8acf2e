"""Small objects that the interpreter makes by the million, at a third of a named tuple's cost."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, ClassVar, Literal, TypeVar

Slotted = TypeVar("Slotted")


class Record(Sequence[Any]):
    """A base for slotted dataclasses that act like named tuples. Treat them as immutable."""

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]]

    def __iter__(self) -> Iterator[Any]:
        return iter(_fields(self))

    def __getitem__(self, index: Any) -> Any:
        return _fields(self)[index]

    def __len__(self) -> int:
        return len(self.__match_args__)

    def __bool__(self) -> Literal[True]:
        return True

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self.__match_args__, self, strict=True))

    def _replace(self: Slotted, **changes: Any) -> Slotted:
        return replace(self, **changes)


def replace(original: Slotted, **changes: Any) -> Slotted:
    """`dataclasses.replace`, several times faster, for a dataclass with slots."""
    copy = type(original)(*_fields(original))
    for name, value in changes.items():
        setattr(copy, name, value)
    return copy


def _fields(record: object) -> tuple[Any, ...]:
    kind: type = type(record)
    return _reader(kind)(record)


@cache
def _reader(kind: Any) -> Callable[[object], tuple[Any, ...]]:
    return attrgetter(*kind.__match_args__)
