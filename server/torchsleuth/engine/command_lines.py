"""Lets the analysis read a run's command line, and turns findings there into advice."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from torchsleuth.findings import Finding, Fix, Location, Outcome, Related, Setback, apply_edits
from torchsleuth.findings.command_line import (
    COMMAND_LINE,
    as_replacement,
    command_text,
    rewordings,
    word_on,
)
from torchsleuth.source.project import Project

if TYPE_CHECKING:
    from torchsleuth.blame.experiments import Trials


def with_command(project: Project, words: Sequence[str]) -> Project:
    """Adds the run's command to the project. Even a bare one shows that no flag is set."""
    return project.edited({COMMAND_LINE: command_text(words)}) if words else project


def off_the_command(
    finding: Finding, project: Project, declared: Mapping[Location, Location]
) -> Finding:
    """Moves a finding off the command, to the line that it overrides or that reads it."""
    if all(place.path != COMMAND_LINE for place in finding.places):
        return finding
    text = project.text(COMMAND_LINE)
    trail = tuple(stop for stop in finding.trail if stop.location.path != COMMAND_LINE)
    related = tuple(_related(finding, text, declared))
    fixes = tuple(filter(None, (_reworded(fix, text) for fix in finding.fixes)))
    place, finding = finding.location, replace(finding, trail=trail, related=related, fixes=fixes)
    if place is None or place.path != COMMAND_LINE:
        return finding
    word = _quoted(text, place)
    return replace(
        finding,
        message=f"{finding.message}; the command line has {word}",
        location=declared.get(place) or (trail[0].location if trail else finding.raised_at),
        label=f"{word} overrides this" if place in declared else f"this comes from {word}",
    )


def _quoted(text: str, place: Location) -> str:
    return f"`{word_on(text, place.line).before.replace('`', '')}`"


def _related(
    finding: Finding, text: str, declared: Mapping[Location, Location]
) -> Iterator[Related]:
    for related in finding.related:
        place = related.location
        if place.path != COMMAND_LINE:
            yield related
        elif place in declared and place != finding.location:
            kind = "another suspect: " if related.message.startswith("another suspect") else ""
            yield Related(declared[place], f"{kind}{_quoted(text, place)} overrides this")


def _reworded(fix: Fix, text: str) -> Fix | None:
    """Turns edits to the command into a new command. None if a file must change as well."""
    own = [edit for edit in fix.edits if edit.location.path == COMMAND_LINE]
    if len(own) < len(fix.edits) or not own:
        return None if own else fix
    changes = rewordings(text, apply_edits(text, own))
    after, before = (" ".join(getattr(c, side) for c in changes) for side in ("after", "before"))
    title = f"Run with `{after}` in place of `{before}`"
    return replace(fix, title=title, edits=(), command=changes) if changes else None


class CommandTrials:
    """Wraps a replay's trials, passing an edited command as the words that differ."""

    def __init__(self, trials: Trials, project: Project) -> None:
        self._trials, self._project = trials, project

    def screen(self, texts: Mapping[str, str]) -> Outcome:
        return self._trials.screen(self._for_replay(texts))

    def judge(self, texts: Mapping[str, str]) -> Outcome:
        return self._trials.judge(self._for_replay(texts))

    def setback(self) -> Setback | None:
        return self._trials.setback()

    def may_screen(self) -> bool:
        return self._trials.may_screen()

    def may_judge(self) -> bool:
        return self._trials.may_judge()

    def report(self, message: str) -> None:
        self._trials.report(message)

    def _for_replay(self, texts: Mapping[str, str]) -> Mapping[str, str]:
        if COMMAND_LINE not in texts:
            return texts
        changes = rewordings(self._project.text(COMMAND_LINE), texts[COMMAND_LINE])
        return {**texts, COMMAND_LINE: "[]", **as_replacement(changes)}
