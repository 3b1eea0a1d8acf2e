"""Functions, classes and their instances."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torchsleuth.source.values.base import Slots, Value
from torchsleuth.source.values.origin import Origins, Span

if TYPE_CHECKING:
    from torchsleuth.source.trace import Operand

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclass(slots=True, eq=False, repr=False)
class Function(Value):
    """A function of the project. `scope` is the interpreter's frame that it closes over.

    `binding` is method, staticmethod, classmethod or property, and `managers` are decorators such
    as `torch.no_grad()`. Without `defaults`, those are evaluated when they are needed.
    """

    node: FunctionNode
    span: Span
    scope: Any
    defaults: dict[ast.AST, Value] | None = None
    owner: Class | None = None
    binding: str = "method"
    managers: tuple[Instance, ...] = ()
    origins: Origins = ()

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")


@dataclass(slots=True, eq=False, repr=False)
class Class(Value):
    """A class of the project. `order` is its method resolution order, itself included.

    `libraries` names its bases from outside the project; `opaque` says that a base is unknown.
    `members` are an enumeration's, if all of them are known. `behind_module` are the bases that
    come after `nn.Module` in the order.
    """

    name: str
    span: Span
    attributes: Slots
    order: tuple[Class, ...] = ()
    libraries: tuple[str, ...] = ()
    opaque: bool = False
    fields: tuple[str, ...] = ()
    is_record: bool = False
    origins: Origins = ()
    members: tuple[Value, ...] = ()
    behind_module: tuple[Class, ...] = ()


@dataclass(slots=True, eq=False, repr=False)
class Instance(Value):
    """An object of a project's class (`cls`), of a library's class, or of both by inheritance.

    `kinds` are the canonical names of its library classes, the most specific first, and `span`
    is the call that built it. `arguments` are those of the library's constructor, by name.
    `attributes` change as the program runs: a rule sees their last state.
    """

    cls: Class | None
    kinds: tuple[str, ...]
    span: Span
    attributes: Slots = field(default_factory=dict)
    arguments: dict[str, Operand] = field(default_factory=dict)
    origins: Origins = ()

    @property
    def name(self) -> str:
        if self.cls is not None:
            return self.cls.name
        return self.kinds[0].rpartition(".")[2] if self.kinds else "object"

    @property
    def is_module(self) -> bool:
        return "torch.nn.Module" in self.kinds

    def __repr__(self) -> str:
        return f"Instance({self.name})"


@dataclass(slots=True, eq=False, repr=False)
class Bound(Value):
    """A callable with some arguments given: a bound method, or `functools.partial`."""

    function: Value
    positional: tuple[Operand, ...]
    keywords: dict[str, Operand] = field(default_factory=dict)
    origins: Origins = ()


@dataclass(slots=True, eq=False)
class Method(Value):
    """A library's method, not yet called."""

    receiver: Operand
    name: str
    model: str | None = None
    origins: Origins = ()


@dataclass(slots=True, eq=False, repr=False)
class Deferred(Value):
    """A value computed when first needed: an imported name, or the output of a generator."""

    compute: Callable[[], Value]
    is_iterator: bool = False
    result: Value | None = None
    origins: Origins = ()
