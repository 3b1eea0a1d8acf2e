"""`torchsleuth replay`."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click

from torchsleuth.cli import output, running
from torchsleuth.engine.report import Report
from torchsleuth.engine.settings import load_settings
from torchsleuth.findings import Fix, InputError
from torchsleuth.findings.phrases import counted
from torchsleuth.operations.cursors import cursor_at
from torchsleuth.operations.replaying import Replays
from torchsleuth.patches.applying import apply_patch
from torchsleuth.patches.parsing import decoded
from torchsleuth.replay import listed
from torchsleuth.replay.request import Device, ReplayRequest
from torchsleuth.replay.result import ReplayResult
from torchsleuth.replay.trials import trial_seconds
from torchsleuth.reports.wording import printable
from torchsleuth.source.project import Project


@click.command("replay", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--recording", metavar="ID", help="The recording to replay; see `recordings`.")
@click.option("--to", "cursor", metavar="PATH:LINE", help="Show the tensors on this line.")
@click.option(
    "--try-fix",
    type=click.IntRange(min=1),
    metavar="N",
    help="Test the cause's Nth fix, without changing any file.",
)
@click.option(
    "--patch",
    "patch_file",
    metavar="FILE",
    help="Test a unified diff, without changing any file. `-` is standard input.",
)
@running.options("the recorded one", ReplayRequest.budget)
def command(
    words: tuple[str, ...],
    device: Device | None,
    recording: str | None,
    cursor: str | None,
    try_fix: int | None,
    patch_file: str | None,
    budget: float,
    allow_network: bool,
    root: Path,
    python: str | None,
    report_file: Path | None,
    style: str,
) -> None:
    """Run the failing step again, to show the bad value or to test a fix.

    Replays the last failure recorded here, on the current source. With COMMAND, replays that
    command's recording, or else runs it from the start. COMMAND may be a notebook. None of your
    files is changed, and nothing is sent but requests to download.
    """
    project = Project(root, exclude=load_settings(root).exclude, python=python)
    place = cursor_at(cursor, project, "--to") if cursor else None
    request = ReplayRequest(
        root, Path.cwd(), words or None, python, device, recording, cursor=place, budget=budget
    )
    request = replace(request, allow_network=allow_network)
    if patch_file and (try_fix or cursor):
        raise InputError("--patch cannot be combined with --try-fix or --to")
    patch = apply_patch(_patch_text(patch_file), root, Path.cwd()) if patch_file else None
    stop = threading.Event()

    @contextmanager
    def while_trying(result: ReplayResult) -> Iterator[None]:
        with running.interrupt_setting(stop):
            running.announce_trials(result, project)
            yield

    with running.progress("Replaying") as show:
        replays = Replays(show, stop, while_trying)
        if patch:
            report, project = replays.of_patch(request, project, patch)
        else:
            report = replays.of_files(request, project)
    recorded = report.replay and report.replay.recording
    if try_fix and report.replay:
        fix = _chosen_fix(report, try_fix, root)
        click.echo(f"Trying, with your files left as they are: {printable(fix.title)}", err=True)
        with running.progress("Replaying") as show:
            replays = Replays(show, engine=replays.engine)
            report, project = replays.of_fix(request, project, fix, report.replay)
    elif report.findings and recorded and trial_seconds() and not patch:
        listed.remember(root, recorded, report.findings[0].fixes)
    output.print_report(report, project, style)
    output.save_report(report, project, report_file)
    raise click.exceptions.Exit(0 if report.is_clean else 1)


def _patch_text(name: str) -> str:
    try:
        with click.open_file(name, "rb") as file:
            return decoded(file.read())
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}") from error


def _chosen_fix(report: Report, number: int, root: Path) -> Fix:
    if not report.findings:
        raise InputError("the replay showed no failure, so there is no fix to try")
    cause = report.findings[0]
    recording = report.replay and report.replay.recording
    if recording and (fix := listed.recall(root, recording, cause.fixes, number)):
        return fix
    if number > len(cause.fixes):
        offered = counted(len(cause.fixes), "edit")
        raise InputError(f"there is no fix {number}: {cause.rule} offers {offered} here")
    return cause.fixes[number - 1]
