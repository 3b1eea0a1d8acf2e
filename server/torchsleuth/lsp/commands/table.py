"""The commands by name, and how each kind of failure is reported to the client."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from torchsleuth.engine.workers.process import WorkerError
from torchsleuth.findings import InputError
from torchsleuth.lsp.commands import (
    explaining,
    failures,
    fixes,
    recordings,
    rehearsals,
    replays,
    reports,
)
from torchsleuth.lsp.commands.choosing import NoCommandError
from torchsleuth.lsp.commands.context import Call
from torchsleuth.lsp.runs.launching import DeclinedError

Command = Callable[[Call], Awaitable[object]]

_WITH_REPLY: dict[str, Command] = {
    "torchsleuth.explain": explaining.explain,
    "torchsleuth.replay": replays.replay,
    "torchsleuth.rehearse": rehearsals.rehearse,
    "torchsleuth.tryFix": replays.try_fix,
    "torchsleuth.replayToCursor": replays.replay_to_cursor,
    "torchsleuth.debugFailingStep": replays.debug_failing_step,
}
COMMANDS: dict[str, Command] = {
    **_WITH_REPLY,
    "torchsleuth.cancel": replays.cancel,
    "torchsleuth.listFixes": fixes.list_fixes,
    "torchsleuth.applyFix": fixes.apply_fix,
    "torchsleuth.finishFix": fixes.finish_fix,
    "torchsleuth.dismiss": failures.dismiss,
    "torchsleuth.listRuns": failures.list_runs,
    "torchsleuth.listCommands": rehearsals.list_commands,
    "torchsleuth.markdownReport": reports.markdown_report,
    "torchsleuth.htmlReport": reports.html_report,
    "torchsleuth.showReport": reports.show_report,
    "torchsleuth.closeReport": reports.close_report,
    "torchsleuth.listRecordings": recordings.list_recordings,
    "torchsleuth.removeRecording": recordings.remove_recording,
    "torchsleuth.recordingEnvironment": recordings.recording_environment,
}
_ON_REFUSAL = {
    "torchsleuth.applyFix": {"applied": False},
    "torchsleuth.removeRecording": {"removed": False},
    "torchsleuth.listCommands": {"commands": []},
    "torchsleuth.listRecordings": {"recordings": []},
    "torchsleuth.recordingEnvironment": {"set": {}, "prepend": {}},
}
_NEEDS_COMMAND = (
    "torchsleuth does not know the command to run. "
    "Run it once as `torchsleuth run -- COMMAND`, or give it with the request."
)


async def execute(name: str, call: Call) -> object:
    client = call.session.client
    try:
        return await COMMANDS[name](call)
    except NoCommandError as error:
        if not client.adds("commandPrompt"):
            client.tell(_NEEDS_COMMAND)
        return {**call.reply("needsCommand", _NEEDS_COMMAND), "commands": error.likely}
    except DeclinedError as error:
        return call.reply("cancelled", str(error))
    except (InputError, WorkerError, OSError) as error:
        client.warn(f"torchsleuth: {error}")
        return call.reply("refused", str(error)) if name in _WITH_REPLY else _ON_REFUSAL.get(name)
