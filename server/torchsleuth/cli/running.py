"""What the commands that run a program under protection have in common."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from torchsleuth.cli import output
from torchsleuth.findings import InputError
from torchsleuth.replay.records import site_of
from torchsleuth.replay.request import DEVICES, DeviceUnavailableError
from torchsleuth.replay.result import ReplayResult
from torchsleuth.reports.wording import printable
from torchsleuth.source.project import Project

_Command = TypeVar("_Command", bound=Callable[..., Any])
_LONGEST_HEADLINE = 200


def options(default_device: str, default_budget: float) -> Callable[[_Command], _Command]:
    """Gives `device`, `budget`, `allow_network`, `root`, `python`, `report_file` and `style`."""
    shared = (
        click.option("--device", type=click.Choice(DEVICES), help=f"Default: {default_device}."),
        click.option(
            "--budget",
            type=click.FloatRange(min=0, min_open=True),
            default=default_budget,
            show_default=True,
            metavar="SECONDS",
            help="Give up after this long.",
        ),
        output.network_option,
        output.root_option,
        output.python_option,
        output.report_option,
        output.format_option("markdown"),
    )

    def add(command: _Command) -> _Command:
        for option in reversed(shared):
            command = option(command)
        return command

    return add


@contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """Like `output.progress`, but suggests other devices if the chosen one is unavailable."""
    try:
        with output.progress(message) as show:
            yield show
    except DeviceUnavailableError as error:
        others = " or ".join(f"--device {device}" for device in error.alternatives)
        raise InputError(f"{str(error).rstrip('.')}. Try {others}.") from error


def announce_trials(result: ReplayResult, project: Project) -> None:
    """Shows the failure before edits are tried against it."""
    incident = result.failures[0].incident
    site = site_of(incident)
    place = f"{site.path}:{site.line}: " if site else ""
    if site and (notebook := project.notebook(site.path)):
        place = notebook.with_cells_named(place, site.path)
    failure = printable(place + incident.headline[:_LONGEST_HEADLINE])
    # Not through click, which would write across the spinner.
    word = f"{failure}\nTrying edits; Ctrl+C stops with what has been found."
    print(word, file=sys.stderr, flush=True)


@contextmanager
def interrupt_setting(stop: threading.Event) -> Iterator[None]:
    """The first Ctrl+C only sets `stop`."""
    before = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(before):
        yield
        return

    def on_interrupt(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, before)

    signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
