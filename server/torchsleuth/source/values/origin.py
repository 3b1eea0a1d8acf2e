"""Records where a value came from, which is the basis of blame and fixes."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any, Literal, Protocol, final

from torchsleuth.findings import Location
from torchsleuth.source.values.record import Record

MAX_ORIGINS = 16


class Document(Protocol):
    """A Python or configuration file that can give its nodes' locations and text."""

    path: str
    known_origins: dict[tuple[ast.AST, str, str], Origin]

    def location(self, node: ast.AST) -> Location: ...

    def text_of(self, node: ast.AST) -> str: ...


@final
@dataclass(slots=True, unsafe_hash=True)
class Span(Record):
    """A node in its file. In a configuration file the node is an `ast.Constant` made for it."""

    file: Document
    node: ast.AST

    @property
    def location(self) -> Location:
        return self.file.location(self.node)

    @property
    def text(self) -> str:
        return self.file.text_of(self.node)

    def __repr__(self) -> str:
        return str(self.location)


# literal: written out at the span, sign included, so an edit there changes the value.
# default: the span is the default of the command-line flag that `note` names.
# config: the span is a value in a YAML or JSON file; `note` is its key.
# environment: rests on the machine, such as `torch.cuda.is_available()`, which is taken as true.
# operation: made by the call at the span; `note` is the operation's name.
# batch: the size of a loader's short last batch; the span constructs the loader.
OriginRole = Literal["literal", "default", "config", "environment", "operation", "batch"]
_ASSUMED_ROLES = frozenset({"default", "config", "environment"})


@final
class Origin(Record):
    """A place in the source that a value came from. Origins are interned, for cheap merging.

    `is_assumed` means that another command line or machine could give another value.
    """

    __slots__ = ("is_assumed", "note", "role", "span")
    __match_args__ = ("span", "role", "note")
    span: Span
    role: OriginRole
    note: str
    is_assumed: bool

    def __new__(cls, span: Span, role: OriginRole = "operation", note: str = "") -> Origin:
        known, key = span.file.known_origins, (span.node, role, note)
        origin = known.get(key)
        if origin is None:
            origin = known[key] = object.__new__(cls)
            origin.span, origin.role, origin.note = span, role, note
            origin.is_assumed = role in _ASSUMED_ROLES
        return origin

    @property
    def location(self) -> Location:
        return self.span.location

    def _replace(self, **changes: Any) -> Origin:
        return Origin(**self._asdict() | changes)

    def __repr__(self) -> str:
        return f"Origin({self.span}, {self.role}, {self.note!r})"


Origins = tuple[Origin, ...]


def merge_origins(first: Origins, second: Origins) -> Origins:
    """Concatenates without repeats. Past the limit, the earliest and the latest are kept."""
    if not second or first is second:
        return first
    if not first and len(second) <= MAX_ORIGINS:
        return second
    if len(second) == 1 and len(first) < MAX_ORIGINS:
        return first if second[0] in first else first + second
    if first == second and len(first) <= MAX_ORIGINS:
        return first
    merged = tuple(dict.fromkeys(first + second))
    if len(merged) <= MAX_ORIGINS:
        return merged
    return merged[: MAX_ORIGINS // 2] + merged[-MAX_ORIGINS // 2 :]
