"""Hides the recorder's own operations from the program."""

from __future__ import annotations

import sys
from typing import Any, Callable


def counters(torch: Any) -> list[Callable[[], int]]:
    """Returns functions that count the active torch modes, which is cheaper than disabling them."""
    names = ("_len_torch_function_stack", "_len_torch_dispatch_stack")
    return [getattr(torch._C, name, int) for name in names]


class NoModes:
    """Disables the program's `__torch_function__` and `__torch_dispatch__` inside the block."""

    def __enter__(self) -> None:
        native: Any = sys.modules["torch"]._C
        names = ("DisableTorchFunction", "_DisableTorchDispatch")
        self._guards = [getattr(native, name)() for name in names if hasattr(native, name)]
        for guard in self._guards:
            # In some torch releases a guard is no context manager, and is active until it is freed.
            if hasattr(guard, "__enter__"):
                guard.__enter__()

    def __exit__(self, *error: object) -> None:
        while self._guards:
            if hasattr(self._guards[-1], "__exit__"):
                self._guards[-1].__exit__(None, None, None)
            del self._guards[-1]
