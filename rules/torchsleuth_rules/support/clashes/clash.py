"""An operation whose operands do not fit, with the details that a message needs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from torchsleuth.findings import Location
from torchsleuth.source.facts import Conflict, Facts, Operation
from torchsleuth.source.values import Span
from torchsleuth_rules.support.wording import callee, code

# A size that is not constant is held as a description, such as `2*dim`, `4..11` or `?`.
Size = int | str
Dims = tuple[Size, ...]

UNKNOWN = "?"
MORE = "..."
ANY_DIMS: Dims = (MORE,)


def rank_of(dims: Dims) -> int | None:
    return None if MORE in dims else len(dims)


def count_of(dims: Dims) -> int | None:
    known = [size for size in dims if isinstance(size, int)]
    return math.prod(known) if len(known) == len(dims) else None


def dims_text(dims: Dims) -> str:
    return f"({', '.join(map(str, dims))}{',' * (rank_of(dims) == 1)})"


@dataclass(frozen=True)
class Built:
    """A layer: its class, and the call that constructed it."""

    kind: str
    location: Location
    span: Span | None

    @property
    def name(self) -> str:
        return code(self.span or self.kind)


@dataclass(eq=False)
class Side:
    """An operand. `span` is missing when the user did not write it out."""

    name: str
    span: Span | None = None
    dims: Dims = ANY_DIMS
    dtype: str = ""
    is_weight: bool = False

    @property
    def rank(self) -> int | None:
        return rank_of(self.dims)

    @property
    def text(self) -> str:
        return code(self.span) if self.span else f"the {self.name.partition('[')[0]}"

    @property
    def described(self) -> str:
        """The operand with its shape, if any of that is known, such as "`x` (32, 10)"."""
        is_telling = not self.dims or set(self.dims) - {UNKNOWN, MORE}
        return f"{self.text} {dims_text(self.dims)}" if is_telling else self.text

    def size(self, axis: int) -> Size | None:
        size = self.dims[axis] if -len(self.dims) <= axis < len(self.dims) else None
        return None if size == MORE or (axis >= 0 and self.rank is None) else size


@dataclass(eq=False)
class Clash:
    """An operation whose operands do not fit.

    `found` and `expected` are the two sizes or dtypes that disagree, as far as is known. `named`
    are the operands at fault, and `details` is what the error message says. `conflict` is set when
    the source shows the failure, and `operation` when it shows the call.
    """

    name: str
    location: Location
    span: Span | None
    facts: Facts | None
    sides: dict[str, Side] = field(default_factory=dict)
    layer: Built | None = None
    named: tuple[str, ...] = ()
    found: Size | None = None
    expected: Size | None = None
    details: Mapping[str, str] = field(default_factory=dict)
    message: str = ""
    conflict: Conflict | None = None
    operation: Operation | None = None
    is_observed: bool = False

    @property
    def variant(self) -> str:
        return self.conflict.variant if self.conflict else ""

    @property
    def subject(self) -> str:
        """What to call the operation in a message."""
        if self.layer is not None:
            return self.layer.name
        return callee(self.span) if self.span else code(self.name or "the operation")

    def side(self, *names: str) -> Side:
        """The operand with the first of these names, or else a blank one."""
        return next((self.sides[name] for name in names if name in self.sides), Side(names[0]))

    @property
    def input(self) -> Side:
        data = [name for name, side in self.sides.items() if not side.is_weight]
        return self.side("input", *data)

    def number(self, detail: str) -> int | None:
        text = self.details.get(detail) or ""
        return int(text) if text.lstrip("-").isdecimal() else None

    def dims(self, detail: str) -> Dims | None:
        text = self.details.get(detail)
        words = [word.strip() for word in (text or "").split(",") if word.strip()]
        if text is None or not all(word.lstrip("-").isdecimal() for word in words):
            return None
        return tuple(map(int, words))
