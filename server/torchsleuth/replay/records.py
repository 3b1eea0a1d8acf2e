"""Reads what the probe wrote about a run: its processes, and the failures that they hit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from torchsleuth.findings import InputError
from torchsleuth.logs import Frame, Incident
from torchsleuth.logs.escape_codes import without_escape_codes
from torchsleuth.replay.decoding import MALFORMED, decode, salvage
from torchsleuth.replay.documents import Json, read_message, reading
from torchsleuth.replay.measurements import ReplayFacts
from torchsleuth.replay.messages import (
    FailureEntry,
    FileEntry,
    Position,
    ProcessReport,
    SnapshotEntry,
)

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Observation

REPORTS = "process-*.json"


def site_of(incident: Incident) -> Frame | None:
    """The innermost frame of the user's own code."""
    return next((frame for frame in reversed(incident.frames) if frame.is_user), None)


@dataclass(frozen=True)
class FailureRecord:
    """A failure. `position` has each enclosing loop's site, entry and turn, outermost first."""

    incident: Incident
    step: int = 0
    last_step: int = 0
    position: Position = ()
    time: float = 0.0
    role: str = ""
    raw_observation: Json | None = None

    @cached_property
    def observation(self) -> Observation | None:
        # Imported here, as listing recordings needs none of these classes.
        from torchsleuth.replay.observations import parse_observation

        return parse_observation(self.raw_observation) if self.raw_observation else None

    @property
    def site(self) -> Frame | None:
        return site_of(self.incident)

    @property
    def is_non_finite_loss(self) -> bool:
        return not self.incident.exception and self.incident.message.startswith("the loss is ")

    @property
    def was_inspected(self) -> bool:
        return bool(self.observation and self.observation.inspected)

    @property
    def shown_step(self) -> int | None:
        return self.step if self.position or self.step else None


@dataclass(frozen=True)
class ProcessRecord:
    """One process of a run. `replay` holds what only a replay measures."""

    role: str
    rank: int | None
    pid: int
    born: str
    has_ended: bool
    seed: int
    python: str
    device: str
    steps: int
    data_loops: tuple[str, ...]
    losses: tuple[tuple[int, float], ...]
    failures: tuple[FailureRecord, ...]
    snapshots: tuple[SnapshotEntry, ...]
    files: dict[str, FileEntry]
    created: tuple[str, ...]
    outside: tuple[str, ...]
    notes: tuple[str, ...]
    replay: ReplayFacts

    @property
    def name(self) -> str:
        """The name that identifies the same process in another run of the command."""
        return self.role if self.rank is None else str(self.rank)

    def as_if_stopped(self) -> ProcessRecord:
        """The same process without its failures, as if the probe had ended it."""
        return replace(self, failures=(), replay=replace(self.replay, stopped=True))


@dataclass(frozen=True)
class RunRecord:
    processes: tuple[ProcessRecord, ...] = ()

    @cached_property
    def failures(self) -> tuple[FailureRecord, ...]:
        """The failures in order of time, without launchers' and other ranks' repeats."""
        found = sorted((f for p in self.processes for f in p.failures), key=lambda f: f.time)
        distinct: dict[object, FailureRecord] = {}
        for failure in [f for f in found if f.site] or found:
            distinct.setdefault((failure.incident.exception, failure.site), failure)
        ordered = list(distinct.values())
        return tuple(_linked(failure, ordered[:index]) for index, failure in enumerate(ordered))

    @property
    def cause(self) -> FailureRecord | None:
        """The root cause of the fatal failure, or else the first failure that the run survived."""
        by_key = {failure.incident.key: failure for failure in self.failures}
        fatal = (f for f in self.failures if f.incident.exception and not f.incident.swallowed)
        failure = next(fatal, self.failures[0] if self.failures else None)
        while failure and failure.incident.follows in by_key:
            failure = by_key.pop(failure.incident.follows)
        return failure

    @property
    def main(self) -> ProcessRecord | None:
        """The process that failed first, else the one that trained longest."""
        cause = self.cause
        failed = (p for p in self.processes if cause and cause.time in {f.time for f in p.failures})
        busiest = max(self.processes, key=lambda p: (p.replay.stopped, p.steps), default=None)
        return next(failed, busiest)

    @property
    def steps(self) -> int:
        return max((process.steps for process in self.processes), default=0)

    @property
    def files(self) -> dict[str, FileEntry]:
        return {path: entry for p in self.processes for path, entry in p.files.items()}


def _linked(failure: FailureRecord, earlier: list[FailureRecord]) -> FailureRecord:
    for first in earlier:
        is_fatal = not first.incident.swallowed and bool(first.incident.exception)
        is_recent = first.last_step >= failure.step - 1 and not failure.incident.swallowed
        poisons = first.is_non_finite_loss or "device-side assert" in first.incident.message
        if is_fatal or is_recent or poisons:
            return replace(failure, incident=replace(failure.incident, follows=first.incident.key))
    return failure


def read_run(folder: Path) -> RunRecord:
    """Reads a recording's run, leniently: another release may have measured differently."""
    with reading(folder.name):
        reports = _reports(folder)
    return RunRecord(
        tuple(_process(r, salvage(ReplayFacts, r.replay) or ReplayFacts()) for r in reports)
    )


def read_attempt(folder: Path) -> RunRecord:
    """Reads an attempt that has just ended, strictly, as a verdict depends on it."""
    try:
        return RunRecord(
            tuple(_process(r, decode(ReplayFacts, r.replay)) for r in _reports(folder))
        )
    except (OSError, *MALFORMED) as error:
        raise InputError("what the replay reported is damaged, so there is no verdict") from error


def _reports(folder: Path) -> list[ProcessReport]:
    return [read_message(ProcessReport, file) for file in sorted(folder.glob(REPORTS))]


def _process(report: ProcessReport, facts: ReplayFacts) -> ProcessRecord:
    return ProcessRecord(
        role=report.role,
        rank=report.rank,
        pid=report.pid,
        born=report.born,
        has_ended=report.status == "ended",
        seed=report.seed,
        python=report.python,
        device=report.device,
        steps=report.steps,
        data_loops=report.data_loops,
        losses=report.losses,
        failures=tuple(_failure(entry, report) for entry in report.failures),
        snapshots=report.snapshots,
        files=report.files,
        created=report.created,
        outside=report.outside,
        notes=report.notes,
        replay=facts,
    )


def _failure(entry: FailureEntry, report: ProcessReport) -> FailureRecord:
    step, last_step, position = entry.step, entry.last_step, entry.position
    incident = Incident(
        key=entry.key,
        exception=entry.exception,
        message=without_escape_codes(entry.message),
        frames=tuple(Frame(f.path, f.line, f.function, f.source, f.user) for f in entry.frames),
        count=max(1, entry.count),
        steps=(step, last_step) if position or step else None,
        rank=report.rank,
        swallowed=entry.swallowed,
    )
    return FailureRecord(
        incident, step, last_step, position, entry.time, report.role, entry.observation
    )
