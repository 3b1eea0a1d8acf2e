"""Intercepts every operation below autograd, also in backward passes and inside torch."""

from __future__ import annotations

import os
from typing import Any, Callable

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...interception import hide_own_frames

MAKES, WRITES, VIEWS = "makes", "writes", "views"

_VIEWS_IN_EFFECT = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "_reshape_alias")
_effects: dict[Any, str] = {}

Handler = Callable[[Any, Any, Any], Any]


def effect_of(operation: Any) -> str:
    effect = _effects.get(operation)
    if effect is None:
        name = operation._schema.name.partition("::")[2]
        if operation.is_view or name in _VIEWS_IN_EFFECT:
            # Includes `lift_fresh`, the only trace of `torch.tensor`, which allocates nothing.
            effect = VIEWS
        elif operation._schema.is_mutable or operation.namespace == "c10d":
            effect = VIEWS if torch.Tag.inplace_view in operation.tags else WRITES
        else:
            effect = MAKES
        _effects[operation] = effect
    return effect


def watch(handle: Handler) -> None:
    """Applies to this thread and to autograd's threads, but not to a forked worker."""

    def dispatch(mode: Any, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if types and any(hasattr(kind, "__tensor_flatten__") for kind in types):
            # A DTensor then dispatches again, with the plain tensors that it wraps.
            return NotImplemented
        try:
            with torch._C.DisableTorchFunction():
                if types or type(operation) is not torch._ops.OpOverload:
                    return operation(*args, **(kwargs or {}))
                return handle(operation, args, kwargs or {})
        except BaseException as error:
            hide_own_frames(error)
            raise

    def leave() -> None:
        depth = torch._C._len_torch_dispatch_stack()
        if depth and torch._C._get_dispatch_stack_at(depth - 1) is mode:
            torch._C._pop_torch_dispatch_stack(None)

    kind: Any = type("Accounting", (TorchDispatchMode,), {"supports_higher_order_operators": True})
    # Set afterwards, or torch would wrap it in a guard that imports its compiler.
    kind.__torch_dispatch__ = dispatch
    mode = kind()
    torch._C._push_on_torch_dispatch_stack(mode)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=leave)
