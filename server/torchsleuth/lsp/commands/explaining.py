"""The command that explains a log, or pasted text."""

from __future__ import annotations

import asyncio

from torchsleuth.findings import InputError
from torchsleuth.lsp.commands.context import Call
from torchsleuth.lsp.features.payloads import Json
from torchsleuth.lsp.runs.run import Run, short_id
from torchsleuth.lsp.text import located
from torchsleuth.lsp.worker.handle import Worker
from torchsleuth.lsp.worker.jobs import ReadLog
from torchsleuth.lsp.workspace.uris import file_of


async def explain(call: Call) -> Json:
    client, job = call.session.client, _reading(call)
    default = "the pasted text" if isinstance(job.log, str) else job.log.name
    title = call.arguments.optional("title", str) or default
    run = call.follower.new_run("text", title, call.folder())
    run.identity = short_id(job)
    run.cwd = run.folder.root if call.named_folder() else None
    work = asyncio.ensure_future(_explain(call, run, job))
    try:
        async with client.progress(f"Explaining {title}", call.token, work.cancel):
            await asyncio.wait([work])
    finally:
        work.cancel()
    if work.cancelled():
        return call.reply("cancelled", "The explanation was cancelled.")
    work.result()
    if not run.causes:
        message = f"No failure was found in {title}."
        client.tell(message)
        return call.reply("done", message)
    call.session.runs.add(run)
    call.follower.end(run)
    message = located(run.causes[0].finding)
    client.tell(message)
    return call.reply("done", message, run)


def _reading(call: Call) -> ReadLog:
    uri = call.arguments.optional("uri", str)
    if uri is None:
        return ReadLog(call.arguments.required("text", str))
    if file := file_of(uri):
        return ReadLog(file)
    raise InputError(f"{uri} is not a file")


async def _explain(call: Call, run: Run, job: ReadLog) -> None:
    # Use a separate worker, so that a huge log delays no terminal and cancelling can kill it.
    reader = Worker("reading")
    try:
        run.incidents = await reader.do(job)
    finally:
        reader.close()
    if run.incidents:
        await call.follower.explain(run)
