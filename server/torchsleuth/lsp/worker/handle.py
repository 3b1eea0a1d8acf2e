"""A worker as the event loop sees it: started when needed, and again when it dies or hangs."""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, TypeVar, cast

from torchsleuth.engine.workers.process import WorkerDiedError, WorkerError, WorkerProcess
from torchsleuth.lsp.worker.jobs import Job

Answer = TypeVar("Answer")
Role = Literal["analysis", "reading"]

_HUNG_AFTER_SECONDS = 300.0


class Worker:
    """Does its jobs one at a time, in order. A job cancelled before its turn is never sent."""

    def __init__(self, role: Role, started: WorkerProcess | None = None) -> None:
        self._role = role
        self._process = started
        self._is_closed = False
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=role)

    async def do(self, job: Job[Answer]) -> Answer:
        """Raises `InputError` as the job does, and `WorkerError` for any other failure."""
        answer = await asyncio.get_running_loop().run_in_executor(self._thread, self._try, job)
        return cast(Answer, answer)

    def rest(self) -> None:
        """Ends the process after its queued jobs, to free memory. A new job starts it again."""
        if not self._is_closed:
            self._thread.submit(self._stop)

    def close(self) -> None:
        self._is_closed = True
        self._stop()

    def _stop(self) -> None:
        with self._lock:
            if self._process:
                self._process.kill()

    def _try(self, job: object) -> object:
        try:
            return self._exchange(job)
        except WorkerDiedError:
            return self._exchange(job)

    def _exchange(self, job: object) -> object:
        with self._lock:
            if self._is_closed:
                raise WorkerError("the server is shutting down")
            if self._process is None or not self._process.is_alive:
                self._process = WorkerProcess(self._role, __package__)
            process = self._process
        watchdog = threading.Timer(_HUNG_AFTER_SECONDS, process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            return process.exchange(job)
        finally:
            watchdog.cancel()
