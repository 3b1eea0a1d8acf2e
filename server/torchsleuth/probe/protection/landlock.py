"""Linux's Landlock, by which an unprivileged process gives up writing outside a few folders,
and sending signals outside its own tree.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Iterable
from typing import Any

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_SET_NO_NEW_PRIVILEGES = 38

# Writing a file, removing a folder or file, and making each of the seven kinds of entry.
_WRITING = 1 << 1 | sum(1 << bit for bit in range(4, 13))
_REPARENTING = 1 << 13
_TRUNCATING = 1 << 14
_SIGNALLING = 1 << 1


def _call(function: str, *arguments: int | bytes | None) -> int:
    words: list[Any] = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    return int(getattr(ctypes.CDLL(None), function)(*words))


def version() -> int:
    """The kernel's Landlock interface, or 0 without one."""
    if not sys.platform.startswith("linux"):
        return 0
    return max(0, _call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION))


def restrict(writable: Iterable[str]) -> bool:
    """Binds the calling thread, and the threads and processes that it starts from now on."""
    known = version()
    rights = _WRITING | (_REPARENTING if known >= 2 else 0) | (_TRUNCATING if known >= 3 else 0)
    handled = struct.pack("=3Q", rights, 0, _SIGNALLING if known >= 6 else 0)
    ruleset = _call("syscall", _CREATE_RULESET, handled, len(handled), 0) if known else -1
    if ruleset < 0:
        return False
    try:
        for folder in filter(os.path.isdir, writable):
            handle = os.open(folder, os.O_RDONLY)
            rule = struct.pack("=Qi", rights, handle)
            _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            os.close(handle)
        _call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        return _call("syscall", _RESTRICT_SELF, ruleset, 0) == 0
    finally:
        os.close(ruleset)
