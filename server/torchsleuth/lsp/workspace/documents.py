"""The files and notebooks that the editor has open.

pygls's own copies are not used: it miscounts lines after a form feed, and takes the partial
changes that clients send for notebook cells as whole texts.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from lsprotocol import types

from torchsleuth.findings import split_lines
from torchsleuth.lsp.workspace.positions import Positions
from torchsleuth.lsp.workspace.uris import document_file
from torchsleuth.source.notebook import Execution, Notebook

Content = str | Notebook


@dataclass
class Text:
    """What LSP calls a text document: a whole file, or one cell."""

    uri: str
    text: str
    version: int
    language: str = "python"

    @property
    def is_code(self) -> bool:
        """Whether it is Python or a magic such as `%%bash`, which editors give another language."""
        is_magic = self.language not in ("markdown", "raw") and self.text.startswith("%%")
        return self.language == "python" or is_magic


@dataclass
class Document:
    """An open file or notebook. `parts` are the URIs of its cells in order, or just its own."""

    uri: str
    file: Path
    parts: list[str] = field(default_factory=list)
    is_notebook: bool = False
    executions: dict[str, Execution] = field(default_factory=dict)


class Documents:
    def __init__(self, positions: Positions) -> None:
        self._positions = positions
        self._by_file: dict[Path, Document] = {}
        self._texts: dict[str, Text] = {}

    def __iter__(self) -> Iterator[Document]:
        return iter(self._by_file.values())

    def at(self, file: Path) -> Document | None:
        return self._by_file.get(file)

    def find(self, uri: str) -> tuple[Document, int] | None:
        """The document that holds this text, and which cell it is: 0 for a whole file."""
        key = unquote(uri)
        for document in self:
            if key in document.parts:
                return document, document.parts.index(key) + 1 if document.is_notebook else 0
        return None

    def text(self, document: Document, cell: int) -> Text | None:
        parts = document.parts[max(cell - 1, 0) :]
        return self._texts.get(parts[0]) if parts else None

    def texts(self, document: Document) -> list[Text]:
        return [self._texts[part] for part in document.parts if part in self._texts]

    def version(self, uri: str) -> int | None:
        text = self._texts.get(unquote(uri))
        return text.version if text else None

    def content(self, document: Document) -> Content:
        texts = [self._texts.get(part) for part in document.parts]
        sources = [text.text if text and text.is_code else None for text in texts]
        if not document.is_notebook:
            return sources[0] or ""
        ran = {
            n: document.executions.get(part, Execution())
            for n, part in enumerate(document.parts, 1)
        }
        return Notebook(tuple(sources), ran)

    def open(self, item: types.TextDocumentItem) -> Document | None:
        file = document_file(item.uri, ".py")
        if file is None or file.suffix == ".ipynb":
            return None
        self._texts[unquote(item.uri)] = Text(item.uri, item.text, item.version)
        self._by_file[file] = Document(item.uri, file, [unquote(item.uri)])
        return self._by_file[file]

    def change(
        self,
        name: types.VersionedTextDocumentIdentifier,
        changes: Sequence[types.TextDocumentContentChangeEvent],
    ) -> Document | None:
        text, found = self._texts.get(unquote(name.uri)), self.find(name.uri)
        if text is None or found is None:
            return None
        for change in changes:
            text.text = self._changed(text.text, change)
        text.version = name.version
        return found[0]

    def close(self, uri: str) -> Document | None:
        document = self._named(uri)
        if document:
            del self._by_file[document.file]
            for part in document.parts:
                self._texts.pop(part, None)
        return document

    def open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> Document | None:
        notebook = params.notebook_document
        file = document_file(notebook.uri, ".ipynb")
        if file is None or file.suffix != ".ipynb":
            return None
        self._open_cells(params.cell_text_documents)
        parts = [unquote(cell.document) for cell in notebook.cells]
        self._by_file[file] = Document(notebook.uri, file, parts, is_notebook=True)
        _note_executions(self._by_file[file], notebook.cells)
        return self._by_file[file]

    def change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> Document | None:
        document, cells = self._named(params.notebook_document.uri), params.change.cells
        if document is None or cells is None:
            return None
        _note_executions(document, cells.data or ())
        if not (cells.structure or cells.text_content):
            return None
        if cells.structure:
            array = cells.structure.array
            _note_executions(document, array.cells or ())
            added = [unquote(cell.document) for cell in array.cells or ()]
            document.parts[array.start : array.start + array.delete_count] = added
            for closed in cells.structure.did_close or ():
                self._texts.pop(unquote(closed.uri), None)
            self._open_cells(cells.structure.did_open or ())
        for content in cells.text_content or ():
            self.change(content.document, content.changes)
        return document

    def _named(self, uri: str) -> Document | None:
        return next((document for document in self if unquote(document.uri) == unquote(uri)), None)

    def _open_cells(self, items: Sequence[types.TextDocumentItem]) -> None:
        for item in items:
            self._texts[unquote(item.uri)] = Text(
                item.uri, item.text, item.version, item.language_id
            )

    def _changed(self, text: str, change: types.TextDocumentContentChangeEvent) -> str:
        if not isinstance(change, types.TextDocumentContentChangePartial):
            return change.text
        lines = split_lines(text)
        start, end = (
            sum(map(len, lines[: position.line])) + self._positions.column(position, text) - 1
            for position in (change.range.start, change.range.end)
        )
        return text[:start] + change.text + text[end:]


def _note_executions(document: Document, cells: Sequence[types.NotebookCell]) -> None:
    for cell in cells:
        ran = cell.execution_summary
        count, error = (ran.execution_order, ran.success is False) if ran else (None, False)
        document.executions[unquote(cell.document)] = Execution(count, "Error" if error else None)
