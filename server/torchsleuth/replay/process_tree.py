"""The supervisor's descendants, which are a replay's processes."""

from __future__ import annotations

import os
import signal
import sys
import time
from contextlib import suppress

import psutil

_PATIENCE_SECONDS = 10.0
THREADS_TOO = 0x40000000 if sys.platform == "linux" else 0


def end(leader: int) -> None:
    if sys.platform == "win32":
        with suppress(psutil.Error):
            top = psutil.Process(leader)
            for process in (top, *top.children(recursive=True)):
                with suppress(psutil.Error):
                    process.kill()
    else:
        end_descendants(-leader)


def end_descendants(*others: int) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        # Listed first: without a subreaper, killing a parent cuts the trail to its children.
        found = descendants()
        for pid in (*others, *found):
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG | THREADS_TOO)[0]:
                pass
        if not found:
            return
        time.sleep(0.01)


def descendants() -> list[int]:
    # `Process.children` raises where other users' processes cannot be read, as on some clusters.
    parents = {process.pid: process.info["ppid"] for process in psutil.process_iter(["ppid"])}
    found = [os.getpid()]
    for pid in found:
        found += [child for child, parent in parents.items() if parent == pid]
    return found[1:]


def is_descendant(pid: int) -> bool:
    """Whether a process or thread descends from this one. For Linux only."""
    with suppress(psutil.Error):
        while pid > 1:
            if (pid := psutil.Process(pid).ppid()) == os.getpid():
                return True
    return False
