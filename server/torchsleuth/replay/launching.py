"""Runs the user's command once under the probe, and waits until it has shown what it can."""

from __future__ import annotations

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from torchsleuth.findings import InputError
from torchsleuth.probe import storage
from torchsleuth.probe.protection import journal
from torchsleuth.replay.decoding import salvage
from torchsleuth.replay.messages import Progress

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_POLL_SECONDS = 0.02
_HANDSHAKE_SECONDS = 90.0
_TAIL_BYTES = 16_000


class NoRoomError(InputError):
    """The scratch folder cannot be written, so the program's outcome is unknown."""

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
    progress: Progress | None


class Supervised:
    """A command run under a supervisor, which ensures that `close` leaves no process behind."""

    def __init__(
        self, command: Sequence[str], cwd: Path, environment: Mapping[str, str], work: Path
    ) -> None:
        import psutil  # Only a replay needs it, so the server starts without.

        libraries = Path(psutil.__file__).parent.parent
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-IS", str(_SUPERVISOR), str(libraries), str(work), *command],
                cwd=cwd,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise InputError(f"the command cannot be started in {cwd}: {error}") from error
        self._tail = bytearray()
        arguments = (self._process.stdout, self._tail)
        self._reader = threading.Thread(target=_keep_tail, args=arguments, daemon=True)
        self._reader.start()

    def has_ended(self, within: float = 0.0) -> bool:
        if self._process.poll() is None:
            time.sleep(within)
        return self._process.poll() is not None

    def take_output(self) -> str:
        """The tail of what it has printed since the last call."""
        tail = bytes(self._tail)
        self._tail.clear()
        return tail.decode(errors="replace")

    def close(self) -> None:
        if self._process.stdin and not self._process.stdin.closed:
            with suppress(OSError), self._process.stdin:
                self._process.stdin.write(b"\n")
        self._process.wait()
        self._reader.join(timeout=2)


@dataclass(frozen=True)
class Launch:
    """One start of the command, during which the probe writes to `work/run`.

    `should_stop` is polled many times a second. `on_imports` is called with a file that lists the
    modules loaded so far, until it removes that file.
    """

    command: Sequence[str]
    cwd: Path
    environment: Mapping[str, str]
    work: Path
    scratch: str
    should_stop: Callable[[], bool]
    on_step: Callable[[int], None]
    on_debug_port: Callable[[int], None] | None = None
    on_imports: Callable[[Path], None] | None = None

    def run(self) -> Ending:
        with closing(Supervised(self.command, self.cwd, self.environment, self.work)) as process:
            was_cut_short = self.wait(process.has_ended)
        ending = self.ending(self._word("exit-code"), was_cut_short, process.take_output())
        if not was_cut_short:
            self._require_handshake(ending.output)
        return ending

    def wait(self, has_ended: Callable[[float], bool]) -> bool:
        """Waits for the end, and returns whether the run was cut short.

        `has_ended` may block for the number of seconds that it is given.
        """
        started, step, on_port = time.monotonic(), None, self.on_debug_port
        while not has_ended(_POLL_SECONDS) and not self.is_done:
            if self.should_stop() or self._has_write_failed():
                return True
            if time.monotonic() - started > _HANDSHAKE_SECONDS and not self._word("run/handshake"):
                break
            if (progress := self._progress()) and progress.step != step:
                self.on_step(step := progress.step)
            if self.on_imports and (imports := self.work / "run" / "imports").exists():
                self.on_imports(imports)
            if on_port and (port := self._word("run/debug-port")):
                on_port(port)
                on_port = None
        return False

    @property
    def is_done(self) -> bool:
        """Whether the probe has seen enough."""
        return bool(self._word("run/done"))

    def ending(self, exit_code: int | None, was_cut_short: bool, output: str) -> Ending:
        if self._has_write_failed():
            raise NoRoomError(self.work)
        return Ending(exit_code, was_cut_short, output, self._progress())

    def _progress(self) -> Progress | None:
        return salvage(Progress, self._word("run/progress"))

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
            held = journal.read(self.scratch)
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
