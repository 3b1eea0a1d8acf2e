"""Commands that rehearse the user's program."""

from __future__ import annotations

import asyncio
import os
import shlex
import threading
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import TYPE_CHECKING

from torchsleuth.findings import InputError
from torchsleuth.lsp.commands.choosing import NoCommandError
from torchsleuth.lsp.commands.context import Call
from torchsleuth.lsp.commands.known_commands import known_commands, run_of_command
from torchsleuth.lsp.features.payloads import Json
from torchsleuth.lsp.runs.investigation import investigate
from torchsleuth.lsp.runs.launching import Plan
from torchsleuth.lsp.runs.run import Run
from torchsleuth.lsp.runs.secrets import runnable
from torchsleuth.lsp.runs.store import MAX_COMMANDS
from torchsleuth.lsp.worker.jobs import Analysis, ExplainRehearsal
from torchsleuth.lsp.workspace.documents import Content
from torchsleuth.lsp.workspace.folders import Folder
from torchsleuth.lsp.workspace.uris import file_of
from torchsleuth.rehearsal.cards import card_bytes
from torchsleuth.reports import answers

if TYPE_CHECKING:
    from torchsleuth.rehearsal.rehearsing import Means
    from torchsleuth.rehearsal.result import Rehearsal

_POLL_SECONDS = 0.1


async def list_commands(call: Call) -> Json:
    folder, script = _place(call)
    known = await known_commands(call, folder)
    known.sort(key=lambda each: script is None or each.script != script)
    return {"commands": [each.line for each in known[:MAX_COMMANDS]]}


async def rehearse(call: Call) -> Json:
    call.require_trust()
    session, device, card = call.session, call.device(), _card(call)
    run = _rehearsal_of(call, await _source_run(call))
    await call.launcher.ask_to_save(run)
    call.require_trust()
    session.runs.add(run)
    plan = Plan(run, "Rehearse", device, call.token, gpu_memory=card)
    try:
        await _rehearse_and_show(call, plan)
    finally:
        session.runs.prune()
        session.refresh()
    if run.rehearsal is None:
        return call.reply("cancelled", "The rehearsal was dismissed.")
    if run.rehearsal.run.steps_executed:
        session.runs.remember_command(run)
    message = _summary(run.rehearsal)
    if not session.client.adds("verdicts"):
        is_good = run.rehearsal.run.outcome == "completed"
        is_good &= not any(answer.failed_by for answer in run.rehearsal.answers)
        (session.client.tell if is_good else session.client.warn)(message)
    for note in run.rehearsal.run.notes:
        session.client.log(note)
    return call.reply("done", message, run)


def _card(call: Call) -> int | None:
    text = call.arguments.optional("gpuMemory", str)
    if text and not card_bytes(text):
        raise InputError(f"`gpuMemory` must be a size such as 24GB, not {text!r}")
    return card_bytes(text) if text else call.session.workspace.options.gpu_memory


def _place(call: Call) -> tuple[Folder, str | None]:
    """The folder that is meant, and the path of the script that `uri` names."""
    uri = call.arguments.optional("uri", str)
    if uri is None:
        return call.folder(), None
    file = file_of(uri)
    folder = file and call.follower.folder_at(file.parent)
    if not (file and folder and file.suffix == ".py" and file.is_relative_to(folder.root)):
        raise InputError("only a saved Python script of this workspace can be rehearsed")
    return folder, file.relative_to(folder.root).as_posix()


async def _source_run(call: Call) -> Run:
    """The run whose command, folder and variables the rehearsal takes."""
    named, typed = call.named_run(), call.arguments.optional("commandLine", str)
    if named and named.kind == "notebook":
        raise InputError("a notebook cannot be rehearsed; export it as a script first")
    if named and named.command_line and (not typed or named.is_started_by(typed)):
        return named
    folder, script = (named.folder, None) if named else _place(call)
    earlier = await known_commands(call, folder) if typed or not named else []
    if typed:
        earlier = [each for each in earlier if each.run.is_started_by(typed)]
    elif script:
        earlier = [each for each in earlier if each.script == script]
        # A file's name must not pass for one of Python's options.
        path = f"./{script}" if script.startswith("-") else script
        typed = f'python "{path}"' if os.name == "nt" else shlex.join(["python", path])
    if earlier:
        return earlier[0].run
    if not typed:
        raise NoCommandError
    if named and named.command_line:
        return named.with_command(typed)
    return run_of_command(call, folder, runnable(typed))


def _rehearsal_of(call: Call, source: Run) -> Run:
    """Returns the command's rehearsal run, reusing the existing one if there is one."""
    known = (run for run in call.session.runs if run.kind == "rehearsal")
    fresh = call.follower.new_run("rehearsal", "", source.folder)
    run = next((run for run in known if run.has_command_of(source)), fresh)
    run.take_command(source)
    # With no identity, no terminal's run replaces it. Its answers cover more than a crash.
    run.identity, run.is_running, run.started_at = None, False, fresh.started_at
    return run


async def _rehearse_and_show(call: Call, plan: Plan) -> None:
    """Rehearses and shows the findings at once, then again when their fixes have been tried."""
    session, run, loop = call.session, plan.run, asyncio.get_running_loop()
    as_run: dict[str, Content] = {**session.workspace.saved_texts(run.folder)}
    snapshot = session.snapshot_of(run.folder, dict(as_run))
    showing: Future[Analysis] | None = None
    investigated: Analysis | None = None

    def take(rehearsal: Rehearsal, analysis: Analysis) -> None:
        run.take_rehearsal(replace(rehearsal, answers=analysis.answers), analysis)
        if run not in session.runs:
            session.runs.add(run)
        session.refresh()

    async def show(rehearsal: Rehearsal) -> Analysis:
        job = ExplainRehearsal(session.snapshot_of(run.folder, dict(as_run)), rehearsal)
        analysis = await session.analyse(run.folder, job)
        take(rehearsal, analysis)
        return analysis

    def examine(rehearsal: Rehearsal, means: Means, stop: threading.Event) -> None:
        nonlocal showing, investigated
        showing = asyncio.run_coroutine_threadsafe(show(rehearsal), loop)
        if not stop.is_set() and (means.trials or _has_faults(showing, stop)):
            job = ExplainRehearsal(snapshot, rehearsal, means.trials is not None)
            investigated = investigate(job, means.trials, stop, means.again)

    network = session.workspace.options.allow_network
    result = await call.launcher.replay(replace(plan, examine=examine, allow_network=network))
    if showing:
        await asyncio.wrap_future(showing)
    # The user may have dismissed it meanwhile.
    if investigated and run.rehearsal and run.replay is result:
        take(run.rehearsal, session.adopt(run.folder, investigated))


def _has_faults(showing: Future[Analysis], stop: threading.Event) -> bool:
    """Blocks until it is known whether the shown analysis has errors or warnings.

    It polls `stop`, as an event loop that is closing never answers.
    """
    while not wait([showing], _POLL_SECONDS).done:
        if stop.is_set():
            return False
    findings = () if showing.cancelled() or showing.exception() else showing.result().findings
    return any(finding.severity != "hint" for finding in findings)


def _summary(rehearsal: Rehearsal) -> str:
    said = []
    for answer in rehearsal.answers:
        culprits = f": {answers.culprits(answer)}" if answer.failed_by else ""
        status = answers.status_text(answer).capitalize()
        said.append(f"{answers.QUESTIONS[answer.question]} {status}{culprits}.")
    is_short = rehearsal.run.outcome == "not-reached"
    return " ".join([rehearsal.run.summary if is_short else "Rehearsed.", *said])
