"""The sandbox of macOS, by which a process gives up writing, signalling and the network."""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Iterable


def profile(writable: Iterable[str], holds_network: bool) -> str:
    """Of several rules that match, the last one counts."""
    folders = (json.dumps(os.path.realpath(f), ensure_ascii=False) for f in (*writable, "/dev"))
    rules = [
        "(version 1) (allow default) (deny file-write*)",
        *(f"(allow file-write* (subpath {folder}))" for folder in folders),
        "(deny signal) (allow signal (target same-sandbox))",
    ]
    if holds_network:
        rules.append('(deny network-outbound (remote ip "*:*"))')
        rules.append('(allow network-outbound (remote ip "localhost:*"))')
    return "\n".join(rules)


def restrict(writable: Iterable[str], holds_network: bool) -> bool:
    """Binds this process and those that it starts. It fails inside another sandbox."""
    system, error = ctypes.CDLL("/usr/lib/libSystem.B.dylib"), ctypes.c_char_p()
    text = os.fsencode(profile(writable, holds_network))
    return bool(system.sandbox_init(text, ctypes.c_uint64(0), ctypes.byref(error)) == 0)
