"""`torchsleuth mcp`, driven over stdio by the SDK's own client."""

import asyncio
import os
import re
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters
from tests.replay.processes import contents, processes_in, wait_until
from tests.support.command import torchsleuth

TRAIN = """
    import torch
    from torch import nn

    torch.manual_seed(0)
    features = torch.randn(16, 4)
    labels = (features[:, :1] > 0).float()
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in zip(features.split(4), labels.split(4)):
        loss = nn.BCELoss()(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""
LOSS = "loss = nn.BCELoss()(model(x), y)"
ENDLESS = """
    import subprocess, sys, time
    if len(sys.argv) == 1:
        subprocess.Popen([sys.executable, "train.py", "child"], start_new_session=True)
    time.sleep(600)
"""


def connect(folder, *options, mode="auto"):
    words = ["-m", "torchsleuth", "mcp", *options]
    server = StdioServerParameters(
        command=sys.executable, args=words, cwd=folder, env=dict(os.environ)
    )
    return Client(server, mode=mode)


async def answer(client, tool, progress=None, **arguments):
    result = await client.call_tool(tool, arguments, progress_callback=progress)
    (part,) = result.content
    assert result.is_error == part.text.startswith("error: "), part.text
    return part.text


def edit(*new):
    added = "".join(f"+    {line}\n" for line in new)
    return f"--- train.py\n+++ train.py\n@@ -1,1 +1,1 @@\n-    {LOSS}\n{added}"


async def test_a_client_goes_from_a_log_to_a_passed_patch(write_project, log_of, warm):
    root = write_project({"train.py": TRAIN})
    (root / "nohup.out").write_text(log_of(root))
    before, steps = contents(root), []

    async def progress(number, total, message):
        steps.append(message)

    async with connect(root, "--python", warm(sys.executable)) as client:
        explained = await answer(client, "explain")
        assert explained.startswith('from: "nohup.out"')
        assert "bce-input-range at train.py:10" in explained
        patch = re.search(r"```diff\n(.*?)```", explained, re.DOTALL)[1]
        right = await answer(client, "replay", progress, command="python train.py", patch=patch)
        wrong = await answer(client, "replay", patch=edit(LOSS.replace("(x)", "(x) * 2")))
        buried = edit(f"try: {LOSS}", "except RuntimeError: continue")
        hidden = await answer(client, "replay", patch=buried)
    assert right.startswith("outcome: passed ") and "Testing the edit" in steps
    assert wrong.startswith("outcome: reproduced ") and "still fails with the patch" in wrong
    assert re.search(r"invalid: .* = -?\d", wrong)
    assert hidden.startswith("outcome: hidden ") and "Do not make this edit" in hidden
    assert contents(root) == before


async def test_an_older_client_sees_which_tools_run_code_and_gets_clear_errors(write_project):
    root = write_project({"train.py": TRAIN})
    async with connect(root.parent, "--root", str(root), mode="legacy") as client:
        tools = (await client.list_tools()).tools
        assert {tool.name: tool.annotations.read_only_hint for tool in tools} == {
            "check": True,
            "explain": True,
            "replay": False,
            "rehearse": False,
        }
        for tool in tools:
            runs_code = tool.description.startswith("Runs the project's code")
            assert runs_code == tool.annotations.destructive_hint != tool.annotations.read_only_hint
        assert "bce-input-range at train.py:10" in await answer(client, "check")
        assert "no such folder" in await answer(client, "check", folder="missing")
        with pytest.raises(MCPError, match="The tools are check, "):
            await client.call_tool("train")


@pytest.mark.parametrize(("tool", "end"), [("replay", "cancel"), ("rehearse", "kill the server")])
async def test_a_call_that_is_given_up_leaves_no_process(write_project, tool, end):
    root = write_project({"train.py": ENDLESS})

    def children():
        return [each for each in processes_in(root) if "child" in each.info["cmdline"]]

    async with connect(root.parent, "--python", sys.executable) as client:
        call = asyncio.ensure_future(
            answer(client, tool, command="python train.py", folder=root.name, device="cpu")
        )
        await asyncio.to_thread(wait_until, lambda: call.done() or children())
        assert not call.done(), call.result()
        if end == "cancel":
            call.cancel()
        else:
            (server,) = (each for each in processes_in(root.parent) if "mcp" in each.cmdline())
            server.kill()
        await asyncio.gather(call, return_exceptions=True)
        await asyncio.to_thread(wait_until, lambda: not processes_in(root))
        if end == "cancel":
            assert (await client.list_tools()).tools


def test_without_the_sdk_the_command_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, "torchsleuth.mcp.server", raising=False)
    done = torchsleuth(tmp_path, "mcp")
    assert (done.code, done.out) == (2, "")
    assert "needs version 2 of the MCP SDK" in done.err and "[mcp]" in done.err
