"""`torchsleuth explain`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import click

from torchsleuth import logs
from torchsleuth.cli import output
from torchsleuth.engine.batch import BatchEngine
from torchsleuth.engine.report import Report
from torchsleuth.engine.settings import load_settings
from torchsleuth.findings import Finding, InputError, Problem
from torchsleuth.source.project import Project


@click.command("explain")
@click.argument("files", nargs=-1, metavar="[LOG|-]...")
@click.option("--follow", is_flag=True, help="Keep reading LOG as it grows, until Ctrl+C.")
@output.root_option
@output.python_option
@output.report_option
@output.format_option("concise", "markdown")
def command(
    files: tuple[str, ...],
    follow: bool,
    root: Path,
    python: str | None,
    report_file: Path | None,
    style: str,
) -> None:
    """Find the cause of a failure in a log, and the line to change.

    Give one LOG per rank, or none to read standard input. Nothing is run.
    """
    if not files and sys.stdin.isatty():
        click.echo("Paste the log, then press Ctrl+D (on Windows, Ctrl+Z and Enter).", err=True)
    project = Project(root, exclude=load_settings(root).exclude, python=python)
    engine = BatchEngine()
    reader = logs.LogReader(engine.recognizes)
    printed: set[object] = set()

    def explained() -> Report:
        report = engine.explain(reader.incidents(), project)
        return replace(report, problems=(*report.problems, *map(Problem, reader.limits_met())))

    def print_news(report: Report) -> None:
        if new := tuple(f for f in report.findings if _identity(f) not in printed):
            printed.update(map(_identity, new))
            output.print_report(replace(report, findings=new), project, style, closing=" ")

    # A document can only be written once the log has ended.
    is_live = follow and style in ("text", "concise")
    if follow:
        _follow(files, reader, lambda: print_news(explained()) if is_live else None)
        report = explained()
    else:
        with output.progress("Reading the log") if files else nullcontext():
            logs.feed_files(reader, files or ["-"])
            report = explained()
    if is_live and report.findings:
        print_news(report)
    else:
        closing = "" if report.findings else "The log shows no failure."
        output.print_report(report, project, style, closing=closing)
    output.save_report(report, project, report_file)
    raise click.exceptions.Exit(0 if report.is_clean else 1)


def _identity(finding: Finding) -> tuple[str, object]:
    """Identifies a failure, so it is not printed again when the log adds to its traceback."""
    return finding.rule, finding.location or finding.message


def _follow(files: Sequence[str], reader: logs.LogReader, on_news: Callable[[], None]) -> None:
    """Feeds a growing log to the reader until Ctrl+C."""
    if len(files) != 1 or files[0] == "-":
        raise InputError("--follow takes exactly one log file")
    known: set[object] = set()
    with suppress(KeyboardInterrupt):
        for text in logs.follow(files[0]):
            reader.feed(text)
            if (
                not text
                and (now := {(each.key, each.frames) for each in reader.incidents()}) - known
            ):
                known = set(now)
                on_news()
    reader.finish()
