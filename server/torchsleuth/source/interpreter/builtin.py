"""The registry of library models that need the interpreter itself: see `source/library`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from torchsleuth.source.calls import MODELS
from torchsleuth.source.interpreter.attribute_views import set_content
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.trace import Operand, Operation
from torchsleuth.source.values import (
    NONE,
    Instance,
    Mutable,
    Number,
    Origin,
    Sequence,
    Span,
    Text,
    Unknown,
    Value,
    as_number,
    is_none,
)

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

Handler = Callable[["Invocation"], Value | None]


class Builtin(NamedTuple):
    function: Handler
    parameters: tuple[str, ...]
    attribute: bool


BUILTINS: dict[str, Builtin] = {}


def builtin(
    *names: str, signature: str = "", attribute: bool = False
) -> Callable[[Handler], Handler]:
    """Registers a handler as the model of library functions.

    Unlike with `calls.operation`, operands are not converted and no operation is recorded
    automatically. If the handler returns None, the call is treated as one with no model.
    """
    parameters = tuple(word.strip() for word in signature.split(",") if word.strip())

    def register(function: Handler) -> Handler:
        BUILTINS.update(dict.fromkeys(names, Builtin(function, parameters, attribute)))
        return function

    return register


def is_modelled(name: str) -> bool:
    """Whether a function or class of that name is known, and so is sure to exist."""
    models = (BUILTINS.get(key) or MODELS.get(key) for key in (name, f"{name}.__init__"))
    return any(model is not None and not model.attribute for model in models)


class Invocation:
    """One call of a builtin. `receiver` is the object that it is a method of, or else NONE."""

    __slots__ = ("arguments", "machine", "name", "operands", "receiver", "span")

    def __init__(self, machine: Machine, name: str, arguments: Arguments, receiver: Value) -> None:
        self.machine = machine
        self.name = name
        self.arguments = arguments
        self.receiver = receiver
        self.span: Span = arguments.span
        self.operands = arguments.named(*BUILTINS[name].parameters)

    @property
    def word(self) -> str:
        """The last part of the name that it was called by."""
        return self.name.rpartition(".")[2]

    @property
    def origin(self) -> Origin:
        return Origin(self.span, "operation", self.name)

    @property
    def instance(self) -> Instance:
        assert type(self.receiver) is Instance
        return self.receiver

    @property
    def positional(self) -> list[Operand]:
        return self.arguments.positional

    def operand(self, name: str) -> Operand:
        """Returns an argument. An absent one is None, or unknown if `*` or `**` may hold it."""
        found = self.operands.get(name)
        return found or Operand(Unknown() if self.arguments.open else NONE, self.span)

    def value(self, name: str) -> Value:
        return self.operand(name).value

    def given(self, name: str) -> bool:
        return not is_none(self.value(name))

    def number(self, name: str, default: float | None = None) -> Number:
        value = self.machine.current(self.value(name))
        if is_none(value) and default is not None:
            return Number(default)
        return as_number(value) or Number.unknown(kind=None)

    def text(self, name: str) -> str | None:
        value = self.value(name)
        return value.value if type(value) is Text else None

    def flag(self, name: str, default: bool) -> bool | None:
        return self.machine.truth(self.value(name)) if self.given(name) else default

    def sequence(self, name: str) -> Sequence:
        return self.machine.iterate(self.operand(name))

    def store(self, name: str, value: Value) -> None:
        self.machine.store(self.instance.attributes, name, value)

    def replace_content(self, content: Value) -> None:
        """Replaces the content of the list, set or dictionary whose method this is."""
        if type(self.receiver) is Mutable:
            set_content(self.machine, self.receiver, content)

    def new(self, *kinds: str) -> Instance:
        return Instance(None, kinds, self.span, {}, self.operands, (self.origin,))

    def record(self, name: str, result: Value = NONE, **more: Operand) -> Operation:
        layer = self.receiver if type(self.receiver) is Instance else None
        operation = self.machine.record(name, self.span, self.operands | more, result, layer)
        operation.spelling = self.name
        return operation
