"""Short fingerprints of values, equal from one process to the next."""

from __future__ import annotations

import hashlib
import sys
from typing import Any

from .. import peeking
from ..interception.capture import is_capturing_graph
from ..recording.state import attributes, category

_MOST_ELEMENTS = 2**18


def digest(value: Any, depth: int = 4) -> str:
    summary = hashlib.sha256()
    _feed(summary, value, depth)
    return summary.hexdigest()[:16]


def _feed(summary: Any, value: Any, depth: int) -> None:
    kind = category(type(value))
    if kind in ("atom", "enum"):
        summary.update(repr(value).encode("utf-8", "replace"))
    elif kind in ("tensor", "array"):
        summary.update(repr((tuple(value.shape), str(value.dtype))).encode() + _content(value))
    elif depth:
        for part in _parts(kind, value):
            summary.update(b",")
            _feed(summary, part, depth - 1)


def _parts(kind: str, value: Any) -> Any:
    if kind == "mapping":
        return dict.items(value)
    if kind == "object" and not callable(value):
        return attributes(value).items()
    if kind == "set":
        return sorted(digest(item, 1) for item in peeking.items(value))
    return peeking.items(value) if kind == "sequence" else ()


def _content(value: Any) -> bytes:
    try:
        if category(type(value)) == "array":
            sample = value.flat[:: value.size // _MOST_ELEMENTS + 1]
            return b"" if value.dtype.hasobject else bytes(sample.tobytes())
        if is_capturing_graph():
            return b""
        flat = value.detach().reshape(-1)
        sample = flat[:: flat.numel() // _MOST_ELEMENTS + 1].cpu().double()
        if "numpy" in sys.modules:
            return bytes(sample.numpy().tobytes())
        return repr(sample.tolist()).encode()
    except (RuntimeError, TypeError, NotImplementedError):
        return b""
