"""The root of all abstract values, and the simplest ones."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count
from typing import Any

from torchsleuth.source.values.origin import Origins

new_identity = count(1).__next__

# All mutable program state is kept in such tables, so that a branch can be undone.
Slots = dict[Any, "Value"]


class Value:
    """What is known about a Python object. Values compare by identity."""

    __slots__ = ()
    origins: Origins


class Unknown(Value):
    """A value known only by its identity: used twice as a size, it gives the same size.

    `name` is what the user would call it. `views` caches what was read from it or made of it.
    """

    __slots__ = ("identity", "name", "origins", "views")

    def __init__(self, name: str = "", origins: Origins = ()) -> None:
        self.identity = new_identity()
        self.name = name
        self.origins = origins
        self.views: Slots = {}

    def __repr__(self) -> str:
        return f"Unknown({self.name})"


TORCHS_OWN = "<torch's own>"


def is_torchs_own(value: Value | None) -> bool:
    """Whether it is a default that torch creates in place of None, such as a loader's sampler."""
    return type(value) is Unknown and value.name == TORCHS_OWN


@dataclass(slots=True, eq=False)
class Constant(Value):
    """None, Ellipsis or bytes."""

    value: object
    origins: Origins = ()


NONE = Constant(None)


def is_none(value: Value | None) -> bool:
    return type(value) is Constant and value.value is None


@dataclass(slots=True, eq=False)
class Text(Value):
    """A string, or a `pathlib` path; `value` is None when only the type is known."""

    value: str | None = None
    origins: Origins = ()
    is_path: bool = False


@dataclass(slots=True, eq=False)
class Slice(Value):
    """An omitted bound is `NONE`."""

    start: Value
    stop: Value
    step: Value
    origins: Origins = ()


@dataclass(slots=True, eq=False)
class Union(Value):
    """One of a few values of different sorts. Two tensors or two numbers merge instead."""

    options: tuple[Value, ...]
    origins: Origins = ()


@dataclass(slots=True, eq=False)
class Library(Value):
    """A module, class or function from outside the project, by its canonical dotted name."""

    name: str
    origins: Origins = ()


def options_of(value: Value) -> tuple[Value, ...]:
    return value.options if type(value) is Union else (value,)
