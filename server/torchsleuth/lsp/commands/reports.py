"""Commands that write a run up, to share or to look at."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

from lsprotocol import types

from torchsleuth.findings import InputError
from torchsleuth.lsp.commands.context import Call
from torchsleuth.lsp.features.payloads import Json
from torchsleuth.lsp.features.reporting import page_payload, report_job
from torchsleuth.lsp.runs.run import Run, short_id
from torchsleuth.lsp.workspace.uris import uri_of


async def markdown_report(call: Call) -> Json:
    job = report_job(call.session, _run(call), "markdown")
    return {"markdown": await call.session.analyst.do(job)}


async def html_report(call: Call) -> Json:
    return await _page(call, _run(call))


async def show_report(call: Call) -> None:
    client, run = call.session.client, _run(call)
    report = await _page(call, run)
    if client.adds("reports"):
        client.notify("torchsleuth/showReport", report)
        call.session.runs.reported = run
        call.session.refresh()
        return
    file = _pages() / f"report-{short_id(run.id)}.html"
    file.write_text(report["html"], encoding="utf-8", errors="replace")
    params = types.ShowDocumentParams(uri_of(file), external=True)
    can_show = client.can("window.show_document.support")
    answer = await client.request(types.WINDOW_SHOW_DOCUMENT, params) if can_show else None
    if not (answer and answer.success):
        client.tell(f"The report is in {file}")


async def close_report(call: Call) -> None:
    call.session.runs.reported = None


async def _page(call: Call, run: Run) -> Json:
    return page_payload(run, await call.session.analyst.do(report_job(call.session, run, "html")))


def _run(call: Call) -> Run:
    if run := call.run():
        return run
    raise InputError("no run has failed, or been replayed or rehearsed, yet")


@cache
def _pages() -> Path:
    """A private folder that lasts as long as the server."""
    folder = tempfile.mkdtemp(prefix="torchsleuth-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
