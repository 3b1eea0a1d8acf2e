"""`torchsleuth tool`, which the MCP server and the VS Code extension start for each call."""

import click


@click.command("tool", hidden=True)
def command() -> None:
    """Answer one call of an agent's tool."""
    from torchsleuth.tools.process import main

    main()
