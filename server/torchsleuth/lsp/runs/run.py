"""One run of the user's program, and what is known about why it failed."""

from __future__ import annotations

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from torchsleuth.findings import Finding, Location
from torchsleuth.lsp.runs.command_lines import Invocation, invocation_of
from torchsleuth.lsp.runs.secrets import runnable, shown_line
from torchsleuth.lsp.worker.jobs import Analysis
from torchsleuth.lsp.workspace.documents import Content
from torchsleuth.lsp.workspace.folders import Folder
from torchsleuth.lsp.workspace.tracking import Revision
from torchsleuth.reports.wording import with_fallout
from torchsleuth.source.notebook import Notebook

if TYPE_CHECKING:
    from torchsleuth.logs import Incident
    from torchsleuth.rehearsal.gauges.memory import Memory
    from torchsleuth.rehearsal.result import Rehearsal
    from torchsleuth.replay.result import ReplayResult


def short_id(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@dataclass(eq=False)
class Cause:
    """One cause of a run's failure. `basis` holds the texts that its places refer to.

    It is `source_backed` once the source check has shown the same fault. That check can then tell
    when the fault is repaired.
    """

    id: str
    finding: Finding
    fallout: tuple[Finding, ...]
    basis: Mapping[str, Content]
    source_backed: bool = False


@dataclass(eq=False)
class Run:
    """One run. `identity` is what it shares with other runs of its command, cell or text.

    `started_with` holds the open files as they were saved when it began, since they may be edited
    for hours before it fails. `incidents` are what its output has shown. `earlier` is the failure
    that a replay is compared with; `earlier_texts` and `earlier_notebooks` are the files, and the
    notebook of its `cell`, as they were at that failure.
    `settled` has the count of each incident whose cause the output may no longer rewrite.
    `written_at` is when its log file last changed. A run of the kind `rehearsal` is only ever
    rehearsed, and its `replay` is how that ran. It `has_failed` if its replay was about a failure.
    `recorded_line` is the command as its recording shows it, which hides the secrets that the run
    came across.
    """

    id: str
    kind: str
    title: str
    folder: Folder
    identity: object = None
    cwd: Path | None = None
    python: str | None = None
    command_line: str | None = None
    recorded_line: str | None = None
    argv: tuple[str, ...] | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    recording: str | None = None
    cell: Location | None = None
    started_at: float = field(default_factory=time.time)
    started_with: dict[str, str] = field(default_factory=dict)
    written_at: float | None = None
    is_running: bool = True
    is_replaying: bool = False
    exit_code: int | None = None
    has_passed: bool = False
    incidents: tuple[Incident, ...] = ()
    earlier: Incident | None = None
    earlier_texts: dict[str, str] = field(default_factory=dict)
    earlier_notebooks: dict[str, Notebook] = field(default_factory=dict)
    causes: list[Cause] = field(default_factory=list)
    settled: dict[str | None, int] = field(default_factory=dict)
    replay: ReplayResult | None = None
    replayed_at: float = 0.0
    has_failed: bool = False
    replay_basis: Mapping[str, Content] = field(default_factory=dict)
    rehearsal: Rehearsal | None = None
    memory: Memory | None = None

    @property
    def can_replay(self) -> bool:
        return bool(self.argv or self.command_line or self.recording)

    @property
    def invocation(self) -> Invocation | None:
        cwd = self.cwd or self.folder.root
        return invocation_of(self.command_line, cwd, self.python) if self.command_line else None

    @property
    def shown_command(self) -> str:
        """The command to show. It has no secrets, so it is not the one to run."""
        return self.recorded_line or shown_line(self.command_line or "") or self.title

    @property
    def noun(self) -> str:
        return "rehearsal" if self.kind == "rehearsal" else "replay"

    @property
    def verb(self) -> str:
        return "Rehearse" if self.kind == "rehearsal" else "Replay"

    @property
    def doing(self) -> str:
        return "Rehearsing" if self.kind == "rehearsal" else "Replaying"

    @property
    def is_listed(self) -> bool:
        is_news = self.has_failed or self.rehearsal
        return bool(self.causes or self.is_replaying or (self.replay and is_news))

    @property
    def paths(self) -> set[str]:
        """The files that its marks and values are in."""
        return set(self.replay_basis).union(*(cause.basis for cause in self.causes))

    def is_like(self, other: Run) -> bool:
        """Whether the later of the two runs outdates the earlier."""
        if isinstance(self.identity, Invocation) and isinstance(other.identity, Invocation):
            return self.identity.is_same_as(other.identity)
        return self.identity is not None and self.identity == other.identity

    def has_command_of(self, other: Run) -> bool:
        own, others = self.invocation, other.invocation
        return bool(own and others and own.is_same_as(others))

    def is_started_by(self, typed: str) -> bool:
        """Whether that is its command, as it runs or as it is shown."""
        return bool(self.command_line) and typed in (self.command_line, self.shown_command)

    def with_command(self, typed: str) -> Run:
        """Returns a copy with an edited command, and the same folder, interpreter and variables."""
        line = runnable(typed)
        return replace(self, kind="terminal", command_line=line, recorded_line=None, argv=None)

    def take_command(self, source: Run) -> None:
        """Takes another run's command, folder, interpreter and variables, updating the title."""
        if self.title in ("", self.shown_command) and (self.command_line or not self.title):
            self.title = source.shown_command
        self.command_line, self.argv, self.recording = source.command_line, source.argv, None
        self.recorded_line = source.recorded_line
        self.cwd, self.python, self.environment = source.cwd, source.python, source.environment
        self.identity = self.invocation

    def take_explanation(self, analysis: Analysis, saved: Mapping[str, str]) -> None:
        """Renews its causes from its output. `saved` are the open files as they are on disk.

        A nested shell or a log file goes on across edits, and its old tracebacks must not be
        read against the new source, unless they are printed again.
        """
        for cause in self.causes:
            if Revision(cause.basis, analysis.contents.get).has_changes:
                self.settled.setdefault(cause.finding.incident, cause.finding.count)
        for incident in self.incidents:
            if not incident.swallowed and incident.count > self.settled.get(incident.key, 0):
                self.settled.pop(incident.key, None)
        printed = {incident.key for incident in self.incidents}
        kept = [
            cause
            for cause in self.causes
            if cause.finding.incident in self.settled
            or (self.replay and cause.finding.incident not in printed)
        ]
        fresh = [c for c in self._causes_in(analysis) if c.finding.incident not in self.settled]
        self.causes = [*kept, *fresh]
        first = fresh[0].finding.incident if fresh and not self.replay else None
        if earlier := next((each for each in self.incidents if each.key == first), None):
            self._compare_with(earlier, {**saved, **analysis.contents, **self.started_with})

    def take_replay(
        self, result: ReplayResult, analysis: Analysis, saved: Mapping[str, Content]
    ) -> None:
        """Takes a replay's result. The causes stay if it ended early or missed the failure."""
        self.replay, self.replay_basis, self.replayed_at = result, analysis.contents, time.time()
        self.has_failed |= bool(self.causes or analysis.findings) or result.outcome == "passed"
        is_telling = bool(result.failures) or result.outcome == "hidden" or not self.causes
        if result.outcome == "passed" or (analysis.findings and is_telling):
            self.settled.update((incident.key, incident.count) for incident in self.incidents)
            self.causes = self._causes_in(analysis)
        if result.failures and result.outcome in ("failed", "next-failure"):
            self._compare_with(result.failures[0].incident, {**saved, **analysis.contents})
            if self.command_line and self.kind != "recording":
                self.recording = None  # The recording is of the previous failure.

    def take_rehearsal(self, rehearsal: Rehearsal, analysis: Analysis) -> None:
        """Takes a rehearsal's result. The causes stay if it ended early and found nothing."""
        self.rehearsal, self.replay, self.memory = rehearsal, rehearsal.run, analysis.memory
        self.replay_basis, self.replayed_at = analysis.contents, time.time()
        if analysis.findings or rehearsal.run.outcome == "completed":
            self.causes = self._causes_in(analysis)

    def dismiss(self, chosen: Callable[[Cause], bool]) -> None:
        for cause in filter(chosen, self.causes):
            self.settled[cause.finding.incident] = cause.finding.count
        self.causes = [cause for cause in self.causes if not chosen(cause)]
        if not self.causes:
            self.replay, self.replay_basis, self.rehearsal, self.memory = None, {}, None, None
            self.has_failed = False

    def _compare_with(self, incident: Incident, texts: Mapping[str, Content]) -> None:
        self.earlier = incident
        self.earlier_texts = {path: text for path, text in texts.items() if isinstance(text, str)}

    def _causes_in(self, analysis: Analysis) -> list[Cause]:
        seen: Counter[str | None] = Counter()
        causes = []
        for finding, fallout in with_fallout(analysis.findings):
            seen[finding.incident] += 1
            name = short_id(self.id, finding.incident, seen[finding.incident])
            causes.append(Cause(name, finding, tuple(fallout), analysis.contents))
        return causes
