"""Keeps text from logs and source files plain, wherever an editor might give it a meaning."""

from __future__ import annotations

from torchsleuth.findings import Finding
from torchsleuth.logs.escape_codes import without_escape_codes
from torchsleuth.reports.escaping import fenced, prose
from torchsleuth.reports.wording import printable

_MAX_LENGTH = 2000


def plain(text: str) -> str:
    """Removes escape codes and control characters, and cuts the text to fit a window."""
    shown = printable(without_escape_codes(text[:_MAX_LENGTH]))
    return shown + "…" if len(text) > _MAX_LENGTH else shown


def one_line(text: str) -> str:
    return " ".join(plain(text).split())


def notice(text: str) -> str:
    """Cleans a message or title, so that VS Code finds no `[links](...)` or `$(icons)` in it."""
    return plain(text).replace("](", "] (").replace("$(", "$ (")


def located(finding: Finding) -> str:
    return f"{finding.location}: {finding.message}" if finding.location else finding.message


def markdown(text: str) -> str:
    """One line that reads as `text` does, with its names in backticks set as code."""
    return prose(plain(text))


def code_block(text: str) -> str:
    return fenced("", plain(text))
