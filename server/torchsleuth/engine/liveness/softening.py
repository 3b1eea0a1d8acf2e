"""Downgrades a finding to a hint if it is in package code that nothing runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from torchsleuth.engine.assessments import Assessment
from torchsleuth.engine.liveness.census import TEST, Census, Registrar, package_of
from torchsleuth.engine.liveness.passages import passages_of
from torchsleuth.findings import Finding, Location
from torchsleuth.source.workspace import Reader, Workspace


class Liveness:
    """The live code of one snapshot, worked out only when a finding lies in a package."""

    def __init__(
        self, workspace: Workspace, assessments: Sequence[Assessment], registrar: Registrar
    ) -> None:
        self._workspace = workspace
        self._scripts = [assessment for assessment in assessments if assessment.unit.is_script]
        self._registrar = registrar

    def softened(self, finding: Finding, placed: Finding) -> Finding:
        """`placed`, which is the finding after blame, as a hint if nothing runs its line."""
        place = placed.location
        if placed.severity == "hint" or not place or TEST.search(place.path):
            return placed
        package = package_of(Reader(self._workspace, {}), place.path)
        if not package or package not in self._census.used_packages or self._census.is_unbounded:
            return placed
        passages = passages_of(self._workspace.text(place.path) or "")
        before = [passage for passage in passages if passage.line <= place.line]
        if not before or (place.path, len(before) - 1) in self._census.live:
            return placed
        if self._is_met_by_a_script(finding):
            return placed
        if before[-1].kind != "main" and self._runs_on_import(place):
            return placed
        why = "only in this module's demo" if before[-1].kind == "main" else "no script uses this"
        return replace(placed, severity="hint", message=f"{placed.message} ({why})")

    def _runs_on_import(self, place: Location) -> bool:
        """Whether the place is outside any function body, in a file that may be imported."""
        parsed = self._workspace.parsed(place.path)
        function = parsed.syntax.function_at(place) if parsed else None
        is_in_body = function is not None and place.line >= function.body[0].lineno
        return not is_in_body and place.path in self._census.loaded

    def _is_met_by_a_script(self, finding: Finding) -> bool:
        return any(
            other.location == finding.location
            for assessment in self._scripts
            if assessment.unit.path not in self._census.demos
            for other in assessment.findings.get(finding.rule, ())
        )

    @cached_property
    def _census(self) -> Census:
        reached = {script.unit.path: script.reached for script in self._scripts if script.reached}
        return self._registrar.census(self._workspace, reached)
