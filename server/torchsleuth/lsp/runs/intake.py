"""Takes in the output of runs, and turns it into their causes while they go on."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from torchsleuth.engine.workers.process import WorkerError
from torchsleuth.lsp.client import Client
from torchsleuth.lsp.runs.backlog import Backlog
from torchsleuth.lsp.runs.run import Run
from torchsleuth.lsp.worker.handle import Worker
from torchsleuth.lsp.worker.jobs import ReadOutput

if TYPE_CHECKING:
    from torchsleuth.logs import Incident

MAX_OPEN_RUNS = 64
_BATCH_SECONDS = 0.05
_LONGEST_REST_SECONDS = 0.5
_REST_PER_WORK = 3
_REPEAT_SECONDS = 2.0


class Stream:
    """One run's output. The reader knows it by `key`, since a run's id may be used again."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.key = uuid.uuid4().hex
        self.backlog = Backlog()
        self.has_news = asyncio.Event()
        self.closing = asyncio.Event()
        self.inherited: tuple[Incident, ...] = ()

    @property
    def is_closed(self) -> bool:
        return self.closing.is_set()

    @property
    def is_exhausted(self) -> bool:
        return self.is_closed and not self.backlog

    def write(self, text: str) -> None:
        if not self.is_closed:
            self.backlog.write(text)
            self.has_news.set()

    def close(self) -> None:
        self.closing.set()
        self.has_news.set()

    def take(self) -> str:
        text = self.backlog.take()
        if not self.backlog:
            self.has_news.clear()
        return text


class Intake:
    """Reads runs' output in a separate process, so that a flood never delays an edit's check."""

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
        is_last = False
        try:
            while not is_last:
                await stream.has_news.wait()
                began = time.monotonic()
                text, is_last = stream.take(), stream.is_exhausted
                has_changed = await self._read(stream, ReadOutput(stream.key, text, is_last))
                if has_changed and (explaining is None or explaining.done()):
                    explaining = self._client.in_background(self._keep_explaining(stream))
                if not stream.backlog.is_long:
                    # A read costs about the same for one new line as for many, so let them gather.
                    rest = min(_REST_PER_WORK * (time.monotonic() - began), _LONGEST_REST_SECONDS)
                    await _at_most(max(rest, _BATCH_SECONDS), stream.closing)
            if explaining:
                await asyncio.wait([explaining])
        finally:
            if self._streams.get(run.id) is stream:
                del self._streams[run.id]
        if stream.backlog.has_lost_text:
            self._note_unread(run, "it came faster than it could be read or stored")
        self._on_end(run)

    async def _read(self, stream: Stream, job: ReadOutput) -> bool:
        """Reads more output, and returns whether the run's incidents changed.

        Incidents from before a reader process died are kept.
        """
        run = stream.run
        try:
            reading = await self._reader.do(job)
        except WorkerError as error:
            self._note_unread(run, str(error))
            return False
        for limit in reading.limits if job.is_last else ():
            self._client.log(f"in the output of {run.title}, {limit}")
        before = run.incidents
        if reading.is_first:
            stream.inherited = before
        merged = {incident.key: incident for incident in (*stream.inherited, *reading.incidents)}
        run.incidents = tuple(merged.values())
        return run.incidents != before

    def _note_unread(self, run: Run, reason: str) -> None:
        self._client.log(f"some output of {run.title} could not be read: {reason}")
        run.identity = None  # With output missing, this run must not outdate earlier failures.

    async def _keep_explaining(self, stream: Stream) -> None:
        """Explains incidents as they change, pausing if one repeats, as on every step."""
        run, explained = stream.run, None
        while explained != run.incidents:
            explained = run.incidents
            await self._explain(run)
            if any(incident.count > 1 for incident in explained):
                await _at_most(_REPEAT_SECONDS, stream.closing)


async def _at_most(seconds: float, event: asyncio.Event) -> None:
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
