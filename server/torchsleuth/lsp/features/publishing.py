"""Tells the editor what has changed since it was last told."""

from __future__ import annotations

from lsprotocol import types

from torchsleuth.lsp.features.diagnostics import diagnostic, underlined
from torchsleuth.lsp.features.held import held_lines
from torchsleuth.lsp.features.payloads import observed_payload, runs_payload, status_payload
from torchsleuth.lsp.features.reporting import ReportFollower
from torchsleuth.lsp.session import Session

_Published = dict[str, tuple[int | None, list[types.Diagnostic]]]


class Publisher:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._client = session.client
        self._diagnostics: _Published = {}
        self._sent: dict[str, object] = {
            "runsChanged": {"runs": []},
            "observed": {"runId": None, "values": []},
        }
        self._options = session.workspace.options
        self._hinted: object = (None, [])
        self._report = ReportFollower(session)

    def publish(self) -> None:
        session = self._session
        self._publish_diagnostics()
        has_new_options, self._options = (
            self._options != session.workspace.options,
            session.workspace.options,
        )
        if self._send("runsChanged", runs_payload(session)) or has_new_options:
            self._ask_to_refresh("code_lens", types.WORKSPACE_CODE_LENS_REFRESH)
        # An edit to one file may change the shapes in another.
        checked = [checker.checked_version for checker in session.checkers.values()]
        inferred = checked if self._options.inferred_hints else None
        hinted, self._hinted = self._hinted, (inferred, list(held_lines(session)))
        has_new_values = self._send("observed", observed_payload(session))
        if has_new_values or has_new_options or hinted != self._hinted:
            self._ask_to_refresh("inlay_hint", types.WORKSPACE_INLAY_HINT_REFRESH)
        self._send("status", status_payload(session))
        self._report.publish()

    def _publish_diagnostics(self) -> None:
        before, self._diagnostics = self._diagnostics, self._current_diagnostics()
        # Clearing comes first: a file's URI may be spelled in one way open and another closed.
        gone: _Published = {uri: (None, []) for uri, (_, shown) in before.items() if shown}
        changed = {uri: now for uri, now in self._diagnostics.items() if now != before.get(uri)}
        cleared = {uri: nothing for uri, nothing in gone.items() if uri not in self._diagnostics}
        for uri, (version, diagnostics) in (cleared | changed).items():
            params = types.PublishDiagnosticsParams(uri, diagnostics, version)
            self._client.notify(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS, params)

    def _current_diagnostics(self) -> _Published:
        """A text that has not been checked since it changed keeps what it had, for the moment."""
        session, workspace = self._session, self._session.workspace
        current: _Published = {}
        waiting: set[str] = set()
        for folder in workspace:
            analysed = session.checker(folder).checked_buffers
            for path, document in workspace.open_in(folder).items():
                texts = workspace.documents.texts(document)
                current.update((text.uri, (text.version, [])) for text in texts)
                if analysed.get(path) != workspace.documents.content(document):
                    waiting.update(text.uri for text in texts)
        for mark in session.marks:
            if mark.is_shown and (at := underlined(mark, workspace)):
                shown = current.setdefault(at.uri, (None, []))[1]
                shown.append(diagnostic(mark, at, workspace))
        for uri in waiting:
            del current[uri]
            if uri in self._diagnostics:
                current[uri] = self._diagnostics[uri]
        return current

    def _send(self, name: str, payload: object) -> bool:
        is_new = self._sent.get(name) != payload
        if is_new:
            self._sent[name] = payload
            self._client.notify(f"torchsleuth/{name}", payload)
        return is_new

    def _ask_to_refresh(self, feature: str, method: str) -> None:
        if self._client.can(f"workspace.{feature}.refresh_support"):
            self._client.in_background(self._client.request(method))
