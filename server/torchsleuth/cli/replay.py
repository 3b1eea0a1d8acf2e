"""`torchsleuth replay`."""

from __future__ import annotations

import threading
from dataclasses import replace
from pathlib import Path

import click

from torchsleuth.cli import output, running
from torchsleuth.engine.batch import BatchEngine
from torchsleuth.engine.engine import Engine
from torchsleuth.engine.fixing import fixed_contents
from torchsleuth.engine.report import Report
from torchsleuth.engine.settings import load_settings
from torchsleuth.findings import Fix, InputError, Location
from torchsleuth.findings.command_line import as_replacement
from torchsleuth.findings.phrases import counted
from torchsleuth.rehearsal.recounting import replay_or_count
from torchsleuth.rehearsal.rehearsing import Means
from torchsleuth.replay import listed
from torchsleuth.replay.request import Device, ReplayRequest
from torchsleuth.replay.result import ReplayResult
from torchsleuth.replay.trials import Trials, trial_seconds
from torchsleuth.reports.previews import quoted_lines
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
@running.options("the recorded one", ReplayRequest.budget)
def command(
    words: tuple[str, ...],
    device: Device | None,
    recording: str | None,
    cursor: str | None,
    try_fix: int | None,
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
    place = _cursor(cursor, project) if cursor else None
    request = ReplayRequest(
        root, Path.cwd(), words or None, python, device, recording, cursor=place, budget=budget
    )
    request = replace(request, allow_network=allow_network)
    engine = BatchEngine()
    report = _replay(request, engine, project, tries=True)
    if try_fix and report.replay:
        fix = _chosen_fix(report, try_fix, root)
        click.echo(f"Trying, with your files left as they are: {printable(fix.title)}", err=True)
        contents = fixed_contents(fix.edits, project)
        texts = {path: text for path, text in contents.items() if isinstance(text, str)}
        texts |= as_replacement(fix.command)
        notebooks = {path: new for path, new in contents.items() if not isinstance(new, str)}
        project = project.edited(contents)
        request = replace(request, recording=report.replay.recording, replacements=texts)
        request = replace(request, notebooks=notebooks)
        report = _replay(request, engine, project, tries=False)
    elif report.findings and report.replay and report.replay.recording and trial_seconds():
        listed.remember(root, report.replay.recording, report.findings[0].fixes)
    output.print_report(report, project, style)
    output.save_report(report, project, report_file)
    raise click.exceptions.Exit(0 if report.is_clean else 1)


def _replay(request: ReplayRequest, engine: Engine, project: Project, tries: bool) -> Report:
    explained: list[Report] = []
    stop = threading.Event()

    def investigate(result: ReplayResult, trials: Trials) -> None:
        with running.interrupt_setting(stop):
            running.announce_trials(result, project)
            explained.append(engine.explain_replay(result, project, trials))

    def examine(result: ReplayResult, means: Means) -> None:
        explained.append(engine.explain_replay(result, project, means=means if tries else None))

    with running.progress("Replaying") as show:
        result = replay_or_count(
            request, show, stop.is_set, investigate if tries else None, examine
        )
        return explained[0] if explained else engine.explain_replay(result, project)


def _cursor(text: str, project: Project) -> Location:
    name, _, line = text.rpartition(":")
    name, _, cell = name.rpartition(":cell ") if ":cell " in name else (name, "", "")
    file = Path(name).resolve()
    if not (name and line.isdecimal()):
        raise InputError(f"--to takes PATH:LINE, such as model.py:12, not {text}")
    if not (file.is_file() and file.is_relative_to(project.root)):
        raise InputError(f"{name}: no such file in this project")
    place = Location(file.relative_to(project.root).as_posix(), int(line))
    if file.suffix == ".ipynb":
        if not cell.isdecimal():
            raise InputError(f"--to takes a notebook's line as '{name}:cell 5:{line}'")
        place = replace(place, cell=int(cell))
    if (
        place.line < 1
        or (file.suffix == ".ipynb" and not place.cell)
        or not quoted_lines(place, project)
    ):
        raise InputError(f"{name} has no line {line}")
    return place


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
