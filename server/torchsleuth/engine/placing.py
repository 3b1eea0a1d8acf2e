"""One incident placed in the project, and what each rule gets to see of it."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from torchsleuth.engine import late_errors
from torchsleuth.engine.anchoring import ProjectFiles, anchor
from torchsleuth.engine.checking import SourceCheck
from torchsleuth.engine.matching import Match
from torchsleuth.engine.rule import Failure, Rule
from torchsleuth.findings import Finding, Location, Witness
from torchsleuth.logs import Incident
from torchsleuth.source.facts import Facts, Operation

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Observation


class PlacedIncident:
    def __init__(
        self,
        incident: Incident,
        observation: Observation | None,
        source: SourceCheck,
        files: ProjectFiles,
        witness: Witness,
        *,
        is_wide: bool,
    ) -> None:
        """Unless `is_wide`, only the run's own part of a large project is looked at."""
        self.incident = incident
        self.observation = observation
        self.witness = witness
        self.anchored = anchor(incident.forward_frames or incident.frames, files)
        self.stack = self.anchored.stack
        self.source = source if is_wide else source.around(self.stack)
        self.late = observation is None and late_errors.is_reported_late(incident)

    @property
    def raised_at(self) -> Location | None:
        return self.stack[-1] if self.stack else None

    @cached_property
    def facts(self) -> Facts | None:
        """None when the log comes from another project, whose faults are not this one's."""
        project = self.source.project
        if not project.paths or (
            self.stack and not any(project.exists(p.path) for p in self.stack)
        ):
            return None
        return self.source.facts({place.path for place in self.stack})

    @cached_property
    def site(self) -> Location | None:
        """`raised_at`, narrowed to the operation that a replay saw or the traceback underlines."""
        place = self.raised_at
        if place is None or self.late:
            return place
        if self.observation and self.observation.site:
            return self.observation.site if self.observation.site.touches(place) else place
        frames = self.incident.forward_frames or self.incident.frames
        underlined = next((frame.underlined for frame in reversed(frames) if frame.is_user), "")
        if not (underlined and self.anchored.exact and self.facts):
            return place
        there = self.facts.operations_at(place.path, place.line)
        meant = {operation.location for operation in there if operation.span.text == underlined}
        return meant.pop() if len(meant) == 1 else place

    @property
    def is_reached_by_script(self) -> bool:
        """Whether the interpreter has followed the program to the line that raised."""
        place = self.raised_at
        there = self.facts.operations_at(place.path, place.line) if self.facts and place else []
        return any(operation.trace.is_script for operation in there)

    @cached_property
    def _earlier(self) -> list[Operation]:
        if not (self.late and self.facts):
            return []
        return late_errors.operations_before(self.stack, self.facts)

    def failure_for(self, rule: Rule, match: Match) -> Failure:
        found = self.source.findings(rule) if self.facts else ()
        return Failure(
            self.incident,
            match.details,
            (*self.stack[:-1], self.site) if self.site else self.stack,
            self.facts,
            self.observation,
            self.late,
            late_errors.candidates_among(self._earlier, match.operations),
            tuple(finding for finding in found if self._would_raise_here(finding)),
            found,
        )

    def _would_raise_here(self, finding: Finding) -> bool:
        place = finding.raised_at or finding.location
        if self.raised_at is None or place is None:
            return place is not None
        return place.touches(self.raised_at) or any(
            operation.span.file.path == place.path and operation.location.touches(place)
            for operation in self._earlier
        )
