"""Commands that write a run up, to share or to look at."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import Literal

from lsprotocol import types

from torchsleuth.findings import InputError
from torchsleuth.lsp.commands.context import Call
from torchsleuth.lsp.features.payloads import Json
from torchsleuth.lsp.runs.run import Run, short_id
from torchsleuth.lsp.text import one_line
from torchsleuth.lsp.worker.jobs import WriteReport
from torchsleuth.lsp.workspace.uris import uri_of


async def markdown_report(call: Call) -> Json:
    return {"markdown": await _written(call, _run(call), "markdown")}


async def html_report(call: Call) -> Json:
    run = _run(call)
    html = await _written(call, run, "html")
    return {"runId": run.id, "title": one_line(run.title), "html": html, "root": run.folder.uri}


async def show_report(call: Call) -> None:
    client, report = call.session.client, await html_report(call)
    if client.adds("reports"):
        client.notify("torchsleuth/showReport", report)
        return
    file = _pages() / f"report-{short_id(report['runId'])}.html"
    file.write_text(report["html"], encoding="utf-8", errors="replace")
    params = types.ShowDocumentParams(uri_of(file), external=True)
    can_show = client.can("window.show_document.support")
    answer = await client.request(types.WINDOW_SHOW_DOCUMENT, params) if can_show else None
    if not (answer and answer.success):
        client.tell(f"The report is in {file}")


def _run(call: Call) -> Run:
    if run := call.run():
        return run
    raise InputError("no run has failed, or been replayed or rehearsed, yet")


async def _written(call: Call, run: Run, style: Literal["markdown", "html"]) -> str:
    """It quotes the source as it was when the run failed."""
    findings = tuple(each for cause in run.causes for each in (cause.finding, *cause.fallout))
    texts = dict(run.replay_basis)
    for cause in run.causes:
        texts.update(cause.basis)
    snapshot = call.session.snapshot_of(run.folder, texts)
    job = WriteReport(snapshot, tuple(dict.fromkeys(findings)), run.replay, style, run.rehearsal)
    return await call.session.analyst.do(job)


@cache
def _pages() -> Path:
    """A private folder that lasts as long as the server."""
    folder = tempfile.mkdtemp(prefix="torchsleuth-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
