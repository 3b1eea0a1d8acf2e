"""The projects that the server looks after, and converting their places to and from LSP's."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lsprotocol import types

from torchsleuth.findings import InputError, Location
from torchsleuth.lsp.options import Options
from torchsleuth.lsp.worker.jobs import Analysis, Snapshot
from torchsleuth.lsp.workspace.documents import Content, Document, Documents
from torchsleuth.lsp.workspace.positions import Positions
from torchsleuth.lsp.workspace.tracking import Revision
from torchsleuth.lsp.workspace.uris import file_in, uri_of
from torchsleuth.source.notebook import Notebook
from torchsleuth.source.project import Project

_INSTALLED = {"site-packages", "dist-packages"}
_START = types.Range(types.Position(0, 0), types.Position(0, 0))


@dataclass(eq=False)
class Folder:
    """A workspace folder or, if it `is_loose`, the parent of open files that are in none.

    A loose folder may be someone's home, so it is never searched. `version` counts changes, and
    `keystrokes` those that were typing. `contents` are the files that findings point into, as a
    worker last read them.
    """

    root: Path
    is_loose: bool = False
    version: int = 0
    keystrokes: int = 0
    listing: int = 0
    analysis: Analysis = field(default_factory=Analysis)
    contents: dict[str, Content] = field(default_factory=dict)

    @property
    def uri(self) -> str:
        return uri_of(self.root)

    def path_of(self, file: Path) -> str:
        return file.relative_to(self.root).as_posix()


class Workspace:
    def __init__(self, positions: Positions, options: Options) -> None:
        self.positions = positions
        self.options = options
        self.documents = Documents(positions)
        self._folders: dict[Path, Folder] = {}

    def __iter__(self) -> Iterator[Folder]:
        return iter(list(self._folders.values()))

    @property
    def projects(self) -> list[Folder]:
        """The folders that the user opened."""
        return [folder for folder in self if not folder.is_loose]

    def add(self, root: Path) -> Folder:
        folder = self._folders.setdefault(root, Folder(root))
        folder.is_loose = False
        return folder

    def remove(self, folder: Folder) -> None:
        del self._folders[folder.root]

    def loose(self, root: Path) -> Folder:
        return self._folders.setdefault(root, Folder(root, is_loose=True))

    def containing(self, file: Path) -> Folder | None:
        """The innermost folder that the user opened around this file or folder."""
        around = [folder for folder in self.projects if file.is_relative_to(folder.root)]
        return max(around, key=lambda folder: len(folder.root.parts), default=None)

    def through_links(self, file: Path) -> Folder | None:
        """Like `containing`, but follows links, through which a shell may reach the root."""
        real = Path(os.path.realpath(file))
        linked = (f for f in self.projects if real.is_relative_to(os.path.realpath(f.root)))
        return self.containing(file) or next(linked, None)

    def owner(self, document: Document) -> Folder | None:
        """Returns a document's folder, or None for an installed package's file."""
        if _INSTALLED & set(document.file.parts):
            return None
        return self.containing(document.file) or self.loose(document.file.parent)

    def open_in(self, folder: Folder) -> dict[str, Document]:
        return {folder.path_of(d.file): d for d in self.documents if self.owner(d) is folder}

    def snapshot(self, folder: Folder, *, is_whole: bool = True) -> Snapshot:
        """Returns the folder with its unsaved edits; if not `is_whole`, only its open files."""
        buffers = {path: self.documents.content(d) for path, d in self.open_in(folder).items()}
        listing = folder.listing if is_whole and not folder.is_loose else None
        python = self.options.python_for(folder.root)
        return Snapshot(folder.root, folder.version, listing, buffers, python, folder.keystrokes)

    def saved_texts(self, folder: Folder) -> dict[str, str]:
        """Returns what is on disk for the folder's open files, except notebooks."""
        disk, texts = Project(folder.root), {}
        for path, document in self.open_in(folder).items():
            with suppress(InputError):
                if not document.is_notebook:
                    texts[path] = disk.text(path)
        return texts

    def notebooks(self, folder: Folder) -> dict[str, Notebook]:
        """Returns the open notebooks with their unsaved edits, which is what their kernels run."""
        contents = {path: self.documents.content(d) for path, d in self.open_in(folder).items()}
        return {path: each for path, each in contents.items() if isinstance(each, Notebook)}

    def content(self, folder: Folder, path: str) -> Content | None:
        document = self.documents.at(file_in(folder.root, path))
        return self.documents.content(document) if document else folder.contents.get(path)

    def revision(self, folder: Folder, basis: Mapping[str, Content]) -> Revision:
        return Revision(basis, lambda path: self.content(folder, path))

    def locate(self, folder: Folder, place: Location | None) -> types.Location | None:
        """Converts a place for LSP. None without its source; a closed notebook gives its start."""
        if place is None:
            return None
        file = file_in(folder.root, place.path)
        if document := self.documents.at(file):
            text = self.documents.text(document, place.cell)
            if text is None:
                return None
            return types.Location(text.uri, self.positions.range(place, text.text))
        content = folder.contents.get(place.path)
        if content is None:
            return None
        is_text = isinstance(content, str)
        span = self.positions.range(place, str(content)) if is_text else _START
        return types.Location(uri_of(file), span)

    def place_at(self, uri: str, position: types.Position) -> tuple[Folder, Location] | None:
        """Returns the folder and the zero-width place for a position in an open document."""
        if not (found := self.documents.find(uri)):
            return None
        document, cell = found
        folder, text = self.owner(document), self.documents.text(document, cell)
        if folder is None or text is None:
            return None
        line, column = position.line + 1, self.positions.column(position, text.text)
        return folder, Location(folder.path_of(document.file), line, column, line, column, cell)
