"""`torchsleuth rehearse`."""

from __future__ import annotations

import threading
from functools import partial
from pathlib import Path

import click

from torchsleuth.cli import output, running
from torchsleuth.engine.settings import load_settings
from torchsleuth.findings import InputError
from torchsleuth.operations.rehearsing import rehearse
from torchsleuth.rehearsal.cards import card_bytes
from torchsleuth.rehearsal.rehearsing import BUDGET
from torchsleuth.replay.request import Device, ReplayRequest
from torchsleuth.source.project import Project


def _card(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    size = None if text is None else card_bytes(text)
    if text is not None and size is None:
        raise InputError(f"--gpu-memory takes a size such as 24GB, not {text}")
    return size


@click.command("rehearse", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, metavar="-- COMMAND...")
@click.option(
    "--gpu-memory", callback=_card, metavar="SIZE", help="The card to fit on, such as 24GB."
)
@running.options("cuda if there is a GPU, else simulated-cuda", BUDGET)
def command(
    words: tuple[str, ...],
    device: Device | None,
    gpu_memory: int | None,
    budget: float,
    allow_network: bool,
    root: Path,
    python: str | None,
    report_file: Path | None,
    style: str,
) -> None:
    """Run a few steps of each phase: will it crash later, learn, fit, or hang?

    COMMAND runs unchanged, with its loops shortened. None of your files is changed, and nothing
    is sent but requests to download. Ctrl+C stops with what has been found.
    """
    if not words:
        raise InputError(
            "give the training command, as in: torchsleuth rehearse -- python train.py"
        )
    settings = load_settings(root)
    project = Project(root, exclude=settings.exclude, python=python)
    request = ReplayRequest(
        root, Path.cwd(), words, python, device, budget=budget, allow_network=allow_network
    )
    stop = threading.Event()
    with running.progress("Rehearsing") as show, running.interrupt_setting(stop):
        announce = partial(running.announce_trials, project=project)
        report = rehearse(request, project, settings, gpu_memory, show, stop.is_set, announce)
    output.print_report(report, project, style)
    output.save_report(report, project, report_file)
    raise click.exceptions.Exit(0 if report.is_clean else 1)
