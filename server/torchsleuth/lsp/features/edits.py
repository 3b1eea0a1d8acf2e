"""Fixes as edits for the editor to apply."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lsprotocol import types

from torchsleuth.findings import Edit, Fix, InputError
from torchsleuth.lsp.marks import Mark
from torchsleuth.lsp.runs.run import short_id
from torchsleuth.lsp.session import Session
from torchsleuth.lsp.workspace.documents import Content
from torchsleuth.lsp.workspace.folders import Folder
from torchsleuth.lsp.workspace.positions import lines_of
from torchsleuth.source.project import Project


def project_as_edited(session: Session, folder: Folder) -> Project:
    """Returns a project with the texts that the marks' places refer to."""
    buffers = {**folder.contents, **session.workspace.snapshot(folder).buffers}
    return Project(folder.root, buffers=buffers, paths=())


def workspace_edit(
    session: Session, folder: Folder, edits: Iterable[Edit]
) -> types.WorkspaceEdit | None:
    """Converts edits for LSP. None if there are none, or if any cannot safely be applied."""
    workspace = session.workspace
    changes: dict[str, list[types.TextEdit]] = {}
    for edit in sorted(set(edits)):
        path = edit.location.path
        at, content = workspace.locate(folder, edit.location), workspace.content(folder, path)
        if not workspace.documents.at(folder.root / path) and not _is_on_disk(folder, path):
            session.changed(folder)
            return None
        if at is None:
            return None
        newline = "\r\n" if isinstance(content, str) and "\r\n" in content else "\n"
        text = edit.text.replace("\r\n", "\n").replace("\n", newline)
        changes.setdefault(at.uri, []).append(types.TextEdit(at.range, text))
    if not changes:
        return None
    if not session.client.can("workspace.workspace_edit.document_changes"):
        return types.WorkspaceEdit(changes=changes)
    return types.WorkspaceEdit(
        document_changes=[
            types.TextDocumentEdit(
                types.OptionalVersionedTextDocumentIdentifier(
                    uri, workspace.documents.version(uri)
                ),
                [*own],
            )
            for uri, own in changes.items()
        ]
    )


def edited_files(session: Session, mark: Mark, fix: Fix) -> list[dict[str, Any]]:
    """Each file of a fix, with the lines to show once it is applied. The main one comes last."""
    workspace, folder, files = session.workspace, mark.folder, []
    for path in {edit.location.path for edit in fix.edits}:
        own = sorted({edit for edit in fix.edits if edit.location.path == path})
        edit = main_edit(own, mark)
        at, content = workspace.locate(folder, edit.location), workspace.content(folder, path)
        if at is None or content is None:
            continue
        above = (e for e in own[: own.index(edit)] if e.location.cell == edit.location.cell)
        line = at.range.start.line + sum(
            e.text.count("\n") - (e.location.last_line - e.location.line) for e in above
        )
        document = workspace.documents.at(folder.root / path)
        file = {
            "uri": document.uri if document else at.uri,
            "before": fingerprint(content),
            "textUri": at.uri,
            "line": line,
            "endLine": line + edit.text.rstrip(" ").removesuffix("\n").count("\n") + 1,
        }
        files.append((edit == main_edit(fix.edits, mark), path, file))
    return [file for *_, file in sorted(files)]


def main_edit(edits: Iterable[Edit], mark: Mark) -> Edit:
    """Returns the edit on the marked line, or else the last, as an import would come first."""
    return max(edits, key=lambda e: (bool(mark.place and mark.place.touches(e.location)), e))


def fingerprint(content: Content) -> str:
    """Hashes the code alone, ignoring line ends and a notebook's outputs."""
    return short_id(lines_of((content if isinstance(content, str) else content.text).rstrip()))


def _is_on_disk(folder: Folder, path: str) -> bool:
    """Whether a closed file is still as it was analysed. False for a closed notebook."""
    try:
        return not path.endswith(".ipynb") and (
            Project(folder.root).text(path) == folder.contents.get(path)
        )
    except InputError:
        return False
