"""Prints and saves reports, and shows progress. Options that several commands share."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from torchsleuth.engine.registry import installed_rules
from torchsleuth.engine.report import Report
from torchsleuth.findings import InputError, Problem
from torchsleuth.reports import ci_formats
from torchsleuth.reports.json_report import Json, Spell, report_to_json
from torchsleuth.reports.wording import printable
from torchsleuth.source.project import Project

if TYPE_CHECKING:
    from rich.console import Console

_Command = TypeVar("_Command", bound=Callable[..., Any])
_REPORT_SUFFIXES = (".md", ".html")


def format_option(*formats: str) -> Callable[[_Command], _Command]:
    choice = click.Choice(["text", "json", *formats])
    return click.option("--format", "style", type=choice, default="text", help="How to print.")


def _report_file(context: click.Context, option: click.Parameter, file: Path | None) -> Path | None:
    if file and file.suffix not in _REPORT_SUFFIXES:
        raise InputError(f"{file}: a report's name must end in .md or .html")
    if file and not file.parent.is_dir():
        raise InputError(f"{file.parent}: no such folder")
    return file


def _folder(context: click.Context, option: click.Parameter, folder: Path) -> Path:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    return folder.resolve()


def _interpreter(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
    if name is None:
        return None
    from shutil import which

    found = which(name)
    if found is None:
        raise InputError(f"{name}: no such interpreter")
    return str(Path(found).absolute())


report_option = click.option(
    "--report",
    "report_file",
    type=click.Path(path_type=Path),
    callback=_report_file,
    metavar="FILE",
    help="Also write a report to share: FILE.md for an issue thread, or FILE.html.",
)
root_option = click.option(
    "--root",
    type=click.Path(path_type=Path),
    default=".",
    callback=_folder,
    metavar="DIR",
    help="The project's folder. Default: this one.",
)
network_option = click.option(
    "--allow-network",
    is_flag=True,
    help="Let the program upload, post and reach databases, as a real run does.",
)
python_option = click.option(
    "--python",
    callback=_interpreter,
    metavar="PATH",
    help="The interpreter that you train with. Default: the active environment's.",
)


def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, soft_wrap=True, markup=False, highlight=False, emoji=False)


@contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, with a function that changes its text; nothing in a pipe."""
    if not sys.stderr.isatty():
        yield lambda text: None
        return
    from rich.text import Text

    with console(stderr=True).status(Text(message)) as status:
        yield lambda text: status.update(Text(printable(text)))


def warn_of(problems: Iterable[Problem], spell: Spell = str) -> None:
    for problem in problems:
        shown = Problem(problem.message, problem.path and spell(problem.path), problem.line)
        click.echo(f"torchsleuth: {printable(str(shown))}", err=True)


def print_report(
    report: Report,
    project: Project,
    style: str,
    *,
    spell: Spell = str,
    closing: str = "",
    extra: Json | None = None,
) -> None:
    """`closing` ends the text format, and `extra` adds fields to the JSON one."""
    warn_of(report.problems, spell)
    if style == "json":
        click.echo(json.dumps(report_to_json(report, spell) | (extra or {}), indent=2))
    elif style == "sarif":
        document = ci_formats.sarif_document(report, installed_rules(), spell)
        click.echo(json.dumps(document, indent=2))
    elif style == "markdown":
        click.echo(_document(report, project, ".md"), nl=False)
    elif style == "text":
        from torchsleuth.reports.terminal import BLOCK, terminal_text

        if text := terminal_text(report, project, spell):
            if console().options.ascii_only:
                text.plain = text.plain.replace(BLOCK, "#")
            console().print(text, end="\n\n" if closing else "\n")
        if closing:
            console().print(closing)
    else:
        lines = ci_formats.github_lines if style == "github" else ci_formats.concise_lines
        for line in lines(report, spell):
            click.echo(line)


def save_report(report: Report, project: Project, file: Path | None) -> None:
    try:
        if file:
            file.write_text(_document(report, project, file.suffix), "utf-8", "backslashreplace")
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror}") from error


def _document(report: Report, project: Project, suffix: str) -> str:
    from torchsleuth.reports.html import html_report
    from torchsleuth.reports.markdown import markdown_report

    return markdown_report(report, project) if suffix == ".md" else html_report(report, project)
