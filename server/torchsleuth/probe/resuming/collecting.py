"""Keeps the garbage collector out of the largest imports, a quarter of whose time it takes."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from ..interception import during_import


def spare_imports() -> None:
    for name in ("torch", "torch._dynamo"):
        during_import(name, uncollected)


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():
                # All becomes old at once, without being walked once for each generation.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
