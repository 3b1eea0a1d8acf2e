"""The warm process. It takes the server's orders in turn, and answers each, in lines of JSON.

An order has a `plan` to run in a fork, or `modules` to load. Any order ends a fork that is still
running. Linux only.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import json
import os
import select
import signal
import sys
import time
import warnings
from typing import IO, Any

from .. import protection, storage
from ..trials.compiling import take_in
from .loading import load

_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.003
_PATIENCE_SECONDS = 10.0


def serve(work: str) -> None:
    """Returns only in a fork, which then starts as a new interpreter would, on its own plan."""
    scratch, run = os.path.join(work, "scratch"), os.path.join(work, "run")
    protection.install(scratch, [run])
    # Orphans become our children, so that none outlives its attempt.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    orders = open(os.path.join(run, storage.ORDERS), "rb", 0)  # noqa: SIM115
    with orders, open(os.path.join(run, storage.ANSWERS), "wb", 0) as answers:
        has_forked = False
        for order in map(json.loads, orders):
            protection.announce_renewal(scratch)
            if "plan" in order:
                child = _fork()
                if child == 0:
                    os.environ[storage.PLAN_VARIABLE] = order["plan"]
                    return
                _answer(answers, _attend(child, orders))
                if not has_forked:
                    has_forked = True
                    take_in(os.path.join(run, storage.COMPILED))
            elif "modules" in order:
                with open(order["modules"], encoding="utf-8") as file:
                    _answer(answers, load(**json.load(file)))
    os._exit(0)


def _answer(answers: IO[bytes], answer: Any) -> None:
    answers.write(json.dumps([answer]).encode() + b"\n")


def _fork() -> int:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    # A collection in the fork would copy every page that holds an object.
    gc.freeze()
    with warnings.catch_warnings():
        # Python warns of the threads of NumPy's BLAS, which handles a fork by itself.
        warnings.simplefilter("ignore")
        child = os.fork()
    if child == 0:
        os.setpgid(0, 0)
    return child


def _attend(child: int, orders: IO[bytes]) -> int | None:
    """Waits for the fork and kills all it started. Returns its exit code, or None if killed."""
    while True:
        pid, status = os.waitpid(child, os.WNOHANG)
        if pid or select.select([orders], [], [], _POLL_SECONDS)[0]:
            break
    _end_children()
    if not pid:
        return None
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _end_children() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        for pid in _children():
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(_POLL_SECONDS)
    # If some will not die, exiting makes the supervisor kill the whole tree.
    os._exit(1)


def _children() -> list[int]:
    own = os.getpid()
    with contextlib.suppress(OSError), open(f"/proc/{own}/task/{own}/children", "rb") as file:
        return [int(word) for word in file.read().split()]
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            found += [int(name)] if int(file.read().rpartition(b")")[2].split()[1]) == own else []
    return found
