"""A small process between the server and a replay, which sees to it that nothing outlives them.

It ends every descendant when the command ends, or when its own standard input gives a byte or
closes, as it does even if the server is killed. Where it can, it traces their system calls.
Arguments: the folder that psutil is installed in, the attempt's work folder, then the command.
The work folder's parent holds the replay's other attempts, and nothing else.
"""

from __future__ import annotations

import ctypes
import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    sys.path.append(sys.argv[1])

from torchsleuth.probe import protection, storage
from torchsleuth.probe.protection import libraries, programs, short_names
from torchsleuth.probe.protection.overlay import Overlay
from torchsleuth.replay import process_tree

_SET_CHILD_SUBREAPER = 36


def main(work: str, command: list[str]) -> None:
    if sys.platform == "linux":
        # Orphans become our children, also those that left for a session of their own.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ending, abandoned = threading.Event(), threading.Event()
    with ExitStack() as cleanup:
        try:
            leader, wait = _start(work, command, cleanup)
        except OSError as error:
            _leave_word(work, "not-started", error.strerror or str(error))
            return

        def end() -> None:
            ending.set()
            process_tree.end(leader)

        def listen() -> None:
            if not os.read(0, 1):
                abandoned.set()
            end()

        signal.signal(signal.SIGTERM, lambda *_: end())
        threading.Thread(target=listen, daemon=True).start()
        cleanup.callback(end)
        try:
            code = wait()
        except OSError as error:
            if not ending.is_set():
                _leave_word(work, "not-started", error.strerror or str(error))
        else:
            if not ending.is_set():
                _leave_word(work, "exit-code", code)
    if abandoned.is_set():
        protection.remove(os.path.dirname(work))


def _start(work: str, command: list[str], cleanup: ExitStack) -> tuple[int, Callable[[], int]]:
    """Starts the command. Returns its pid, and a function that waits for its exit code."""
    scratch, writable = os.path.join(work, "scratch"), [os.path.join(work, "run")]
    cleanup.enter_context(short_names.giving_short_name(scratch))
    if sys.platform == "linux":
        from torchsleuth.replay.tracing import sandbox

        if traced := sandbox.start(command, scratch, writable, cleanup):
            return traced
    libraries.name_private_temporary_folder(short_names.temporary_folder(Overlay(scratch).scratch))
    if not programs.may_run(command, scratch, None) and not _can_confine(scratch):
        name = os.path.basename(command[0])
        advice = f"start Python directly, or set {programs.ALLOW_VARIABLE}={name}"
        raise OSError(errno.EPERM, f"this system cannot keep it from changing files; {advice}")
    confine = None if os.name == "nt" else partial(protection.confine, scratch, writable)
    # Windows would look beside this interpreter first, and so find torchsleuth's own `python`.
    command = [shutil.which(command[0]) or command[0], *command[1:]]
    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, start_new_session=True, preexec_fn=confine
    )
    return child.pid, child.wait


def _can_confine(scratch: str) -> bool:
    """Tries confinement in a forked child, as only trying tells and it cannot be undone."""
    if os.name == "nt":
        return False
    if (pid := os.fork()) == 0:
        os._exit(not protection.confine(scratch))
    return os.waitpid(pid, 0)[1] == 0


def _leave_word(work: str, name: str, word: object) -> None:
    with storage.admitting_failure(os.path.join(work, "run")):
        storage.write_json(os.path.join(work, name), word)


if __name__ == "__main__":
    main(sys.argv[2], sys.argv[3:])
