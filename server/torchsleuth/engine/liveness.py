"""Tells which code in a project's packages nothing runs, so that its findings can be hints.

That the interpreter never got somewhere proves nothing: frameworks call hooks, and registries and
configurations pick classes. So this goes by names alone. Whatever live code or a configuration
mentions is live, a class with all of its methods, and every doubt counts as life.
"""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import PurePosixPath

from torchsleuth.engine.assessments import Assessment
from torchsleuth.engine.passages import Passage, holding, passages_of
from torchsleuth.engine.spreading import Spread
from torchsleuth.findings import Finding, Location
from torchsleuth.source.discovery import SOURCE_SUFFIXES
from torchsleuth.source.syntax import WORD
from torchsleuth.source.units import merged
from torchsleuth.source.workspace import Workspace

Cuts = dict[str, tuple[str, list[Passage]]]

_MOST_CONFIGS_IN_A_FOLDER = 500  # More files of one kind are data, and name no code.
_TEST = re.compile(r"(?:^|/)(?:tests?/|test_[^/]*$|conftest\.py$)|_test\.py$")
_TOOLING = ("setup.py", "conf.py", "noxfile.py")
_PROGRAM_NAME = re.compile(r"main|train|finetun|eval|infer|predict|^run|^cli$")
_PROGRAM_TEXT = re.compile(
    r"\b(?:argparse|argv|parse_args|click|typer|fire|hydra|absl|tyro|LightningCLI|Trainer)\b"
    r"|\.step\(\)|\.fit\("
)
_SHEBANG = re.compile(r"#!.*\b(?:i?python|uv run)")
_LAUNCH = re.compile(r"-m[\s\"',]+[\w.]*?(\w+)(?![\w.])|\b(\w+)\.py\b")


class Liveness:
    """One snapshot, read only when a finding lies in a package. `cuts` is kept between them."""

    def __init__(self, workspace: Workspace, assessments: Sequence[Assessment], cuts: Cuts) -> None:
        self._workspace = workspace
        self._assessments = assessments
        self._cuts = cuts
        self._used: dict[str, bool] = {}

    def softened(self, finding: Finding, placed: Finding) -> Finding:
        """`placed`, which is the finding after blame, as a hint if nothing runs its line."""
        place = placed.location
        if placed.severity == "hint" or not place or not self._is_in_used_package(place.path):
            return placed
        if _TEST.search(place.path):
            return placed
        before = [p for p in self._passages(place.path) if p.line <= place.line]
        if not before:
            return placed
        if self._is_met_by_a_script(finding) or before[-1] in self._spread.live:
            return placed
        if self._spread.is_unbounded:
            return placed
        if before[-1].kind != "main" and self._runs_on_import(place):
            return placed
        why = "only in this module's demo" if before[-1].kind == "main" else "no script uses this"
        return replace(placed, severity="hint", message=f"{placed.message} ({why})")

    def _runs_on_import(self, place: Location) -> bool:
        """All but the bodies of functions do, be they of no use."""
        parsed = self._workspace.parsed(place.path)
        function = parsed.syntax.function_at(place) if parsed else None
        is_in_body = function is not None and place.line >= function.body[0].lineno
        return not is_in_body and place.path in self._spread.loaded

    def _is_met_by_a_script(self, finding: Finding) -> bool:
        return any(
            other.location == finding.location
            for assessment in self._runs
            for other in assessment.findings.get(finding.rule, ())
        )

    def _is_in_used_package(self, path: str) -> bool:
        """A library that no script uses is there for callers that we cannot see."""
        package = self._package_of(path)
        if package and package not in self._used:
            self._used[package] = any(self._is_script_using(p, package) for p in self._sources)
        return bool(package) and self._used[package]

    def _is_script_using(self, path: str, package: str) -> bool:
        if self._package_of(path) or _TEST.search(path) or PurePosixPath(path).name in _TOOLING:
            return False
        return (
            package in (self._workspace.text(path) or "")
            and package in self._imported_by(path)
            and any(p.kind in ("main", "code") and "(" in p.text for p in self._passages(path))
        )

    def _package_of(self, path: str) -> str:
        """The name of the outermost one. A notebook is no part of any."""
        folders = path.split("/")[:-1] if path.endswith(".py") else []
        for depth, name in enumerate(folders, 1):
            if self._workspace.is_package("/".join(folders[:depth])):
                return name
        return ""

    @cached_property
    def _sources(self) -> list[str]:
        project = self._workspace.project
        return sorted({*project.paths, *filter(self._is_python, project.survey)})

    @cached_property
    def _others(self) -> list[str]:
        kinds = defaultdict(list)
        for path in self._workspace.project.survey:
            if not self._is_python(path):
                kinds[posixpath.dirname(path), posixpath.splitext(path)[1]].append(path)
        few = (paths for paths in kinds.values() if len(paths) <= _MOST_CONFIGS_IN_A_FOLDER)
        return [path for paths in few for path in paths]

    def _is_python(self, path: str) -> bool:
        if PurePosixPath(path).suffix:
            return path.endswith(SOURCE_SUFFIXES)
        return bool(_SHEBANG.match(self._workspace.small_text(path) or ""))

    def _passages(self, path: str) -> list[Passage]:
        text = self._workspace.text(path) or ""
        if path not in self._cuts or self._cuts[path][0] != text:
            self._cuts[path] = text, passages_of(path, text)
        return self._cuts[path][1]

    def _imported_by(self, path: str) -> set[str]:
        return set(WORD.findall(" ".join(passage.imports for passage in self._passages(path))))

    @cached_property
    def _demos(self) -> set[str]:
        """Modules that are there to be imported, and show no sign of being run as programs."""
        mains = {
            path: PurePosixPath(path).stem
            for path in self._sources
            if self._package_of(path) and not _TEST.search(path)
            if any(passage.kind == "main" for passage in self._passages(path))
            if not any(_PROGRAM_TEXT.search(passage.text) for passage in self._passages(path))
        }
        if not mains:
            return set()
        imported = {word for path in self._sources for word in self._imported_by(path)}
        loose = (path for path in self._sources if not self._package_of(path))
        texts = (self._workspace.small_text(path) or "" for path in (*self._others, *loose))
        launched = {module or file for text in texts for module, file in _LAUNCH.findall(text)}
        modules = imported - launched
        return {
            p for p, stem in mains.items() if stem in modules and not _PROGRAM_NAME.search(stem)
        }

    @cached_property
    def _runs(self) -> list[Assessment]:
        return [v for v in self._assessments if v.unit.is_script and v.unit.path not in self._demos]

    @cached_property
    def _spread(self) -> Spread:
        files = {path: self._passages(path) for path in self._sources}
        spread = Spread(files)
        for path, passages in files.items():
            if not self._package_of(path):
                spread.reach(passages, is_outside=True)
            elif not _TEST.search(path):  # Its own tests do not show what a package is used for.
                running = ("code",) if path in self._demos else ("code", "main")
                spread.reach(passage for passage in passages if passage.kind in running)
        for path, keys in merged(assessment.reached for assessment in self._runs).items():
            spread.reach(holding(files.get(path, []), keys))
        for path in self._others:
            if not path.endswith((".md", ".rst")):
                spread.mention(WORD.findall(self._workspace.small_text(path) or ""))
        spread.mention(["__getattr__"])  # A module's own is called by Python.
        spread.settle()
        return spread
