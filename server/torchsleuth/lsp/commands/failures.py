"""Commands about the failures that are already marked."""

from __future__ import annotations

from torchsleuth.lsp.commands.context import Call
from torchsleuth.lsp.features.payloads import Json, runs_payload


async def list_runs(call: Call) -> Json:
    return runs_payload(call.session)


async def dismiss(call: Call) -> None:
    named, finding_id = call.named_run(), call.arguments.optional("findingId", str)
    # The same fault in an older run would otherwise take the place of the dismissed one.
    chosen = {
        mark.id
        for mark in call.session.marks
        if named in (None, mark.run) and finding_id in (None, mark.id)
    }
    chosen |= {mark.id for mark in call.session.marks if mark.repeats in chosen}
    for run in call.session.runs:
        is_whole = finding_id is None and named in (None, run)
        if is_whole or any(cause.id in chosen for cause in run.causes):
            run.dismiss(lambda cause: cause.id in chosen)
    call.session.runs.prune()
    call.session.refresh()
