"""An editor for tests: pytest-lsp's client, talking to a real server process."""

import asyncio
import itertools
import os
import sys
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
from lsprotocol import converters, types
from pygls.protocol import JsonRPCNotification, JsonRPCRequestMessage, JsonRPCResponseMessage
from pygls.uris import to_fs_path
from pytest_lsp import LanguageClient, client_capabilities
from pytest_lsp.client import DEFAULT_CLIENT_FEATURES, register_lsp_features

SERVE = (sys.executable, "-m", "torchsleuth", "serve")
PATIENCE_SECONDS = int(os.environ.get("TORCHSLEUTH_TEST_PATIENCE", "120"))
_OWN_NOTIFICATIONS = (
    "runsChanged",
    "status",
    "observed",
    "debugReady",
    "showReport",
    "reportChanged",
)


def _plain_converter():
    converter = converters.get_converter()
    for message in (JsonRPCNotification, JsonRPCRequestMessage, JsonRPCResponseMessage):
        converter.register_structure_hook(message, lambda sent, cls: cls(**sent))
    # lsprotocol takes a code action that has a command for a bare command.
    converter.register_structure_hook(
        types.CodeActionResponse,
        lambda sent, cls: cls(
            sent["id"], converter.structure(sent["result"], list[types.CodeAction])
        ),
    )
    return converter


