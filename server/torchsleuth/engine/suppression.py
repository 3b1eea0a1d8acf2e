"""Comments that silence source findings: `# torchsleuth: ignore[rule]` and `ignore-file[rule]`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from torchsleuth.engine.registry import Registry, did_you_mean
from torchsleuth.findings import Edit, Finding, Fix, InputError, Location
from torchsleuth.source.discovery import SOURCE_SUFFIXES
from torchsleuth.source.parsing.lexing import strings_and_comments
from torchsleuth.source.project import Project

UNUSED_SUPPRESSION = "unused-suppression"
COMMENT_MARK = "torchsleuth:"
_COMMENT = re.compile(r"#\s*torchsleuth:\s*ignore(?P<file>-file)?\[(?P<rules>[^][]*)\]")
_TAKES_COMMENTS = (*SOURCE_SUFFIXES, ".yaml", ".yml", ".toml")


@dataclass(frozen=True)
class Suppression:
    location: Location
    rules: tuple[str, ...]
    whole_file: bool

    def covers(self, finding: Finding) -> bool:
        place = finding.location
        if place is None or finding.rule not in self.rules:
            return False
        return self.whole_file or place.touches(self.location)

    def rewritten(self, rules: Sequence[str]) -> Edit:
        word = "ignore-file" if self.whole_file else "ignore"
        return Edit(self.location, f"# torchsleuth: {word}[{', '.join(rules)}]")


def suppressions_in(project: Project, path: str) -> list[Suppression]:
    try:
        if COMMENT_MARK not in project.text(path):
            return []
    except InputError:
        return []
    found = []
    for number, start in _comment_starts(project, path):
        for match in _COMMENT.finditer(project.line(path, number), start):
            place = Location(path, number, match.start() + 1, number, match.end() + 1)
            rules = tuple(match["rules"].replace(",", " ").split())
            found.append(Suppression(place, rules, bool(match["file"])))
    return found


def suppression_fix(finding: Finding, project: Project) -> Fix | None:
    """The edit that silences a reported finding, if one of its lines can take a comment."""
    place = finding.location
    if place is None or not place.path.endswith(_TAKES_COMMENTS):
        return None
    notebook = project.notebook(place.path)
    edit = _silencing_edit(finding.rule, notebook.from_cell(place) if notebook else place, project)
    if edit and notebook:
        edit = replace(edit, location=notebook.to_cell(edit.location))
    return Fix(f"Ignore {finding.rule} on this line", (edit,)) if edit else None


def unused_suppressions(
    suppressions: Sequence[Suppression],
    findings: Sequence[Finding],
    was_checked: Callable[[str], bool],
    registry: Registry,
    project: Project,
) -> Iterator[Finding]:
    """A hint for each comment that names an unknown rule, or one that ran and found nothing."""
    for comment in suppressions:
        used = {finding.rule for finding in findings if comment.covers(finding)}
        unknown = [name for name in comment.rules if name not in registry.rules]
        idle = [name for name in comment.rules if name not in used and was_checked(name)]
        if unknown:
            hint = did_you_mean(unknown[0], registry.rules)
            message = f"there is no rule named `{unknown[0]}`{hint}"
            yield Finding(UNUSED_SUPPRESSION, message, comment.location, "hint", "proven")
        elif idle:
            names = ", ".join(f"`{name}`" for name in idle)
            kept = [name for name in comment.rules if name not in idle]
            edit = comment.rewritten(kept) if kept else _removal(comment.location, project)
            yield Finding(
                UNUSED_SUPPRESSION,
                f"this comment ignores {names}, which finds nothing here",
                comment.location,
                "hint",
                "proven",
                fixes=(Fix("Remove the unused suppression", (edit,)),),
            )


def _comment_starts(project: Project, path: str) -> Iterator[tuple[int, int]]:
    """Yields each comment's line (from 1) and column (from 0).

    In a file that is not Python, the start of every line is yielded.
    """
    lines = project.lines(path)
    if not path.endswith(SOURCE_SUFFIXES):
        yield from ((number, 0) for number in range(1, len(lines) + 1))
        return
    source, number, counted = "\n".join(lines), 1, 0
    for piece in strings_and_comments(source):
        if not piece.quote:
            number += source.count("\n", counted, piece.start)
            counted = piece.start
            yield number, len(lines[number - 1]) - (piece.end - piece.start)


def _silencing_edit(rule: str, place: Location, project: Project) -> Edit | None:
    for comment in suppressions_in(project, place.path):
        if not comment.whole_file and comment.location.touches(place):
            return comment.rewritten([*comment.rules, rule])
    for number in range(place.line, place.last_line + 1):
        line = project.line(place.path, number)
        if not line.endswith("\\") and not _ends_inside_string(project, place.path, number):
            end = Location(place.path, number, len(line.rstrip()) + 1, number, len(line) + 1)
            return Edit(end, f"  # torchsleuth: ignore[{rule}]")
    return None


def _ends_inside_string(project: Project, path: str, number: int) -> bool:
    lines = project.lines(path)
    end = len("\n".join(lines[:number]))
    return any(piece.start < end < piece.end for piece in strings_and_comments("\n".join(lines)))


def _removal(place: Location, project: Project) -> Edit:
    """Takes the comment with the space before it, and keeps whatever was written after it."""
    line = project.line(place.path, place.line)
    after = line[place.end_column - 1 :].strip()
    start = place.column if after else len(line[: place.column - 1].rstrip()) + 1
    kept = after if not after or after.startswith("#") else f"# {after}"
    return Edit(replace(place, column=start, end_column=len(line) + 1), kept)
