"""Keeps the garbage collector out of work that makes many objects at once."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from .interception import during_import


def spare_imports() -> None:
    """Pauses garbage collection while torch is imported, where it takes a quarter of the time."""
    for name in ("torch", "torch._dynamo"):
        during_import(name, making_lasting_objects)


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Pauses garbage collection. Many new objects would trigger a scan of the whole heap, which
    costs many times more than making them.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def making_lasting_objects() -> Iterator[None]:
    """Moves new objects straight to the oldest generation, which saves a scan per generation."""
    with uncollected():
        yield
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
