"""Records which processes and addresses belong to the replay, where there is no tracer."""

from __future__ import annotations

import contextlib
import os
import zlib


def claim(scratch: str, kind: str, name: object) -> None:
    with contextlib.suppress(OSError):
        open(_token(scratch, kind, name), "wb").close()


def is_claimed(scratch: str, kind: str, name: object) -> bool:
    return os.path.exists(_token(scratch, kind, name))


def _token(scratch: str, kind: str, name: object) -> str:
    return os.path.join(scratch, f"{kind}-{zlib.crc32(ascii(name).encode()):08x}")
