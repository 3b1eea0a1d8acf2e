"""Modules from installed packages, of which only the family is known."""

from __future__ import annotations

from torchsleuth.source.interpreter import unmodelled
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.names import INSTALLED, WEIGHTED
from torchsleuth.source.values import LEAF_GRAD, NONE, TRUE, Tensor, Value
from torchsleuth.source.values.modules import OPAQUE


@builtin(f"{INSTALLED}.__init__")
def _module(call: Invocation) -> Value:
    """Builds an opaque module, with one parameter that stands for all of its parameters."""
    unmodelled.call_library(call.machine, call.instance.kinds[0], call.arguments)
    call.store(OPAQUE, TRUE)
    if WEIGHTED in call.instance.kinds:
        call.store("<weight>", Tensor(grad=LEAF_GRAD, role="parameter", origins=(call.origin,)))
    return NONE
