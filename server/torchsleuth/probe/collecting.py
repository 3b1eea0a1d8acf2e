"""Keeps the garbage collector out of work that makes many objects at once."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from .interception import during_import


def spare_imports() -> None:
    """It takes a quarter of the time of the largest imports."""
    for name in ("torch", "torch._dynamo"):
        during_import(name, making_lasting_objects)


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Many new objects would set off a collection of the whole heap, at many times their cost."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def making_lasting_objects() -> Iterator[None]:
    """They become old at once, without being walked once for each generation."""
    with uncollected():
        yield
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
