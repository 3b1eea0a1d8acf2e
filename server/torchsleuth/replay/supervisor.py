"""A small process between the server and a replay, which sees to it that nothing outlives them.

It ends every descendant when the command ends, or when its own standard input gives a byte or
closes, as it does even if the server is killed. Arguments: the attempt's work folder, then the
command. The work folder's parent holds the replay's other attempts, and nothing else.
"""

from __future__ import annotations

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

_SET_CHILD_SUBREAPER = 36
_PATIENCE_SECONDS = 10.0


def main(work: str, command: list[str]) -> None:
    if sys.platform == "linux":
        # Orphans become our children, also those that left for a session of their own.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = _start(work, command)
    except OSError as error:
        _leave_word(work, "not-started", error.strerror or str(error))
        return
    ending, abandoned = threading.Event(), threading.Event()

    def listen() -> None:
        if not os.read(0, 1):
            abandoned.set()
        ending.set()

    def wait() -> None:
        code = child.wait()
        if not ending.is_set():
            _leave_word(work, "exit-code", code)
        ending.set()

    signal.signal(signal.SIGTERM, lambda *_: ending.set())
    for task in (listen, wait):
        threading.Thread(target=task, daemon=True).start()
    ending.wait()
    _end_tree(child.pid)
    if abandoned.is_set():
        shutil.rmtree(os.path.dirname(work), ignore_errors=True)


def _start(work: str, command: list[str]) -> subprocess.Popen[bytes]:
    from torchsleuth.probe import protection

    def confine() -> None:
        protection.confine(os.path.join(work, "scratch"), [os.path.join(work, "run")])

    if os.name == "nt":
        return subprocess.Popen(command, stdin=subprocess.DEVNULL)
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, start_new_session=True, preexec_fn=confine
    )


def _leave_word(work: str, name: str, word: object) -> None:
    from torchsleuth.probe import storage

    with storage.admitting_failure(os.path.join(work, "run")):
        storage.write_json(os.path.join(work, name), word)


def _end_tree(leader: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(leader)], capture_output=True)
        return
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        # Listed first: without a subreaper, killing a parent cuts the trail to its children.
        descendants = _descendants()
        for pid in (-leader, *descendants):
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not descendants:
            return
        time.sleep(0.01)


def _descendants() -> list[int]:
    parents = _parents()
    found = [os.getpid()]
    for pid in found:
        found += [child for child, parent in parents.items() if parent == pid]
    return found[1:]


def _parents() -> dict[int, int]:
    if sys.platform != "linux":
        with subprocess.Popen(["ps", "-Ao", "pid=,ppid="], stdout=subprocess.PIPE) as listing:
            rows = [map(int, row.split()) for row in listing.communicate()[0].splitlines()]
        return {pid: parent for pid, parent in rows if pid != listing.pid}
    parents = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            parents[int(name)] = int(file.read().rpartition(b")")[2].split()[1])
    return parents


if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    main(sys.argv[1], sys.argv[2:])
