"""The editor at the other end: what it can do, and safe ways to talk to its user."""

from __future__ import annotations

import asyncio
import traceback
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from torchsleuth.lsp.text import notice

_PATIENCE_SECONDS = 10


class Client:
    def __init__(self, server: LanguageServer) -> None:
        self.server = server
        self._tasks: set[asyncio.Task[object]] = set()
        self._warned: set[str] = set()

    def can(self, capability: str) -> bool:
        """Whether the client has a capability such as `window.work_done_progress`."""
        found: object = self.server.client_capabilities
        for name in capability.split("."):
            found = getattr(found, name, None)
        return bool(found)

    def adds(self, feature: str) -> bool:
        """Whether the client declared this torchsleuth extension to LSP."""
        experimental = self.server.client_capabilities.experimental
        own = experimental.get("torchsleuth") if isinstance(experimental, dict) else None
        return isinstance(own, dict) and own.get(feature) is True

    def notify(self, method: str, params: object) -> None:
        with suppress(OSError, ValueError):  # The client has left, so the server is about to exit.
            self.server.protocol.notify(method, params)

    async def request(self, method: str, params: object = None) -> Any:
        """Sends a request and returns its result, or None if the client answers with an error."""
        try:
            return await asyncio.shield(self.server.protocol.send_request_async(method, params))
        except JsonRpcException:
            return None

    def in_background(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def tell(self, message: str, level: types.MessageType = types.MessageType.Info) -> None:
        self.notify(types.WINDOW_SHOW_MESSAGE, types.ShowMessageParams(level, notice(message)))

    def warn(self, message: str) -> None:
        self.tell(message, types.MessageType.Warning)

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.warn(message)

    def log(self, message: str) -> None:
        params = types.LogMessageParams(types.MessageType.Log, notice(message))
        self.notify(types.WINDOW_LOG_MESSAGE, params)

    async def ask(self, question: str, choices: Sequence[str]) -> str | None:
        actions = [types.MessageActionItem(choice) for choice in choices]
        params = types.ShowMessageRequestParams(
            types.MessageType.Warning, notice(question), actions
        )
        chosen = await self.request(types.WINDOW_SHOW_MESSAGE_REQUEST, params)
        return str(chosen.title) if chosen else None

    @asynccontextmanager
    async def progress(
        self, title: str, token: types.ProgressToken | None, on_cancel: Callable[[], object]
    ) -> AsyncIterator[Callable[[str], None]]:
        """Gives the function that reports progress. `token` is the client's, if it sent one."""
        token = await self._new_token() if token is None else token
        if token is None:
            yield self.log
            return
        bar = self.server.work_done_progress
        bar.begin(token, types.WorkDoneProgressBegin(title=notice(title), cancellable=True))
        bar.tokens[token].add_done_callback(lambda _: on_cancel())

        def report(message: str) -> None:
            if token in bar.tokens:
                news = types.WorkDoneProgressReport(cancellable=True, message=notice(message))
                bar.report(token, news)

        try:
            yield report
        finally:
            bar.tokens.pop(token, None)
            self.notify(types.PROGRESS, types.ProgressParams(token, types.WorkDoneProgressEnd()))

    async def _new_token(self) -> str | None:
        if not self.can("window.work_done_progress"):
            return None
        token = f"torchsleuth/{uuid.uuid4()}"
        params = types.WorkDoneProgressCreateParams(token)
        creation = self.request(types.WINDOW_WORK_DONE_PROGRESS_CREATE, params)
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(creation, _PATIENCE_SECONDS)
        return token

    def _finished(self, task: asyncio.Task[object]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            # The task's own printing would go to the protocol's stream.
            traceback.print_exception(error)
            self.tell(f"torchsleuth hit an internal error: {error!r}", types.MessageType.Error)
