"""Commands that run the user's program."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from lsprotocol import types

from torchsleuth.findings import Finding, InputError, Location
from torchsleuth.findings.command_line import as_replacement
from torchsleuth.lsp.commands.choosing import (
    Choice,
    owner_of,
    run_to_cursor,
    run_to_replay,
    run_to_try,
)
from torchsleuth.lsp.commands.context import Call
from torchsleuth.lsp.features import verdicts
from torchsleuth.lsp.features.edits import project_as_edited
from torchsleuth.lsp.features.payloads import Json, failure_payload, replay_payload
from torchsleuth.lsp.marks import Mark, is_same_fault
from torchsleuth.lsp.runs.investigation import investigate
from torchsleuth.lsp.runs.launching import Plan
from torchsleuth.lsp.runs.run import Run
from torchsleuth.lsp.runs.tried import FixReplay
from torchsleuth.lsp.text import located
from torchsleuth.lsp.worker.jobs import Analysis, ExplainReplay
from torchsleuth.lsp.workspace.documents import Content
from torchsleuth.lsp.workspace.tracking import Revision

if TYPE_CHECKING:
    from torchsleuth.replay.result import ReplayResult
    from torchsleuth.replay.trials import Trials

_GOOD_NEWS = ("passed", "completed", "reproduced")


async def replay(call: Call) -> Json:
    async with _planned(call, "Replay", await run_to_replay(call)) as plan:
        return await _replay_and_show(call, plan)


async def debug_failing_step(call: Call) -> Json:
    async with _planned(call, "Debug the failing step", await run_to_replay(call)) as plan:
        if plan.run.kind == "notebook":
            raise InputError("the debugger cannot follow a replay into a notebook's cells")
        return await _replay_and_show(call, replace(plan, debug=True))


async def replay_to_cursor(call: Call) -> Json:
    position = types.Position(max(call.arguments.required("line", int), 0), 0)
    uri = call.arguments.required("uri", str)
    found = call.session.workspace.place_at(uri, position)
    if found is None:
        raise InputError("a replay can only run to a line of an open Python file or notebook")
    folder, place = found
    choice = await run_to_cursor(call, folder, place, uri)
    async with _planned(call, f"Replay to {place}", choice) as plan:
        cursor = Location(place.path, place.line, cell=place.cell)
        return await _replay_and_show(call, replace(plan, cursor=cursor))


async def try_fix(call: Call) -> Json:
    from torchsleuth.engine.fixing import fixed_contents

    session, (mark, fix) = call.session, call.fix()
    contents = fixed_contents(fix.edits, project_as_edited(session, mark.folder))
    texts = {path: text for path, text in contents.items() if isinstance(text, str)}
    texts |= as_replacement(fix.command)
    fixed = {path: new for path, new in contents.items() if not isinstance(new, str)}
    async with _planned(call, "Try the fix", await run_to_try(call, mark)) as plan:
        saved: dict[str, Content] = {**session.workspace.saved_texts(mark.folder), **plan.notebooks}
        unfixed: dict[str, Content] = {**mark.folder.contents, **saved}
        notebooks = {**plan.notebooks, **fixed}
        result = await call.launcher.replay(replace(plan, replacements=texts, notebooks=notebooks))
        await owner_of(call, plan, result)
        failure = None
        if result.failures:
            job = ExplainReplay(session.snapshot_of(mark.folder, {**saved, **contents}), result)
            # Not adopted by the folder, since no file has these texts.
            analysis = await session.analyst.do(job)
            session.log_problems(analysis)
            result, failure = _beside_the_mark(mark, result, analysis, unfixed)
        ran = {path: unfixed[path] for path in (*result.files_read, *contents) if path in unfixed}
        session.remember(mark, fix, FixReplay(result, ran, failure))
        message = verdicts.on_fix(result, fix.title, failure)
        is_implied = mark.run is not None and plan.stand_in is None
        reply = _verdict(call, plan.run, result, message if is_implied else _ran(plan, message))
        return {**reply, "nextFailure": failure_payload(failure, mark, session.workspace)}


def _beside_the_mark(
    mark: Mark, result: ReplayResult, analysis: Analysis, unfixed: Mapping[str, Content]
) -> tuple[ReplayResult, Finding | None]:
    """The verdict on a fix whose replay failed, and the failure if it is not the mark's own."""
    if not analysis.findings:
        return result, None
    found = analysis.findings[0]
    failure = replace(found, fixes=()).relocated(Revision(analysis.contents, unfixed.get).place)
    for path in analysis.contents.keys() - unfixed.keys():
        mark.folder.contents[path] = analysis.contents[path]
    if result.outcome == "next-failure":
        return result.in_view_of(found), failure
    if result.outcome == "reproduced" and not mark.run and not is_same_fault(mark.finding, failure):
        # A finding from the source was tried in a run that stops at some other fault.
        summary = f"The run fails elsewhere, with or without it: {located(failure)}"
        return replace(result, outcome="not-reached", summary=summary), None
    return result, None


