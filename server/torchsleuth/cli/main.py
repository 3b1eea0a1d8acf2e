"""The `torchsleuth` command. Each subcommand is the `command` of the module with its name."""

from __future__ import annotations

import atexit
import gc
import importlib
import io
import sys
from typing import Any

import click

from torchsleuth import __version__
from torchsleuth.findings import InputError

_COMMANDS = (
    "check",
    "rehearse",
    "explain",
    "run",
    "replay",
    "recordings",
    "rule",
    "serve",
    "mcp",
    "tool",
)
_COULD_NOT_RUN = 2
_INTERRUPTED = 130
_ALLOCATIONS_PER_COLLECTION = 500_000


class _LazyGroup(click.Group):
    """Imports only the subcommand that is used, so that `run` and `serve` start quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"torchsleuth.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            from torchsleuth.reports.wording import printable

            click.echo(f"torchsleuth: {printable(str(error))}", err=True)
            ctx.exit(_COULD_NOT_RUN)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="torchsleuth", message="%(prog)s %(version)s")
def cli() -> None:
    """Find the line that broke your PyTorch training run, fix it, and test the fix."""


def main() -> None:
    # An analysis allocates millions of long-lived objects, so collecting garbage wastes time.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="torchsleuth")
    except Exception:
        # Python's own exit code, 1, would read as "there are findings".
        sys.excepthook(*sys.exc_info())
        click.echo("torchsleuth: this is a bug in torchsleuth, not in your code", err=True)
        sys.exit(_COULD_NOT_RUN)
