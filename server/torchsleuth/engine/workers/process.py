"""Starts a worker process, and exchanges jobs and answers with it over pipes."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from typing import Any

import torchsleuth

PACKAGE_HOME = os.path.dirname(os.path.dirname(os.path.abspath(torchsleuth.__file__)))
_BOOTSTRAP = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "package, role, *sys.path[:] = sys.argv[1:]; "
    "__import__(f'{package}.{role}', fromlist=['main']).main()"
)


class WorkerError(Exception):
    """A job failed for a reason that is not the user's."""


class WorkerDiedError(WorkerError):
    """The process ended before it answered."""


class WorkerProcess:
    """Runs `main` of the module that `role` names in `package`.

    It sees torchsleuth's own packages and nothing of the project, wherever it was started.
    """

    def __init__(self, role: str, package: str = "torchsleuth.engine.workers") -> None:
        search_path = dict.fromkeys([*filter(os.path.isabs, sys.path), PACKAGE_HOME])
        flags = ["-I", "-S"] if sys.flags.no_site else ["-I"]
        self.role = role
        self._process = subprocess.Popen(
            [sys.executable, *flags, "-c", _BOOTSTRAP, package, role, *search_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=os.path.dirname(sys.executable),
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def exchange(self, job: object) -> Any:
        """Blocks until the job is done, and raises what it raised."""
        jobs, answers = self._process.stdin, self._process.stdout
        assert jobs is not None and answers is not None
        try:
            jobs.write(pickle.dumps(job, pickle.HIGHEST_PROTOCOL))
            jobs.flush()
            answer = pickle.load(answers)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
            self.close()
            raise WorkerDiedError(f"the {self.role} process ended unexpectedly") from error
        if isinstance(answer, Exception):
            raise answer
        return answer

    def kill(self) -> None:
        """Safe from any thread, and ends an exchange that is under way."""
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()
