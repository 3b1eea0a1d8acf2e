"""`torchsleuth mcp`."""

from __future__ import annotations

import json
import shlex
import sys
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit

import click

from torchsleuth.cli import output
from torchsleuth.findings import InputError


@click.command("mcp")
@output.root_option
@output.python_option
@output.network_option
def command(root: Path, python: str | None, allow_network: bool) -> None:
    """Serve check, explain, replay and rehearse to a coding agent, over MCP on stdio."""
    try:
        from torchsleuth.mcp.server import serve
    except ImportError as error:
        raise InputError(
            f"`torchsleuth mcp` needs version 2 of the MCP SDK ({error}). "
            f"Install it with: {_install_command()}"
        ) from error
    serve(root, python, allow_network)


def _install_command() -> str:
    """Builds a pip command from this copy's checkout, as torchsleuth is in no registry."""
    from urllib.request import url2pathname

    origin = json.loads(distribution("torchsleuth").read_text("direct_url.json") or "{}")
    url = urlsplit(origin.get("url", ""))
    checkout = url2pathname(url.path) if url.scheme == "file" else "PATH/TO/CHECKOUT"
    editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
    return shlex.join([sys.executable, "-m", "pip", "install", *editable, f"{checkout}[mcp]"])
