"""Keeps Python's signals inside the replay, where no tracer does."""

from __future__ import annotations

import functools
import os
from typing import Any

from ..interception import Patches, after_import
from . import journal
from .ownership import claim, is_claimed


def hold_back(scratch: str) -> None:
    claim(scratch, "process", os.getpid())

    def is_held(pid: int) -> bool:
        if pid == 0 or (pid != -1 and _is_own(scratch, abs(pid), is_group=pid < 0)):
            return False
        journal.note(scratch, "signal", describe(pid))
        return True

    def kill(sign: int, original: Any, pid: int, number: int) -> None:
        # Signal 0 only tests for existence, except on Windows, where it is Ctrl-C.
        if (number == 0 and os.name != "nt") or not is_held(sign * pid):
            original(pid, number)

    def end(original: Any, process: Any, *args: Any) -> None:
        if not is_held(process.pid):
            original(process, *args)

    patches = Patches()
    patches.wrap(os, "kill", functools.partial(kill, 1))
    patches.wrap(os, "killpg", functools.partial(kill, -1))
    for name in ("kill", "suspend", "resume"):
        wrap = functools.partial(_wrap_process, name, end)
        after_import("psutil._pswindows", wrap)


def describe(pid: int) -> str:
    """`pid` is as `kill` takes it."""
    target = f"process {pid}" if pid > 0 else f"process group {-pid}"
    return f"a signal to {'every process' if pid == -1 else target}"


def _wrap_process(name: str, around: Any, module: Any) -> None:
    Patches().wrap(module.Process, name, around)


def _is_own(scratch: str, pid: int, is_group: bool) -> bool:
    if is_claimed(scratch, "process", pid):
        return True
    if os.name == "nt":
        return False
    try:
        session = os.getsid(pid)
    except ProcessLookupError:
        # The real call may go ahead and fail, but a group can outlive its leader.
        return not is_group
    except PermissionError:
        return False
    return session == os.getsid(0) or is_claimed(scratch, "process", session)
