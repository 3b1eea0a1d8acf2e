"""Runs the user's command once under the probe, and waits until it has shown what it can."""

from __future__ import annotations

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from torchsleuth.findings import InputError
from torchsleuth.probe import storage
from torchsleuth.probe.protection import journal
from torchsleuth.replay.documents import Json

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_POLL_SECONDS = 0.02
_HANDSHAKE_SECONDS = 90.0
_TAIL_BYTES = 16_000


class NoRoomError(InputError):
    """What the program did cannot be known, so there is no verdict."""

    def __init__(self, scratch: Path) -> None:
        super().__init__(
            f"the replay could not write to {scratch}; "
            "make room on that disk, or set TMPDIR to a folder on another"
        )


@dataclass(frozen=True)
class Ending:
    """`exit_code` is None unless the command ended by itself; it is negative for a signal."""

    exit_code: int | None
    was_cut_short: bool
    output: str
    progress: Json


@dataclass(frozen=True)
class Launch:
    """The probe writes to `work/run`. `should_stop` is asked many times a second."""

    command: Sequence[str]
    cwd: Path
    environment: Mapping[str, str]
    work: Path
    should_stop: Callable[[], bool]
    on_step: Callable[[int], None]
    on_debug_port: Callable[[int], None] | None = None

    def run(self) -> Ending:
        tail = bytearray()
        try:
            supervisor = subprocess.Popen(
                [sys.executable, "-IS", str(_SUPERVISOR), str(self.work), *self.command],
                cwd=self.cwd,
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise InputError(f"the command cannot be started in {self.cwd}: {error}") from error
        reader = threading.Thread(target=_keep_tail, args=(supervisor.stdout, tail), daemon=True)
        reader.start()
        try:
            was_cut_short = self._wait(supervisor)
        finally:
            if supervisor.stdin:
                with suppress(OSError), supervisor.stdin:
                    supervisor.stdin.write(b"\n")
            supervisor.wait()
            reader.join(timeout=2)
        output = tail.decode(errors="replace")
        if self._has_write_failed():
            raise NoRoomError(self.work)
        if not was_cut_short:
            self._require_handshake(output)
        return Ending(
            self._word("exit-code"), was_cut_short, output, self._word("run/progress") or {}
        )

    def _wait(self, supervisor: subprocess.Popen[bytes]) -> bool:
        started, step, on_port = time.monotonic(), None, self.on_debug_port
        while supervisor.poll() is None and not self._word("run/done"):
            if self.should_stop() or self._has_write_failed():
                return True
            if time.monotonic() - started > _HANDSHAKE_SECONDS and not self._word("run/handshake"):
                break
            if (progress := self._word("run/progress")) and progress["step"] != step:
                self.on_step(step := progress["step"])
            if on_port and (port := self._word("run/debug-port")):
                on_port(port)
                on_port = None
            time.sleep(_POLL_SECONDS)
        return False

    def _has_write_failed(self) -> bool:
        return not (self.work / "run" / storage.NO_WRITE_FAILED).exists()

    def _word(self, name: str) -> Any:
        try:
            return json.loads((self.work / name).read_bytes())
        except (OSError, ValueError):
            return None

    def _require_handshake(self, output: str) -> None:
        if reason := self._word("not-started"):
            raise InputError(
                f"{self.command[0]} cannot be started: {reason[0].lower()}{reason[1:]}"
            )
        if not self._word("run/handshake"):
            last_line = output.strip().rpartition("\n")[2][:300]
            said = f" It said: {last_line}" if last_line else ""
            held = journal.read(str(self.work / "scratch"))
            why = "A replay needs PYTHONPATH passed on."
            if held:
                why = f"The replay had held back {held[-1].what}; see --allow-network."
            raise InputError(
                f"{self.command[0]} started no Python 3.7 or later that torchsleuth could follow. "
                f"{why}{said}"
            )


def _keep_tail(pipe: IO[bytes], tail: bytearray) -> None:
    with pipe:
        while chunk := pipe.read(2**16):
            tail += chunk
            del tail[:-_TAIL_BYTES]
