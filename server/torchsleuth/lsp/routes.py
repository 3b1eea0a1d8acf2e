"""Connects LSP's messages to the code that deals with them."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from cattrs import Converter
from lsprotocol import converters, types
from pygls.exceptions import JsonRpcInvalidParams
from pygls.lsp.server import LanguageServer
from pygls.protocol import JsonRPCNotification, JsonRPCResponseMessage

from torchsleuth import __version__
from torchsleuth.engine.workers.process import WorkerProcess
from torchsleuth.findings import InputError
from torchsleuth.lsp.arguments import Arguments
from torchsleuth.lsp.client import Client
from torchsleuth.lsp.commands.context import Call
from torchsleuth.lsp.commands.table import COMMANDS, execute
from torchsleuth.lsp.events import Events
from torchsleuth.lsp.features import actions, hints, hover, lenses
from torchsleuth.lsp.features.publishing import Publisher
from torchsleuth.lsp.options import Options
from torchsleuth.lsp.runs.following import RunFollower
from torchsleuth.lsp.runs.launching import Launcher
from torchsleuth.lsp.runs.watching import LogWatcher
from torchsleuth.lsp.session import Session
from torchsleuth.lsp.worker.handle import Worker
from torchsleuth.lsp.workspace.folders import Workspace
from torchsleuth.lsp.workspace.positions import Positions
from torchsleuth.lsp.workspace.uris import file_of

# Sync all of a notebook's cells, so that they are numbered as in the file.
_NOTEBOOKS = types.NotebookDocumentSyncOptions(
    [
        types.NotebookDocumentFilterWithCells(
            notebook="*", cells=[types.NotebookCellLanguage(language="*")]
        )
    ]
)


def run_server(analyst: WorkerProcess) -> None:
    server = LanguageServer(
        "torchsleuth",
        __version__,
        text_document_sync_kind=types.TextDocumentSyncKind.Full,
        notebook_document_sync=_NOTEBOOKS,
        converter_factory=_converter,
    )
    routes = _Routes(server, Worker("analysis", analyst))
    signal.signal(signal.SIGTERM, routes.terminate)
    try:
        server.start_io()
    finally:
        routes.close()


def _converter() -> Converter:
    """Leaves the parameters of our own messages as plain dictionaries."""
    converter = converters.get_converter()
    converter.register_structure_hook(
        JsonRPCNotification, lambda sent, cls: cls(**{"params": None, **sent})
    )
    converter.register_structure_hook(
        JsonRPCResponseMessage, lambda sent, cls: cls(**{"result": None, **sent})
    )
    return converter


class _Routes:
    def __init__(self, server: LanguageServer, analyst: Worker) -> None:
        self._server = server
        self._positions = Positions()
        self._session = Session(Client(server), Workspace(self._positions, Options()), analyst)
        self._session.on_refresh = Publisher(self._session).publish
        self._follower = RunFollower(self._session)
        self._launcher = Launcher(self._session)
        self._events = Events(self._session, self._follower, self._launcher)
        self._route_lifecycle()
        self._route_changes()
        self._route_features()

    def close(self) -> None:
        self._launcher.close()
        self._follower.close()
        self._session.close()

    def terminate(self, number: int, _frame: object) -> None:
        """Exits at once, as the thread that reads standard input would block an ordinary exit."""
        self.close()
        os._exit(128 + number)

    def _route_lifecycle(self) -> None:
        self._add(types.INITIALIZE, self._initialize)
        self._add(types.INITIALIZED, self._initialized)
        self._add(types.SHUTDOWN, lambda _: self._launcher.cancel())

    def _route_changes(self) -> None:
        events, follower = self._events, self._follower
        # These replace pygls's handlers, which keep copies of the documents that nothing reads.
        replaced: dict[str, Callable[[Any], object]] = {
            types.TEXT_DOCUMENT_DID_OPEN: events.opened,
            types.TEXT_DOCUMENT_DID_CHANGE: events.changed,
            types.TEXT_DOCUMENT_DID_CLOSE: events.closed,
            types.NOTEBOOK_DOCUMENT_DID_OPEN: events.notebook_opened,
            types.NOTEBOOK_DOCUMENT_DID_CHANGE: events.notebook_changed,
            types.NOTEBOOK_DOCUMENT_DID_CLOSE: events.notebook_closed,
        }
        for method, handler in replaced.items():
            self._server.protocol.fm.add_builtin_feature(method, handler)
        self._add(types.TEXT_DOCUMENT_DID_SAVE, events.saved)
        self._add(types.WORKSPACE_DID_CHANGE_CONFIGURATION, events.configuration_changed)
        self._add(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS, events.folders_changed)
        self._add(types.WORKSPACE_DID_CHANGE_WATCHED_FILES, events.files_changed)
        self._add("torchsleuth/runStarted", partial(self._run_event, follower.started))
        self._add("torchsleuth/runOutput", partial(self._run_event, follower.output))
        self._add("torchsleuth/runEnded", partial(self._run_event, follower.ended))

    def _route_features(self) -> None:
        session = self._session
        kinds = types.CodeActionOptions([actions.QUICK_FIX, actions.FIX_ALL])
        self._add(types.TEXT_DOCUMENT_HOVER, partial(hover.hover, session))
        self._add(types.TEXT_DOCUMENT_INLAY_HINT, partial(hints.inlay_hints, session))
        self._add(types.TEXT_DOCUMENT_CODE_ACTION, partial(actions.code_actions, session), kinds)
        self._add(types.TEXT_DOCUMENT_CODE_LENS, partial(lenses.code_lenses, session))
        # Under pygls's own dispatch, a command goes on running after its request is cancelled.
        manager = self._server.protocol.fm
        manager.add_builtin_feature(types.WORKSPACE_EXECUTE_COMMAND, self._execute)
        manager.commands.update(COMMANDS)

    def _add(self, method: str, handler: Callable[[Any], object], options: object = None) -> None:
        # pygls sets attributes on a handler, which a bound method does not allow.
        self._server.feature(method, options)(partial(handler))

    def _initialize(self, params: types.InitializeParams) -> None:
        self._positions.use(self._server.workspace.position_encoding or "utf-16")
        uris = [folder.uri for folder in params.workspace_folders or ()]
        roots = [file_of(uri) for uri in uris or filter(None, [params.root_uri])]
        for root in roots or [Path(params.root_path) if params.root_path else None]:
            if root:
                self._session.workspace.add(root)
        self._events.configure(params.initialization_options)

    def _initialized(self, _params: object) -> None:
        client = self._session.client
        client.in_background(self._events.watch_files())
        client.in_background(LogWatcher(self._session.workspace, self._follower).watch())
        for folder in self._session.workspace:
            self._session.checker(folder)
        self._session.refresh()

    def _run_event(self, handler: Callable[[Arguments], None], params: object) -> None:
        try:
            handler(Arguments(params))
        except InputError as error:
            self._session.client.log(f"a notification about a run was ignored: {error}")

    async def _execute(self, params: types.ExecuteCommandParams) -> object:
        try:
            if params.command not in COMMANDS:
                raise InputError(f"there is no command named {params.command}")
            arguments = Arguments(params.arguments[0] if params.arguments else None)
        except InputError as error:
            raise JsonRpcInvalidParams(str(error)) from error
        token = params.work_done_token
        call = Call(self._session, self._follower, self._launcher, arguments, token)
        return await execute(params.command, call)
