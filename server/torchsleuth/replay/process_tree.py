"""The supervisor's descendants, which are a replay's processes."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

_PATIENCE_SECONDS = 10.0
THREADS_TOO = 0x40000000 if sys.platform == "linux" else 0


def end(leader: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(leader)], capture_output=True)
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
    parents = _parents()
    found = [os.getpid()]
    for pid in found:
        found += [child for child, parent in parents.items() if parent == pid]
    return found[1:]


def is_descendant(pid: int) -> bool:
    """On Linux, where a thread counts too."""
    with suppress(OSError, IndexError):
        while pid > 1:
            if (pid := _parent(pid)) == os.getpid():
                return True
    return False


def _parent(pid: int) -> int:
    with open(f"/proc/{pid}/stat", "rb") as file:
        return int(file.read().rpartition(b")")[2].split()[1])


def _parents() -> dict[int, int]:
    if sys.platform != "linux":
        with subprocess.Popen(["ps", "-Ao", "pid=,ppid="], stdout=subprocess.PIPE) as listing:
            rows = [map(int, row.split()) for row in listing.communicate()[0].splitlines()]
        return {pid: parent for pid, parent in rows if pid != listing.pid}
    parents = {}
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with suppress(OSError, IndexError):
            parents[pid] = _parent(pid)
    return parents
