"""`torchsleuth run`."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click

from torchsleuth.findings import InputError
from torchsleuth.probe import storage
from torchsleuth.replay import documents
from torchsleuth.replay.commands import obstacle, probe_environment
from torchsleuth.replay.recordings import Store


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "--device",
    type=click.Choice(["cpu", "simulated-cuda", "cuda"]),
    help="Run on this in place of what the program chooses.",
)
@click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    metavar="DIR",
    help="The project's folder. Default: this one.",
)
def command(words: tuple[str, ...], device: str | None, root: Path) -> None:
    """Run COMMAND as usual, recording it so that a failure can be replayed in seconds."""
    if words[0].endswith(".ipynb"):
        raise InputError(f"a notebook needs no recording: use `torchsleuth replay -- {words[0]}`")
    if shutil.which(words[0]) is None:
        raise InputError(f"{words[0]}: no such program")
    if storage.PLAN_VARIABLE in os.environ:
        # This was started from within a replay, whose protection must stay in place.
        _become(words, dict(os.environ))
    # Sets iterate in an order that follows this seed, so a replay needs to know it.
    hash_seed = str(int.from_bytes(os.urandom(4), "big"))
    environment = {"PYTHONHASHSEED": hash_seed, **os.environ}
    store = Store(root)
    manifest = storage.new_manifest(str(store.root), os.getcwd(), words, environment, device)
    if reason := obstacle(words, Path.cwd()):
        _say_unrecorded(reason)
    try:
        storage.create_recording(manifest)
        store.prune()
    except OSError as error:
        _say_unrecorded(documents.reason(error))
        if device is None:
            _become(words, dict(os.environ))
    _become(words, probe_environment(environment, {storage.RUN_VARIABLE: json.dumps(manifest)}))


def _say_unrecorded(reason: str) -> None:
    # Standard error may be a file on the very disk that is full.
    with suppress(OSError):
        click.echo(f"torchsleuth: this run is not recorded: {reason}", err=True)


def _become(words: tuple[str, ...], environment: dict[str, str]) -> NoReturn:
    """Execs the command, so that signals, input and the exit code are those of a plain run."""
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, lambda *_: None)
        # Windows would look beside this interpreter first, and so find torchsleuth's own `python`.
        sys.exit(subprocess.call([shutil.which(words[0]) or words[0], *words[1:]], env=environment))
    # Python ignores these signals, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, environment)
    except OSError as error:
        raise InputError(f"{words[0]} cannot be started: {error.strerror}") from error
