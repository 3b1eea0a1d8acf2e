"""What a project's own distribution inherits from torch's base classes."""

from __future__ import annotations

from torchsleuth.source.interpreter import collections
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import NONE, Sequence, Unknown, Value

_BASES = ("torch.distributions.Distribution", "torch.distributions.ExponentialFamily")
_SHAPES = ("batch_shape", "event_shape")
_EMPTY = Sequence.of((), "size")


@builtin(*(f"{base}.__init__" for base in _BASES), signature="batch_shape, event_shape")
def _initialize(call: Invocation) -> Value:
    for name in _SHAPES:
        call.store(f"_{name}", call.value(name) if call.given(name) else _EMPTY)
    return NONE


@builtin(*(f"{base}.{name}" for base in _BASES for name in _SHAPES), attribute=True)
def _shape(call: Invocation) -> Value:
    return getattr(call.receiver, "attributes", {}).get(f"_{call.word}") or Unknown()


@builtin(*(f"{base}._extended_shape" for base in _BASES), signature="sample_shape")
def _extended_shape(call: Invocation) -> Value:
    held = (call.instance.attributes.get(f"_{name}") or Unknown() for name in _SHAPES)
    given = call.sequence("sample_shape") if call.given("sample_shape") else _EMPTY
    parts = (call.machine.iterate(Operand(shape, call.span)) for shape in held)
    return collections.concatenate(_EMPTY, given, *parts)
