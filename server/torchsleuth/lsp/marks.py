"""Joins what the source, the runs and the replays found into one mark per fault."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from torchsleuth.findings import Finding, Fix, Location, Outcome
from torchsleuth.lsp.runs.run import Cause, Run, short_id
from torchsleuth.lsp.runs.store import Runs
from torchsleuth.lsp.runs.tried import FixReplay, Tried
from torchsleuth.lsp.workspace.folders import Folder, Workspace
from torchsleuth.lsp.workspace.tracking import Revision

# By the id of the mark and the title of the fix.
FixReplays = dict[tuple[str, str], FixReplay]


@dataclass(frozen=True)
class Mark:
    """A finding where it is in the text as it is now; with a `run`, one of that run's causes.

    A cause `is_edited` once its line changed or its fault left the source: it is then no longer
    underlined, and waits for a replay. `repeats` is the id of a newer mark for the same fault.
    `tried` has the verdicts on its fixes, by title.
    """

    id: str
    folder: Folder
    finding: Finding
    fallout: tuple[Finding, ...] = ()
    run: Run | None = None
    cause: Cause | None = None
    is_edited: bool = False
    repeats: str | None = None
    tried: Mapping[str, Tried] = field(default_factory=dict)

    @property
    def is_shown(self) -> bool:
        return not self.is_edited and self.repeats is None

    @property
    def place(self) -> Location | None:
        return self.finding.location or self.finding.raised_at

    @property
    def is_rehearsed(self) -> bool:
        return self.run is not None and self.run.kind == "rehearsal"

    def outcome_of(self, fix: Fix) -> Outcome | None:
        """Returns the fix's outcome, or None once the code that it was tried on has been edited."""
        tried = self.tried.get(fix.title)
        return tried.outcome if tried and not tried.is_stale else None

    def is_in(self, folder: Folder, text: Location) -> bool:
        """Whether it is in the same file, or the same cell, as that place."""
        place = self.place if self.folder is folder else None
        return place is not None and (place.path, place.cell) == (text.path, text.cell)


def join_marks(workspace: Workspace, runs: Runs, replays: FixReplays) -> list[Mark]:
    """Builds all marks. A fault in nested folders is found by both, but marked by the inner."""
    marks: list[Mark] = []
    for folder in sorted(workspace, key=lambda folder: -len(folder.root.parts)):
        inner = {_fault(mark) for mark in marks if mark.folder.root.is_relative_to(folder.root)}
        own = _marks_in(folder, workspace, runs)
        marks += [mark for mark in own if mark.run or not inner or _fault(mark) not in inner]
    return [_with_verdicts(mark, replays, workspace) for mark in marks]


def _with_verdicts(mark: Mark, replays: FixReplays, workspace: Workspace) -> Mark:
    """Attaches each fix's verdict, preferring one on the current code, then a requested one."""
    verdicts = {}
    for fix in mark.finding.fixes:
        known = []
        if replay := replays.get((mark.id, fix.title)):
            is_stale = workspace.revision(mark.folder, replay.basis).has_changes
            known.append(Tried(replay.result.outcome, is_stale, replay))
        if fix.outcome and mark.cause:
            is_stale = workspace.revision(mark.folder, mark.cause.basis).has_changes
            known.append(Tried(fix.outcome, is_stale, got_further=fix.got_further))
        if known:
            verdicts[fix.title] = min(known, key=lambda tried: tried.is_stale)
    return replace(mark, tried=verdicts) if verdicts else mark


def _fault(mark: Mark) -> object:
    place = mark.place
    return place and (mark.finding.rule, mark.folder.root / place.path, place.cell, place.line)


def _marks_in(folder: Folder, workspace: Workspace, runs: Runs) -> Iterator[Mark]:
    sourced = list(_source_findings(folder, workspace))
    shown: list[Mark] = []
    for run in runs:
        for cause in run.causes if run.folder is folder else ():
            mark = _mark_of(cause, run, sourced, workspace.revision(folder, cause.basis))
            newer = (other.id for other in shown if is_same_fault(mark.finding, other.finding))
            mark = replace(mark, repeats=next(newer, None))
            shown += [mark] if mark.is_shown else []
            yield mark
    for finding in sourced:
        if not any(is_same_fault(finding, sharper.finding) for sharper in shown):
            yield Mark(short_id(folder.root, finding.rule, finding.location), folder, finding)


def _source_findings(folder: Folder, workspace: Workspace) -> Iterator[Finding]:
    """Yields the source findings at their present places.

    A finding is left out while an inner folder's file that it points into has unsaved changes,
    which this folder's analysis has not seen.
    """
    revision = workspace.revision(folder, folder.analysis.contents)
    for finding in folder.analysis.findings:
        changed = set(filter(revision.has_changed, {place.path for place in finding.places}))
        documents = filter(None, (workspace.documents.at(folder.root / path) for path in changed))
        if all(workspace.owner(document) in (folder, None) for document in documents):
            yield revision.finding(finding) if changed else finding


def _mark_of(cause: Cause, run: Run, sourced: list[Finding], revision: Revision) -> Mark:
    failed = [
        fix
        for fix in cause.finding.failed_fixes
        if all(edit.location.path in cause.basis for edit in fix.edits)
    ]
    finding = revision.finding(replace(cause.finding, fixes=(*cause.finding.fixes, *failed)))
    twin = next((other for other in sourced if is_same_fault(finding, other)), None)
    cause.source_backed |= twin is not None
    place = cause.finding.location or cause.finding.raised_at
    is_applied = any(map(revision.was_applied, cause.finding.fixes))
    is_edited = (
        (place is not None and revision.was_edited(place))
        or (cause.source_backed and twin is None)
        or is_applied
        or (finding.incident is None and revision.is_silenced(finding))
    )
    if is_applied:
        # The fixes are alternatives, and a second one on top of the first would do harm.
        finding = replace(finding, fixes=())
    elif twin and not finding.fixes:
        finding = replace(finding, fixes=twin.fixes)
    fallout = tuple(map(revision.finding, cause.fallout))
    return Mark(cause.id, run.folder, finding, fallout, run, cause, is_edited)


def is_same_fault(one: Finding, other: Finding) -> bool:
    """Whether two of rule, blamed place and raising place agree. Evidence may change one."""
    agreements = (
        one.rule == other.rule,
        _touch(one.location, other.location),
        _touch(one.raised_at, other.raised_at),
    )
    return sum(agreements) >= 2


def _touch(one: Location | None, other: Location | None) -> bool:
    return one is not None and other is not None and one.touches(other)
