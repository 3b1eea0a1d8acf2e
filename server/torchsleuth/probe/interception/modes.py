"""Sees torch's calls through a `TorchFunctionMode`, which torch 1.13 and later have."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from threading import Thread
from typing import Any

import torch

from .patching import Patches, hide_own_frames

AVAILABLE = hasattr(torch._C, "_len_torch_function_stack")
_Base: Any = torch.overrides.TorchFunctionMode if AVAILABLE else object


class _Mode(_Base):  # type: ignore[misc]
    dispatch: Any = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return _Mode.dispatch(func, args, kwargs or {})
        except BaseException as error:
            hide_own_frames(error)
            raise


_mode = _Mode()


def engage(dispatch: Any, patches: Patches) -> None:
    _Mode.dispatch = dispatch
    _place(present=True)
    patches.wrap(Thread, "_bootstrap_inner", _run_thread)
    patches.wrap(torch.overrides, "has_torch_function", _has_other_torch_function)


def disengage() -> None:
    _place(present=False)


def suspended() -> Any:
    return torch._C.DisableTorchFunction()


@contextlib.contextmanager
def resumed() -> Iterator[None]:
    was_present = _place(present=True)
    try:
        yield
    finally:
        _place(was_present)


def _place(present: bool) -> bool:
    """Adds or removes our mode, and returns whether it was on the stack.

    It goes below the program's own modes, which are pushed and popped at the top. Only torch's
    default-device mode stays lower, since torch requires it to be at the bottom.
    """
    stack = [
        torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())
    ]
    others = [mode for mode in reversed(stack) if mode is not _mode]
    was_present = len(others) < len(stack)
    if present:
        others.insert(int(bool(others) and type(others[0]).__name__ == "DeviceContext"), _mode)
    for mode in others:
        torch._C._push_on_torch_function_stack(mode)
    return was_present


def _run_thread(original: Any, thread: Thread) -> None:
    with resumed():
        original(thread)


def _has_other_torch_function(original: Any, arguments: Any) -> bool:
    """Hides our mode from transformer layers, whose slow path would round differently."""
    was_present = _place(present=False)
    try:
        return bool(original(arguments))
    finally:
        _place(was_present)
