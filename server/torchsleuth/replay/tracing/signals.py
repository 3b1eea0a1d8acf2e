"""Keeps signals inside the replay."""

from __future__ import annotations

import errno
import os
import re
import signal
from contextlib import suppress
from functools import partial

import psutil

from torchsleuth.probe.protection import journal
from torchsleuth.probe.protection.signals import describe
from torchsleuth.replay.process_tree import is_descendant
from torchsleuth.replay.tracing.calls import LIBC, Call, Handlers, error_of

_INTERRUPT = 0x4207
_ENDING = (signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGQUIT)


class Signals:
    """Handles the calls that send signals.

    `nudges` is for gVisor, which overlooks a signal to a thread that the tracer has stopped.
    """

    def __init__(self, scratch: str, nudges: bool = False) -> None:
        self._scratch, self._nudges = scratch, nudges
        self._thought_ended: set[int] = set()

    def handlers(self) -> Handlers:
        return {
            **dict.fromkeys(("kill", "tkill", "rt_sigqueueinfo"), partial(self._by_number, 1)),
            **dict.fromkeys(("tgkill", "rt_tgsigqueueinfo"), partial(self._by_number, 2)),
            "pidfd_send_signal": self._by_handle,
        }

    def _by_number(self, signal_index: int, call: Call) -> None:
        self._send(call, call.integer(0), call.integer(signal_index))

    def _by_handle(self, call: Call) -> None:
        name = f"/proc/{call.thread}/fd%s/{call.integer(0)}"
        with open(name % "info", encoding="ascii") as file:
            # A process's folder in /proc serves as a handle too.
            found = re.search(r"(?:\nPid:\s*|/proc/)(\d+)", file.read() + os.readlink(name % ""))
        if found is None:
            raise error_of(errno.ESRCH)
        self._send(call, int(found[1]), call.integer(1))

    def _send(self, call: Call, pid: int, number: int) -> None:
        if pid == 0 or (pid != -1 and all(map(is_descendant, _members(pid)))):
            if self._nudges and pid and number:
                call.afterwards(partial(_nudge, pid))
            return
        # Pretend that the process is gone, as a program that kills another often waits for that.
        if pid in self._thought_ended:
            raise error_of(errno.ESRCH)
        os.kill(pid, 0)
        if number:
            journal.note(self._scratch, "signal", describe(pid))
        if number in _ENDING:
            self._thought_ended.add(pid)
        call.answer(0)


def _nudge(pid: int, result: int) -> int:
    for member in _members(pid):
        LIBC.ptrace(_INTERRUPT, member, 0, 0)
    return result


def _members(pid: int) -> list[int]:
    """The process, or for a negative number those of the group."""
    if pid > 0:
        return [pid]
    members = []
    for other in psutil.pids():
        with suppress(OSError):
            members += [other] if os.getpgid(other) == -pid else []
    return members