async def cancel(call: Call) -> None:
    call.launcher.cancel(call.arguments.run_id)


@asynccontextmanager
async def _planned(call: Call, title: str, choice: Choice) -> AsyncIterator[Plan]:
    """Yields a replay's plan. The run is listed meanwhile, and afterwards if it has failed."""
    run, device = choice.run, call.device()
    await call.launcher.ask_to_save(run)
    call.require_trust()
    runs = call.session.runs
    if run not in runs:
        runs.add(run)
    try:
        plan = Plan(run, title, device or _usual_device(call, run), call.token)
        plan = replace(plan, stand_in=choice.stand_in)
        plan = replace(plan, notebooks=call.session.workspace.notebooks(run.folder))
        yield replace(plan, allow_network=call.session.workspace.options.allow_network)
    finally:
        runs.prune()
        call.session.refresh()


def _usual_device(call: Call, run: Run) -> str:
    if run.replay:
        return run.replay.device
    return call.session.workspace.options.device_for(c.finding.rule for c in run.causes)


async def _replay_and_show(call: Call, plan: Plan) -> Json:
    """Replays and shows a failure at once, then again when edits have been tried against it."""
    session, run, loop = call.session, plan.run, asyncio.get_running_loop()
    as_run: dict[str, Content] = {**session.workspace.saved_texts(run.folder), **plan.notebooks}
    snapshot = session.snapshot_of(run.folder, dict(as_run))
    showing: Future[None] | None = None
    investigated: Analysis | None = None
    taken: ReplayResult | None = None
    is_implied = bool(run.causes or run.recording) and plan.stand_in is None

    def take(result: ReplayResult, analysis: Analysis) -> None:
        nonlocal taken
        taken = result.in_view_of(analysis.findings[0]) if analysis.findings else result
        run.take_replay(taken, analysis, as_run)
        if run.cell and result.outcome in ("failed", "next-failure"):
            call.follower.place_in_notebook(run, str(run.identity))
        if run not in session.runs:
            session.runs.add(run)
        session.refresh()

    async def show(result: ReplayResult) -> None:
        nonlocal run
        run = await owner_of(call, plan, result)
        job = ExplainReplay(session.snapshot_of(run.folder, dict(as_run)), result)
        take(result, await session.analyse(run.folder, job))

    def try_edits(result: ReplayResult, trials: Trials, stop: threading.Event) -> None:
        nonlocal showing, investigated
        showing = asyncio.run_coroutine_threadsafe(show(result), loop)
        found = investigate(ExplainReplay(snapshot, result), trials, stop)
        # Trials cut short with no verdict know less than the source trials that are already shown.
        investigated = found if not stop.is_set() or _has_verdict(found) else None

    result = await call.launcher.replay(replace(plan, investigate=try_edits))
    await (asyncio.wrap_future(showing) if showing else show(result))
    # The user may have dismissed the finding meanwhile.
    if investigated and run.replay is taken:
        take(result, session.adopt(run.folder, investigated))
    cause = run.causes[0].finding if run.causes and result.failures else None
    result = taken or result
    if plan.cursor:
        message = verdicts.on_cursor(result, plan.source.shown_command, plan.cursor, cause)
    else:
        message = verdicts.on_replay(result, cause)
        message = message if is_implied else _ran(plan, message)
    return _verdict(call, run, result, message)


def _ran(plan: Plan, message: str) -> str:
    """Names the command, for a replay that is not simply that of a failed run."""
    return f"Ran `{plan.source.shown_command}`. {message}"


def _has_verdict(analysis: Analysis | None) -> bool:
    findings = analysis.findings if analysis else ()
    return any(fix.outcome for each in findings for fix in (*each.fixes, *each.failed_fixes))


def _verdict(call: Call, run: Run, result: ReplayResult, message: str) -> Json:
    session = call.session
    if not session.client.adds("verdicts"):
        is_good = result.outcome in _GOOD_NEWS or result.edit_worked
        (session.client.tell if is_good else session.client.warn)(message)
    for note in (result.summary, *result.notes):
        session.client.log(note)
    session.refresh()
    return {**call.reply("done", message, run), "replay": replay_payload(result)}
