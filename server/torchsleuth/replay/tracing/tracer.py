"""Runs a process tree under ptrace, and hands each system call that is stopped to its handler."""

from __future__ import annotations

import errno
import os
import signal
import struct
from collections.abc import Callable
from contextlib import suppress

from torchsleuth.replay.process_tree import THREADS_TOO
from torchsleuth.replay.tracing import seccomp
from torchsleuth.replay.tracing.calls import LIBC, Call, Handlers, checked, error_of
from torchsleuth.replay.tracing.processors import Processor

_CONTINUE, _TO_CALLS_END, _SEIZE, _LISTEN = 7, 24, 0x4206, 0x4208
# Mark stops in calls, follow fork, vfork, clone, exec and seccomp, and kill all if we die.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
_SECCOMP_EVENT, _STOP_EVENT = 7, 128
_IN_CALL = signal.SIGTRAP | 0x80


class Tracer:
    """The ptrace loop. `stops_twice` is for gVisor, which stops a call again before making it."""

    def __init__(self, processor: Processor, handlers: Handlers, stops_twice: bool) -> None:
        self._processor, self._names, self._stops_twice = processor, handlers.keys(), stops_twice
        known = handlers.keys() & processor.numbers
        self._handlers = {processor.numbers[name]: handlers[name] for name in known}
        self._under_way: dict[int, list[Call | None]] = {}
        self._leader = self._complaints = 0

    def start(self, prepare: Callable[[], object], run: Callable[[], object]) -> int:
        """Forks a process that calls `prepare`, then `run` while it is traced, and then exits."""
        (wait_for_go, go), (self._complaints, complain) = os.pipe(), os.pipe()
        self._leader = os.fork()
        if self._leader == 0:
            try:
                os.close(go)
                if os.read(wait_for_go, 1):
                    prepare()
                    seccomp.install(self._processor, self._names)
                    run()
                    os._exit(0)
            except OSError as error:
                os.write(complain, bytes([error.errno or errno.EIO]))
            finally:
                os._exit(1)
        os.close(wait_for_go)
        os.close(complain)
        with open(go, "wb") as pipe:
            checked(LIBC.ptrace(_SEIZE, self._leader, 0, _OPTIONS))
            pipe.write(b".")
        return self._leader

    def wait(self) -> int:
        """Serves every thread until the first process has ended, and returns its exit code."""
        while True:
            thread, status = os.waitpid(-1, THREADS_TOO)
            if os.WIFSTOPPED(status):
                # The thread may be killed at any moment.
                with suppress(ProcessLookupError):
                    self._on_stop(thread, os.WSTOPSIG(status), status >> 16)
                continue
            self._under_way.pop(thread, None)
            if thread == self._leader:
                break
        with open(self._complaints, "rb") as pipe:
            if code := pipe.read(1):
                raise error_of(code[0])
        return os.waitstatus_to_exitcode(status)

    def _on_stop(self, thread: int, number: int, event: int) -> None:
        request, delivered = _CONTINUE, 0
        if event == _SECCOMP_EVENT:
            request = _TO_CALLS_END if self._begin(thread) else _CONTINUE
        elif number == _IN_CALL:
            if call := self._under_way[thread].pop():
                call.end()
            else:
                request = _TO_CALLS_END
        elif event == _STOP_EVENT and number != signal.SIGTRAP:
            request = _LISTEN
        elif not event:
            delivered = number
        LIBC.ptrace(request, thread, 0, delivered)

    def _begin(self, thread: int) -> bool:
        call = Call(thread, self._processor)
        try:
            # A program's own filter may stop other calls.
            if handler := self._handlers.get(call.number):
                handler(call)
        except OSError as error:
            call.answer(-(error.errno or errno.EIO))
        except (ValueError, OverflowError, struct.error):
            call.answer(-errno.EINVAL)
        except RecursionError:
            call.answer(-errno.ELOOP)
        if not call.begin():
            return False
        self._under_way[thread] = [call, None] if self._stops_twice else [call]
        return True
