"""Scopes, and the arguments of a call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from torchsleuth.source.outline import Outline
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.trace import Context, Operand
from torchsleuth.source.values import Function, Number, Sequence, Slots, Span, Value

Changes = dict[tuple[int, object], tuple[Slots, object, Value | None]]


@dataclass(slots=True)
class State:
    """One path's local variables, and what it changed on the heap since some mark."""

    variables: Slots
    changes: Changes


@dataclass(slots=True)
class LoopExits:
    mark: int
    pass_mark: int = 0
    breaks: list[State] = field(default_factory=list)
    continues: list[State] = field(default_factory=list)


class Module(Value):
    """A file or folder of the project. Its names are bound when first asked for.

    `bound` keeps those names, since a branch at the top level resets the frame's variables.
    """

    __slots__ = (
        "bound",
        "folder",
        "frame",
        "has_run",
        "is_main",
        "origins",
        "outline",
        "path",
        "pending",
    )

    def __init__(self, path: str, outline: Outline, is_main: bool = False) -> None:
        self.path = path
        self.folder = path.rpartition("/")[0]
        self.outline = outline
        self.is_main = is_main
        self.has_run = is_main
        self.bound: Slots = {}
        self.pending: set[str] = set()
        self.frame = Frame(self, outline.syntax, None)
        self.origins = ()


class Frame:
    """A running function, class body or comprehension, or a module's top level."""

    __slots__ = (
        "exits",
        "file",
        "function",
        "loops",
        "mark",
        "module",
        "on_yield",
        "outer_names",
        "parent",
        "receiver",
        "returns",
        "scope_depth",
        "variables",
        "yields",
    )

    def __init__(self, module: Module, file: Syntax, parent: Frame | None, mark: int = 0) -> None:
        self.module = module
        self.file = file
        self.parent = parent
        self.mark = mark
        self.variables: Slots = {}
        self.outer_names: dict[str, Frame] | None = None
        self.function: Function | None = None
        self.receiver: Value | None = None
        self.returns: list[tuple[Value, State | None]] = []
        self.loops: list[LoopExits] = []
        self.yields: list[tuple[Sequence, Context]] = []
        self.on_yield: Callable[[Value], None] | None = None
        self.exits = 0
        self.scope_depth = 0


@dataclass(slots=True)
class Arguments:
    """With `more_positional` or `more_keywords`, a `*` or `**` of unknown extent was passed."""

    span: Span
    positional: list[Operand] = field(default_factory=list)
    keywords: dict[str, Operand] = field(default_factory=dict)
    more_positional: Value | None = None
    more_keywords: bool = False
    more_count: Number | None = None

    @staticmethod
    def of(span: Span, *values: Value, **keywords: Value) -> Arguments:
        named = {name: Operand(value, span) for name, value in keywords.items()}
        return Arguments(span, [Operand(value, span) for value in values], named)

    @property
    def open(self) -> bool:
        return self.more_keywords or self.more_positional is not None

    @property
    def values(self) -> list[Value]:
        return [operand.value for operand in (*self.positional, *self.keywords.values())]

    def from_position(self, start: int) -> Sequence:
        """The positional arguments from `start` on, as `*args` would receive them."""
        items = tuple([operand.value for operand in self.positional[start:]])
        if self.more_positional is None:
            return Sequence.of(items)
        known = self.more_count is not None and start <= len(self.positional)
        more = self.more_count if self.more_count and known else Number.unknown(low=0)
        return Sequence("tuple", items, self.more_positional, more + len(items))

    def after(self, *operands: Operand) -> Arguments:
        return self.with_positional([*operands, *self.positional])

    def with_positional(self, positional: list[Operand]) -> Arguments:
        return Arguments(
            self.span,
            positional,
            self.keywords,
            self.more_positional,
            self.more_keywords,
            self.more_count,
        )

    def named(self, *parameters: str) -> dict[str, Operand]:
        """The arguments by name. Those beyond `parameters` are named by their position."""
        operands = {}
        for index, operand in enumerate(self.positional):
            operands[parameters[index] if index < len(parameters) else str(index)] = operand
        return operands | self.keywords if self.keywords else operands
