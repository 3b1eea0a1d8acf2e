"""Starts a command under the tracer, after a trial has shown that tracing works here."""

from __future__ import annotations

import os
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from torchsleuth.probe import protection
from torchsleuth.probe.protection.gateway import Gateway
from torchsleuth.probe.protection.overlay import SHARED_MEMORY, SHARED_MEMORY_LINK, Overlay
from torchsleuth.replay import process_tree
from torchsleuth.replay.tracing import listeners, programs
from torchsleuth.replay.tracing.bundles import Bundles, name_system_bundle
from torchsleuth.replay.tracing.calls import Call, Handlers
from torchsleuth.replay.tracing.files import Files
from torchsleuth.replay.tracing.listings import Listings
from torchsleuth.replay.tracing.paths import Paths
from torchsleuth.replay.tracing.processors import PROCESSORS, Processor
from torchsleuth.replay.tracing.signals import Signals
from torchsleuth.replay.tracing.sockets import Sockets
from torchsleuth.replay.tracing.tracer import Tracer

_TRIAL_SECONDS = 20


def start(
    command: list[str], scratch: str, writable: Sequence[str], cleanup: ExitStack
) -> tuple[int, Callable[[], int]] | None:
    """Starts the command traced. Returns its pid and a wait function, or None if impossible."""
    processor = PROCESSORS.get(os.uname().machine) if sys.maxsize > 2**32 else None
    if processor is None:
        return None
    stops_twice = next((way for way in (False, True) if _works(processor, scratch, way)), None)
    if stops_twice is None:
        return None
    with suppress(OSError):
        memory = f"{SHARED_MEMORY}/sleuth{os.urandom(6).hex()}"
        os.mkdir(memory, 0o700)
        cleanup.callback(protection.remove, memory)
        os.symlink(memory, os.path.join(scratch, SHARED_MEMORY_LINK))
    gateway = Gateway.of(scratch)
    if gateway:
        name_system_bundle()

    def prepare() -> None:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        # The kernel then refuses any write that finds a way around the tracer.
        protection.confine(scratch, writable)

    def handlers() -> Handlers:
        signals = Signals(scratch, nudges=stops_twice).handlers()
        return {**_handlers(scratch, writable, gateway), **signals}

    tracer = Tracer(processor, _renewable(handlers, scratch), stops_twice)
    return tracer.start(prepare, partial(os.execvp, command[0], command)), tracer.wait


def _renewable(make: Callable[[], Handlers], scratch: str) -> Handlers:
    """Makes handlers that are rebuilt between attempts, so that no cached state carries over."""
    current, sign = dict(make()), os.path.join(scratch, protection.RENEWAL)

    def handle(name: str, call: Call) -> None:
        if name == "truncate" and call.text(0) == sign:
            current.update(make())
        current[name](call)

    return {name: partial(handle, name) for name in current}


def _handlers(scratch: str, writable: Sequence[str], gateway: Gateway | None) -> Handlers:
    paths = Paths(Overlay(scratch, writable, exclusive=True))
    files = Files(paths, Bundles(gateway, scratch) if gateway else None)
    return {
        **files.handlers(),
        **Listings(paths.overlay).handlers(),
        **programs.handlers(paths),
        **Sockets(paths, files, gateway).handlers(),
    }


def _works(processor: Processor, scratch: str, stops_twice: bool) -> bool:
    """Tries a rewritten, an answered and a substituted call, in a folder where no harm is done."""
    trial = Path(scratch, f"trial-{stops_twice}")
    real = trial / "real"

    def act() -> None:
        (real / "new").mkdir()
        os.chdir(real / "new")
        os.rename("../old", "moved")
        if (os.getcwd(), os.listdir(), os.listdir(real)) != (f"{real}/new", ["moved"], ["new"]):
            os._exit(1)
        # Also test finding listeners, which tells the replay's own ranks from other servers.
        with socket.create_server(("127.0.0.1", 0)) as server:
            if listeners.at_port(*server.getsockname()) != {os.fstat(server.fileno()).st_ino}:
                os._exit(1)

    try:
        (real / "old").mkdir(parents=True)
        tracer = Tracer(processor, _handlers(str(trial / "scratch"), (), None), stops_twice)
        tracer.start(partial(signal.alarm, _TRIAL_SECONDS), act)
        return tracer.wait() == 0 and os.listdir(real) == ["old"]
    except (OSError, LookupError):
        process_tree.end_descendants()
        return False
    finally:
        protection.remove(str(trial))
