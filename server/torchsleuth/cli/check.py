"""`torchsleuth check`."""

from __future__ import annotations

import sys

import click

from torchsleuth.cli import output
from torchsleuth.cli.fixes import Fixed, fix_all
from torchsleuth.engine.batch import BatchEngine
from torchsleuth.engine.report import Report
from torchsleuth.findings import InputError
from torchsleuth.findings.phrases import counted
from torchsleuth.operations.targets import STANDARD_INPUT, Targets, find_targets
from torchsleuth.reports.wording import printable, tally


@click.command("check")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--fix", is_flag=True, help="Apply the safe fixes.")
@click.option("--unsafe-fixes", is_flag=True, help="Allow fixes that rest on an assumption.")
@click.option("--diff", is_flag=True, help="Show what --fix would change, and change nothing.")
@click.option("--stdin-filename", default="stdin.py", metavar="PATH", help="The name of `-`.")
@click.option("--no-cache", is_flag=True, help="Neither read nor write the cache.")
@output.python_option
@output.format_option("concise", "github", "sarif")
def command(
    paths: tuple[str, ...],
    fix: bool,
    unsafe_fixes: bool,
    diff: bool,
    stdin_filename: str,
    no_cache: bool,
    python: str | None,
    style: str,
) -> None:
    """Find faults in the source, without running it.

    PATH is a file, a notebook, a folder (by default this one), or `-` for standard input.
    """
    if fix and not diff and STANDARD_INPUT in paths:
        raise InputError("--fix has no file to write for standard input; use --diff")
    targets = find_targets(paths or (".",), stdin_filename, python)
    engine = BatchEngine(uses_cache=not no_cache)
    with output.progress(f"Checking {counted(len(targets.project.paths), 'file')}"):
        report = targets.narrowed(engine.check(targets.project, targets.settings))
        found = Fixed(targets.project, report, {})
        fixed = fix_all(found, targets, engine, unsafe_fixes) if fix or diff else found
    patch = None
    if diff:
        from torchsleuth.patches.writing import patch_of

        patch = patch_of(fixed.contents, targets.project, targets.from_base)
    elif fixed.contents:
        from torchsleuth.engine.saving import save_all

        save_all(fixed.contents, targets.project)
    shown = found if diff else fixed
    if patch is not None and style == "text":
        output.warn_of(report.problems, targets.from_here)
        readable = printable(patch.text.replace("\r\n", "\n"))
        click.echo(readable if sys.stdout.isatty() else patch.data, nl=False)
        click.echo(f"{counted(fixed.count, 'finding')} would be fixed.", err=True)
    else:
        output.print_report(
            shown.report,
            shown.project,
            style,
            spell=targets.from_here if style in ("text", "concise") else targets.from_base,
            closing=_closing(shown, targets),
            extra={"root": str(targets.base), "fixed": shown.count, "diff": patch and patch.text},
        )
    raise click.exceptions.Exit(_exit_code(shown.report, targets))


def _closing(state: Fixed, targets: Targets) -> str:
    findings = state.report.findings
    files = counted(sum(map(targets.includes, targets.project.paths)), "file")
    sentences = [f"Fixed {counted(state.count, 'finding')}."] if state.count else []
    sentences.append(f"Found {tally(findings) or 'no faults'} in {files}.")
    safe = sum(any(fix.safety == "safe" for fix in finding.fixes) for finding in findings)
    unsafe = sum(bool(finding.fixes) for finding in findings) - safe
    if safe:
        sentences.append(f"--fix repairs {safe}.")
    if unsafe:
        sentences.append(f"--fix --unsafe-fixes repairs {unsafe}{' more' if safe else ''}.")
    return " ".join(sentences)


def _exit_code(report: Report, targets: Targets) -> int:
    if not report.is_clean:
        return 1
    files = set(filter(targets.includes, targets.project.paths))
    nothing_checked = files and files <= {problem.path for problem in report.problems}
    return 2 if nothing_checked else 0