class Editor:
    """`answer` picks the reply to the server's questions. `latest` holds its own notifications."""

    def __init__(self):
        self.client = LanguageClient(converter_factory=_plain_converter)
        self.texts, self.versions, self.checked = {}, {}, {}
        self.latest, self.questions, self.registrations = {}, [], []
        self.answer = lambda choices: None
        self._names = itertools.count()
        features = {
            **DEFAULT_CLIENT_FEATURES,
            types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS: lambda params: self._published(params),
            types.WINDOW_SHOW_MESSAGE_REQUEST: lambda params: self._asked(params),
            types.CLIENT_REGISTER_CAPABILITY: lambda params: self.registrations.append(params),
            types.WORKSPACE_APPLY_EDIT: lambda params: self._applied(params),
            types.WINDOW_SHOW_DOCUMENT: lambda params: self._shown(params),
            types.WORKSPACE_CODE_LENS_REFRESH: lambda params: None,
            "torchsleuth/saveFiles": lambda params: self._saved(params),
            **{f"torchsleuth/{name}": self._keeper(name) for name in _OWN_NOTIFICATIONS},
        }
        register_lsp_features(self.client, features)

    @property
    def process(self):
        return psutil.Process(self.client._server.pid)

    def workers(self, role):
        found = []
        for child in self.process.children():
            with suppress(psutil.NoSuchProcess):
                found += [child] if role in child.cmdline() else []
        return found

    @property
    def messages(self):
        return [params.message for params in self.client.messages]

    @property
    def runs(self):
        return self.latest.get("runsChanged", {"runs": []})["runs"]

    async def until(self, condition):
        """The condition's value once it holds, and all that was sent along with it has arrived."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (value := condition()):
            assert time.monotonic() < deadline, f"gave up waiting; messages: {self.messages}"
            await asyncio.sleep(0.01)
        if self.client._server.returncode is None:
            await self.execute("listRuns")
        return value

    def configure(self, **options):
        settings = {"torchsleuth": {"python": sys.executable, **options}}
        self.client.workspace_did_change_configuration(types.DidChangeConfigurationParams(settings))

    def change_folders(self, added=(), removed=()):
        event = types.WorkspaceFoldersChangeEvent(_folders(added), _folders(removed))
        params = types.DidChangeWorkspaceFoldersParams(event)
        self.client.workspace_did_change_workspace_folders(params)

    async def open(self, file):
        """Like `edit`, returns the file's diagnostics once it and its folder have been checked."""
        await self.open_early(file)
        await self.until(lambda: self.latest["status"]["state"] != "indexing")
        return self.diagnostics(file)

    async def open_early(self, file):
        """Returns the first diagnostics, which may come before the folder is indexed."""
        uri = file.as_uri()
        self.texts[uri], self.versions[uri] = file.read_bytes().decode(), next(self._names)
        item = types.TextDocumentItem(uri, "python", self.versions[uri], self.texts[uri])
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        return await self.diagnostics_once_checked(uri)

    async def edit(self, file, old, new):
        uri = file.as_uri()
        assert old in self.texts[uri]
        self.type(uri, self.texts[uri].replace(old, new, 1))
        return await self.diagnostics_once_checked(uri)

    def type(self, uri, text):
        self.texts[uri], self.versions[uri] = text, next(self._names)
        name = types.VersionedTextDocumentIdentifier(self.versions[uri], uri)
        change = types.TextDocumentContentChangeWholeDocument(text)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(name, [change]))

    def save(self, file):
        file.write_bytes(self.texts[file.as_uri()].encode())
        self.file_changed(file)

    def close(self, uri):
        del self.texts[uri]
        name = types.TextDocumentIdentifier(uri)
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(name))

    def file_changed(self, file, kind=types.FileChangeType.Changed):
        params = types.DidChangeWatchedFilesParams([types.FileEvent(file.as_uri(), kind)])
        self.client.workspace_did_change_watched_files(params)

    async def diagnostics_once_checked(self, uri):
        await self.until(lambda: self.checked.get(uri) == self.versions[uri])
        return list(self.client.diagnostics[uri])

    def diagnostics(self, file):
        return list(self.client.diagnostics.get(file.as_uri(), ()))

    def position(self, file, text):
        """Where `text` first starts in an open file, in UTF-16."""
        before = self.texts[file.as_uri()].partition(text)[0].split("\n")
        return types.Position(len(before) - 1, len(before[-1].encode("utf-16-le")) // 2)

    async def hover(self, file, text):
        params = types.HoverParams(_name(file), self.position(file, text))
        found = await self.client.text_document_hover_async(params)
        return found.contents.value if found else ""

    async def actions(self, file, span=None, only=None):
        span = span or types.Range(types.Position(0, 0), types.Position(10_000, 0))
        params = types.CodeActionParams(_name(file), span, types.CodeActionContext([], only))
        return await self.client.text_document_code_action_async(params)

    async def lenses(self, file):
        found = await self.client.text_document_code_lens_async(types.CodeLensParams(_name(file)))
        return {lens.command.title: lens.command for lens in found}

    async def hints(self, file):
        """The labels by the text of their lines."""
        span = types.Range(types.Position(0, 0), types.Position(10_000, 0))
        params = types.InlayHintParams(_name(file), span)
        lines = self.texts[file.as_uri()].split("\n")
        found = await self.client.text_document_inlay_hint_async(params)
        return [(lines[hint.position.line].strip(), hint.label) for hint in found]

    def apply(self, edit):
        """Applies a workspace edit to open documents whose text is ASCII."""
        for change in edit.document_changes:
            uri = change.text_document.uri
            assert change.text_document.version == self.versions[uri]
            lines = self.texts[uri].split("\n")
            starts = [0, *itertools.accumulate(len(line) + 1 for line in lines)]
            text = self.texts[uri]
            for each in reversed(change.edits):
                start, end = (
                    starts[p.line] + p.character for p in (each.range.start, each.range.end)
                )
                text = text[:start] + each.new_text + text[end:]
            self.type(uri, text)

    async def take(self, action):
        """Carries out a code action: its edit, and then its command."""
        if action.edit:
            self.apply(action.edit)
        await self.press(action.command)

    async def execute(self, name, **argument):
        command = types.Command("", command=f"torchsleuth.{name}", arguments=[argument])
        return await self.press(command)

    async def press(self, command):
        params = types.ExecuteCommandParams(command.command, command.arguments)
        return await self.client.workspace_execute_command_async(params)

    def start_run(self, cwd, command="python train.py", **more):
        run_id = f"run {next(self._names)}"
        started = {"runId": run_id, "commandLine": command, "cwd": str(cwd), **more}
        self.client.protocol.notify("torchsleuth/runStarted", started)
        return run_id

    def print(self, run_id, text):
        self.client.protocol.notify("torchsleuth/runOutput", {"runId": run_id, "text": text})

    def end_run(self, run_id, exit_code):
        self.client.protocol.notify(
            "torchsleuth/runEnded", {"runId": run_id, "exitCode": exit_code}
        )

    async def crash(self, cwd, output, command="python train.py", **more):
        """A whole run that fails, as the server then lists it."""
        run_id = self.start_run(cwd, command, **more)
        self.print(run_id, output)
        self.end_run(run_id, 1)
        return await self.until(
            lambda: (run := self.run(run_id)) and run["state"] == "ended" and run
        )

    def run(self, run_id):
        return next((run for run in self.runs if run["runId"] == run_id), None)

    def _published(self, params):
        self.client.diagnostics[params.uri] = params.diagnostics
        self.checked[params.uri] = params.version

    def _asked(self, params):
        self.questions.append(params.message)
        chosen = self.answer([action.title for action in params.actions])
        return chosen and types.MessageActionItem(chosen)

    def _applied(self, params):
        self.apply(params.edit)
        return types.ApplyWorkspaceEditResult(applied=True)

    def _shown(self, params):
        self.latest["showDocument"] = params
        return types.ShowDocumentResult(success=True)

    def _saved(self, params):
        for uri in params["uris"]:
            self.save(Path(to_fs_path(uri)))
        return True

    def _keeper(self, name):
        return lambda params: self.latest.__setitem__(name, params)


def _name(file):
    return types.TextDocumentIdentifier(file.as_uri())


def _folders(roots):
    return [types.WorkspaceFolder(root.as_uri(), root.name) for root in roots]


@asynccontextmanager
async def started_editor(*roots, command=SERVE, encoding="utf-16", **process):
    editor = Editor()
    capabilities = client_capabilities("visual-studio-code")
    capabilities.general.position_encodings = [encoding]
    capabilities.experimental = {"torchsleuth": {"saveFiles": True, "debug": True, "reports": True}}
    capabilities.notebook_document = types.NotebookDocumentClientCapabilities(
        types.NotebookDocumentSyncClientCapabilities()
    )
    await editor.client.start_io(*command, **process)
    try:
        await editor.client.initialize_session(
            types.InitializeParams(
                capabilities,
                workspace_folders=_folders(roots),
                initialization_options={"python": sys.executable},
            )
        )
        yield editor
    finally:
        if editor.client._server.returncode is None:
            await asyncio.wait_for(editor.client.shutdown_session(), PATIENCE_SECONDS)
        await editor.client.stop()
