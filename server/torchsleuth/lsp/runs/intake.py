"""Takes in the output of runs, and turns it into their causes while they go on."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from torchsleuth.engine.workers.process import WorkerError
from torchsleuth.lsp.client import Client
from torchsleuth.lsp.runs.run import Run
from torchsleuth.lsp.worker.handle import Worker
from torchsleuth.lsp.worker.jobs import ReadOutput

if TYPE_CHECKING:
    from torchsleuth.logs import Incident

MAX_QUEUED_CHARACTERS = 8 * 2**20
MAX_OPEN_RUNS = 64
_BATCH_SECONDS = 0.05
_REPEAT_SECONDS = 2.0


class Stream:
    """One run's output that is yet to be read. Past its bound, the oldest is dropped."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.is_closed = False
        self.has_news = asyncio.Event()
        self.inherited: tuple[Incident, ...] = ()
        self._chunks: deque[str] = deque()
        self._size = 0

    def write(self, text: str) -> None:
        self._chunks.append(text[-MAX_QUEUED_CHARACTERS:])
        self._size += len(self._chunks[-1])
        while self._size > MAX_QUEUED_CHARACTERS:
            self._size -= len(self._chunks.popleft())
        self.has_news.set()

    def close(self) -> None:
        self.is_closed = True
        self.has_news.set()

    def take(self) -> str:
        text, self._size = "".join(self._chunks), 0
        self._chunks.clear()
        self.has_news.clear()
        return text


class Intake:
    """Logs are read in a process of their own, so no flood of them delays an edit's check."""

    def __init__(
        self,
        client: Client,
        explain: Callable[[Run], Awaitable[None]],
        on_end: Callable[[Run], None],
    ) -> None:
        self._client = client
        self._explain = explain
        self._on_end = on_end
        self._reader = Worker("reading")
        self._streams: dict[str, Stream] = {}

    def open(self, run: Run) -> Stream:
        unclosed = [stream for stream in self._streams.values() if not stream.is_closed]
        for forgotten in unclosed[: 1 - MAX_OPEN_RUNS]:
            forgotten.run.identity = None
            forgotten.close()
        stream = self._streams[run.id] = Stream(run)
        self._client.in_background(self._follow(stream))
        return stream

    def stream(self, run_id: str) -> Stream | None:
        return self._streams.get(run_id)

    def close(self) -> None:
        self._reader.close()

    async def _follow(self, stream: Stream) -> None:
        run = stream.run
        explaining: asyncio.Task[object] | None = None
        is_last = asyncio.Event()
        try:
            while not is_last.is_set():
                await stream.has_news.wait()
                if stream.is_closed:
                    is_last.set()
                if await self._read(stream) and (explaining is None or explaining.done()):
                    explaining = self._client.in_background(self._keep_explaining(run, is_last))
                if not stream.has_news.is_set() and not stream.is_closed:
                    await asyncio.sleep(_BATCH_SECONDS)
            if explaining:
                await asyncio.wait([explaining])
        finally:
            if self._streams.get(run.id) is stream:
                del self._streams[run.id]
        self._on_end(run)

    async def _read(self, stream: Stream) -> bool:
        """Whether the run's incidents changed. Those from before a reader died are kept."""
        run = stream.run
        try:
            reading = await self._reader.do(ReadOutput(run.id, stream.take(), stream.is_closed))
        except WorkerError as error:
            self._client.log(f"some output of {run.title} could not be read: {error}")
            run.identity = None  # Silence proves nothing now.
            return False
        before = run.incidents
        if reading.is_first:
            stream.inherited = before
        merged = {incident.key: incident for incident in (*stream.inherited, *reading.incidents)}
        run.incidents = tuple(merged.values())
        return run.incidents != before

    async def _keep_explaining(self, run: Run, is_last: asyncio.Event) -> None:
        """An error that is swallowed on every step would otherwise keep the analyst busy."""
        explained = None
        while explained != run.incidents:
            explained = run.incidents
            await self._explain(run)
            if any(incident.count > 1 for incident in explained):
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(is_last.wait(), _REPEAT_SECONDS)
