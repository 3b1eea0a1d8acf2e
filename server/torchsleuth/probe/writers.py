"""Tells whether the process that wrote something is still there to finish it."""

from __future__ import annotations

import os
import re
import zlib

_DRAFT = re.compile(r"\.([0-9a-f]{8})-(\d+)-[0-9a-f]+\.part$")


def draft_name(path: str) -> str:
    """Where this process writes what is to appear at `path`. Nobody can foresee the name."""
    return f"{path}.{_machine()}-{os.getpid()}-{os.urandom(4).hex()}.part"


def is_draft(name: str) -> bool:
    return name.endswith(".part")


def is_abandoned(name: str) -> bool:
    """Whether this is the draft of a process that has died. Another machine's cannot be told."""
    draft = _DRAFT.search(name)
    return draft is not None and draft[1] == _machine() and not is_alive(int(draft[2]))


def _machine() -> str:
    name = os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")
    return f"{zlib.crc32(os.fsencode(name)):08x}"


def birth(pid: int) -> str:
    """What tells a process from others that get its number. Empty where the system does not say."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:
            ticks_after_boot = status.read().rpartition(b")")[2].split()[19].decode()
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as boot:
            return f"{boot.read(8)}-{ticks_after_boot}"
    except (OSError, IndexError):
        return ""


def is_alive(pid: int, born: str = "") -> bool:
    if os.name == "nt" or pid <= 0:
        # On Windows, signal 0 is not a harmless question.
        return os.name == "nt"
    try:
        os.kill(pid, 0)
    except PermissionError:
        pass
    except (OSError, OverflowError):
        return False
    return not born or birth(pid) in ("", born)
