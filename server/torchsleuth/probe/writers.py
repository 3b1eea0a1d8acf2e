"""Tells whether the process that began writing a file is still alive to finish it."""

from __future__ import annotations

import os
import re
import zlib
from typing import Any

_DRAFT = re.compile(r"\.([0-9a-f]{8})-(\d+)-[0-9a-f]+\.part$")
_QUERY_LIMITED_INFORMATION, _ACCESS_DENIED, _STILL_ACTIVE = 0x1000, 5, 259


def draft_name(path: str) -> str:
    """Returns an unpredictable temporary name under which this process writes `path`."""
    return f"{path}.{_machine()}-{os.getpid()}-{os.urandom(4).hex()}.part"


def is_draft(name: str) -> bool:
    return name.endswith(".part")


def is_abandoned(name: str) -> bool:
    """Whether the draft's writer has died. False for another machine's, which cannot be checked."""
    draft = _DRAFT.search(name)
    return draft is not None and draft[1] == _machine() and not is_alive(int(draft[2]))


def _machine() -> str:
    name = os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")
    return f"{zlib.crc32(os.fsencode(name)):08x}"


def birth(pid: int) -> str:
    """Returns a start time that tells apart processes with the same pid, or "" if unavailable."""
    if os.name == "nt":
        return _ask_windows(pid)[1]
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:
            ticks_after_boot = status.read().rpartition(b")")[2].split()[19].decode()
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as boot:
            return f"{boot.read(8)}-{ticks_after_boot}"
    except (OSError, IndexError):
        return ""


def is_alive(pid: int, born: str = "") -> bool:
    if pid <= 0:
        return False
    try:
        # On Windows, `os.kill(pid, 0)` sends a real signal instead of only checking.
        if os.name != "nt":
            os.kill(pid, 0)
        elif not _ask_windows(pid)[0]:
            return False
    except PermissionError:
        pass
    except (OSError, OverflowError):
        return False
    return not born or birth(pid) in ("", born)


def _ask_windows(pid: int) -> tuple[bool, str]:
    """Whether the process runs, and when it was made."""
    import ctypes

    windows: Any = ctypes
    kernel = windows.WinDLL("kernel32", use_last_error=True)
    kernel.OpenProcess.restype = ctypes.c_void_p
    handle = ctypes.c_void_p(kernel.OpenProcess(_QUERY_LIMITED_INFORMATION, False, pid % 2**32))
    if not handle:
        return windows.get_last_error() == _ACCESS_DENIED, ""
    code, times = ctypes.c_uint32(_STILL_ACTIVE), [ctypes.c_uint64() for _ in range(4)]
    kernel.GetExitCodeProcess(handle, ctypes.pointer(code))
    kernel.GetProcessTimes(handle, *map(ctypes.pointer, times))
    kernel.CloseHandle(handle)
    return code.value == _STILL_ACTIVE, str(times[0].value or "")
