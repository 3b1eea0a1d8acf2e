"""`torchsleuth rehearse`."""

from __future__ import annotations

import re
from pathlib import Path

import click

from torchsleuth.cli import output
from torchsleuth.engine.batch import BatchEngine
from torchsleuth.engine.settings import load_settings
from torchsleuth.findings import InputError
from torchsleuth.rehearsal.rehearsing import BUDGET, run_rehearsal
from torchsleuth.replay.request import DEVICES, Device, ReplayRequest
from torchsleuth.source.project import Project

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([KMGT])i?B?", re.IGNORECASE)


def _bytes(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    """A card that is sold as 24 GB has 24 GiB."""
    if text is None:
        return None
    size = _SIZE.fullmatch(text.strip())
    if not size or not float(size[1]):
        raise InputError(f"--gpu-memory takes a size such as 24GB, not {text}")
    return int(float(size[1]) * 1024 ** ("KMGT".index(size[2].upper()) + 1))


@click.command("rehearse", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "--device", type=click.Choice(DEVICES), help="Default: cuda if there is a GPU, else simulated."
)
@click.option(
    "--gpu-memory", callback=_bytes, metavar="SIZE", help="The card to fit on, such as 24GB."
)
@click.option(
    "--budget",
    type=click.FloatRange(min=0, min_open=True),
    default=BUDGET,
    show_default=True,
    metavar="SECONDS",
    help="Give up after this long.",
)
@click.option(
    "--allow-network",
    is_flag=True,
    help="Let the program upload, post and reach databases, as a real run does.",
)
@output.root_option
@output.python_option
@output.report_option
@output.format_option("markdown")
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
    is sent but requests to download.
    """
    settings = load_settings(root)
    project = Project(root, exclude=settings.exclude, python=python)
    request = ReplayRequest(
        root, Path.cwd(), words, python, device, budget=budget, allow_network=allow_network
    )
    engine = BatchEngine()
    with output.progress("Rehearsing") as show:
        report = run_rehearsal(
            request,
            lambda rehearsal, means: engine.explain_rehearsal(rehearsal, project, settings, means),
            gpu_memory,
            show,
        )
    output.print_report(report, project, style)
    output.save_report(report, project, report_file)
    raise click.exceptions.Exit(0 if report.is_clean else 1)
