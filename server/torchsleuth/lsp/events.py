"""What the session does when the editor reports a change."""

from __future__ import annotations

from pathlib import Path

from lsprotocol import types

from torchsleuth.lsp.options import read_options
from torchsleuth.lsp.runs.following import RunFollower
from torchsleuth.lsp.runs.launching import Launcher
from torchsleuth.lsp.session import Session
from torchsleuth.lsp.workspace.documents import Document
from torchsleuth.lsp.workspace.uris import file_of
from torchsleuth.source.discovery import SOURCE_SUFFIXES

_IGNORE_FILES = (".gitignore", ".ignore")
_PIN_FILES = ("requirements*.txt", "requirements/*.txt", "Pipfile")
_WATCHED = (
    "**/*.{py,ipynb,toml,yaml,yml,json,ini,cfg}",
    "**/{.gitignore,.ignore}",
    *(f"**/{pattern}" for pattern in _PIN_FILES),
)
_SETTINGS_SUFFIXES = (".toml", ".yaml", ".yml", ".json", ".ini", ".cfg")
_CREATE_OR_DELETE = types.WatchKind.Create | types.WatchKind.Delete


class Events:
    def __init__(self, session: Session, follower: RunFollower, launcher: Launcher) -> None:
        self._session = session
        self._follower = follower
        self._launcher = launcher
        self._workspace = session.workspace
        self._documents = session.workspace.documents
        self._complaints: list[str] = []
        self._is_watching = False

    async def watch_files(self) -> None:
        client = self._session.client
        if client.can("workspace.did_change_watched_files.dynamic_registration"):
            watchers = [types.FileSystemWatcher(pattern) for pattern in _WATCHED]
            # When a folder is removed or renamed, only the folder itself is reported.
            watchers.append(types.FileSystemWatcher("**/*", _CREATE_OR_DELETE))
            options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
            method = types.WORKSPACE_DID_CHANGE_WATCHED_FILES
            params = types.RegistrationParams([types.Registration("files", method, options)])
            self._is_watching = True
            await client.request(types.CLIENT_REGISTER_CAPABILITY, params)

    def configure(self, sent: object) -> None:
        before = self._workspace.options
        self._workspace.options, complaints = read_options(sent)
        if complaints and complaints != self._complaints:
            self._session.client.warn(f"torchsleuth's configuration: {'; '.join(complaints)}")
        self._complaints = complaints
        if not self._workspace.options.trusted:
            self._launcher.cancel()
        for folder in self._session.checkers:
            if before.python_for(folder.root) != self._workspace.options.python_for(folder.root):
                self._session.changed(folder)

    def configuration_changed(self, params: types.DidChangeConfigurationParams) -> None:
        # Some clients send no settings here, only to signal that the server may ask for them.
        if params.settings:
            self.configure(params.settings)
            self._session.refresh()

    def folders_changed(self, params: types.DidChangeWorkspaceFoldersParams) -> None:
        removed = {file_of(folder.uri) for folder in params.event.removed}
        for added in params.event.added:
            if root := file_of(added.uri):
                self._workspace.add(root)
        for folder in self._workspace:
            is_replaced = folder.is_loose and self._workspace.containing(folder.root)
            if folder.root in removed or is_replaced:
                self._session.forget(folder)
        for document in self._documents:
            self._session.document_changed(document)
        for folder in self._workspace:
            self._session.changed(folder, relist=True)

    def files_changed(self, params: types.DidChangeWatchedFilesParams) -> None:
        for change in params.changes:
            file = file_of(change.uri)
            for folder in self._workspace:
                if file and file.is_relative_to(folder.root):
                    relative = file.relative_to(folder.root)
                    if _matters(relative, file, change.type):
                        relist = _changes_listing(relative, change.type)
                        self._session.changed(folder, relist=relist)

    def opened(self, params: types.DidOpenTextDocumentParams) -> None:
        self._opened(self._documents.open(params.text_document))

    def changed(self, params: types.DidChangeTextDocumentParams) -> None:
        document = self._documents.change(params.text_document, params.content_changes)
        self._session.document_typed_in(document)

    def saved(self, params: types.DidSaveTextDocumentParams) -> None:
        """Without watchers, a save is the time to look for what else has changed on disk."""
        found = self._documents.find(params.text_document.uri)
        if found and not self._is_watching and (folder := self._workspace.owner(found[0])):
            self._session.changed(folder, relist=True)

    def closed(self, params: types.DidCloseTextDocumentParams) -> None:
        self._session.document_closed(self._documents.close(params.text_document.uri))

    def notebook_opened(self, params: types.DidOpenNotebookDocumentParams) -> None:
        self._opened(self._documents.open_notebook(params))

    def notebook_changed(self, params: types.DidChangeNotebookDocumentParams) -> None:
        self._session.document_typed_in(self._documents.change_notebook(params))

    def notebook_closed(self, params: types.DidCloseNotebookDocumentParams) -> None:
        self._session.document_closed(self._documents.close(params.notebook_document.uri))

    def _opened(self, document: Document | None) -> None:
        if document:
            self._follower.opened(document)
            self._session.document_changed(document, at_once=True)


def _matters(relative: Path, file: Path, change: types.FileChangeType) -> bool:
    """Whether a file event can affect the analysis. Most files that training writes cannot."""
    if any(part.startswith(".") or part == "__pycache__" for part in relative.parts[:-1]):
        return False
    if relative.name in _IGNORE_FILES or relative.suffix in SOURCE_SUFFIXES:
        return True
    if relative.name.startswith(".") or relative.name == "__pycache__":
        return False
    is_folder = not relative.suffix if change == types.FileChangeType.Deleted else file.is_dir()
    return is_folder or _holds_settings(relative)


def _holds_settings(relative: Path) -> bool:
    return relative.suffix in _SETTINGS_SUFFIXES or any(map(relative.match, _PIN_FILES))


def _changes_listing(relative: Path, change: types.FileChangeType) -> bool:
    is_data = _holds_settings(relative)
    return relative.name in _IGNORE_FILES or (
        change != types.FileChangeType.Changed and not is_data
    )
