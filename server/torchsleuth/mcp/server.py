"""Serves the tools over standard input and output."""

from __future__ import annotations

import json
import sys
from collections.abc import Awaitable, Callable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from torchsleuth import __version__
from torchsleuth.engine.workers.process import PACKAGE_HOME
from torchsleuth.tools.definitions import TOOLS, Tool

_INSTRUCTIONS = (
    "For a failed PyTorch training run: call explain with the log, then replay to see the real "
    "values, then replay with your edit as `patch`. Make an edit only once it has `passed`."
)
_CRASHED = "error: torchsleuth ended unexpectedly. The server's standard error has the details."
_LONGEST_MESSAGE = 2**20
# Clients may give up on a call that reports nothing, as when a program loads its data.
_LONGEST_SILENCE = 10.0


def serve(root: Path, python: str | None, allow_network: bool) -> None:
    setting = {"root": str(root), "python": python, "allow_network": allow_network}

    async def list_tools(context: object, parameters: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listed(tool) for tool in TOOLS.values()])

    async def call_tool(
        context: ServerRequestContext[Any], parameters: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if parameters.name not in TOOLS:
            raise MCPError(types.INVALID_PARAMS, f"The tools are {', '.join(TOOLS)}.")
        call = {"tool": parameters.name, "arguments": parameters.arguments or {}, **setting}
        ticks = count(1)
        text, is_error = await _in_own_process(
            call, lambda message: context.session.report_progress(next(ticks), message=message)
        )
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)

    server = Server(
        "torchsleuth",
        version=__version__,
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )

    async def run() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(run)


def _listed(tool: Tool) -> types.Tool:
    annotations = types.ToolAnnotations(
        title=tool.title,
        read_only_hint=not tool.runs_code,
        # The isolation only guards against accidents, so clients should treat any command with
        # care.
        destructive_hint=tool.runs_code,
        open_world_hint=tool.runs_code,
    )
    return types.Tool(
        name=tool.name,
        title=tool.title,
        description=tool.description,
        input_schema=tool.schema,
        annotations=annotations,
    )


async def _in_own_process(
    call: Mapping[str, object], progress: Callable[[str], Awaitable[None]]
) -> tuple[str, bool]:
    """The answer, and whether it is an error."""
    command = [sys.executable, "-m", "torchsleuth", "tool"]
    process = await anyio.open_process(command, cwd=PACKAGE_HOME, stderr=None)
    assert process.stdin and process.stdout
    try:
        await process.stdin.send(json.dumps(call).encode() + b"\n")
        lines = BufferedByteReceiveStream(process.stdout)
        message: dict[str, Any] = {"progress": "Starting"}
        while True:
            with anyio.move_on_after(_LONGEST_SILENCE):
                message = json.loads(await lines.receive_until(b"\n", _LONGEST_MESSAGE))
            if "text" in message:
                return message["text"], message["is_error"]
            await progress(message["progress"])
    except (anyio.IncompleteRead, anyio.BrokenResourceError):
        return _CRASHED, True
    finally:
        # Closing the process's input ends it and all that it started, also after a cancellation.
        with anyio.CancelScope(shield=True):
            await process.aclose()
