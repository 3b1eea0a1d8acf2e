"""Lets the probe use torch without being inspected."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator


class _Local(threading.local):
    paused = False


local = _Local()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Turns the inspector off inside the block. Simulated devices still apply."""
    before, local.paused = local.paused, True
    try:
        yield
    finally:
        local.paused = before


def has_torch() -> bool:
    """Whether the import of torch has finished."""
    spec = getattr(sys.modules.get("torch"), "__spec__", None)
    return spec is not None and not getattr(spec, "_initializing", False)


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Turns all interception off, for reading tensors from outside a handler."""
    if not has_torch():
        yield
        return
    from ..interception.calls import unobserved

    with unobserved():
        yield
