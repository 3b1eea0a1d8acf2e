"""Turns a project into facts, one unit at a time, redoing only the work that an edit touches."""

from __future__ import annotations

import ast
import gc
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from torchsleuth.findings import Location, Problem
from torchsleuth.source.discovery import SOURCE_SUFFIXES
from torchsleuth.source.facts import Facts
from torchsleuth.source.files import Files, WatchedProject
from torchsleuth.source.project import Project
from torchsleuth.source.reading import Content
from torchsleuth.source.trace import Conflict, Trace
from torchsleuth.source.units import Unit
from torchsleuth.source.workspace import Parsed, Question, Reader, Workspace

_RECURSION_LIMIT = 3000
_MANY_OBJECTS = 200_000
_BARE_TRACE_OPERATIONS = 20  # The size of a trace with no operations, counted in operations.


class _Result(NamedTuple):
    """The traces of one unit, and all that they depend on."""

    traces: list[Trace]
    answers: dict[Question, Any]
    covered: frozenset[str]
    size: int


class Analyzer:
    """Keeps parses and traces between calls. The facts are the same as a new analyzer's.

    Traces take far more memory than findings, so only the latest stay: as many as fit into
    `kept_operations`, and the very last in any case.
    """

    def __init__(self, *, kept_operations: int = 20_000) -> None:
        self._kept_operations = kept_operations
        self._workspace: Workspace | None = None
        self._results: dict[tuple[str, bool], _Result] = {}

    def workspace(self, project: Project) -> Workspace:
        earlier = self._workspace
        if earlier is not None and earlier.project is project:
            return earlier
        parses = earlier.parses_to_keep() if earlier else {}
        present = set(project.paths)
        self._results = {key: kept for key, kept in self._results.items() if key[0] in present}
        self._workspace = Workspace(project, parses)
        return self._workspace

    def edited(self, project: Project, contents: Mapping[str, Content]) -> Project:
        """Like `Project.edited`, but keeps what is known about the other files."""
        earlier, later = self._workspace, project.edited(contents)
        if earlier is not None and earlier.project is project:
            self.workspace(later).inherit(earlier, contents)
        return later

    def forget_traces(self) -> None:
        self._results.clear()

    def analyze_units(self, project: Project, units: Sequence[Unit]) -> Facts:
        workspace = self.workspace(project)
        with deep_and_uncollected():
            traces = [trace for unit in units for trace in self._run(workspace, unit).traces]
        subjects = [unit.path for unit in units if not unit.is_script]
        return _facts(Reader(workspace, {}), traces, subjects)

    def analyze_unit(self, project: Project, unit: Unit) -> tuple[Facts, Reader]:
        """Returns the unit's facts, and a reader that records what is later asked of them."""
        workspace = self.workspace(project)
        result = self._run(workspace, unit)
        reader = Reader(workspace, dict(result.answers))
        reader.ask(Workspace.libraries)
        subjects = () if unit.is_script else (unit.path,)
        return _facts(reader, result.traces, subjects, unit.called), reader

    def rerun(
        self,
        project: Project,
        unit: Unit,
        texts: Mapping[str, str],
        is_enough: Callable[[Conflict], bool] | None = None,
    ) -> Facts:
        """The unit's facts if these files had these texts. The analyzer's caches are unchanged.

        A trace stops, incomplete, after the first statement with a conflict that satisfies
        `is_enough`.
        """
        current = self._workspace
        if current is None or current.project is not project:
            current = Workspace(project, current.parses_to_keep() if current else {})
        reader = Reader(current.with_texts(texts), {})
        with deep_and_uncollected():
            traces = _trace(reader, unit, is_enough)
        return _facts(reader, traces, () if unit.is_script else (unit.path,), unit.called)

    def _run(self, workspace: Workspace, unit: Unit) -> _Result:
        key = (unit.path, unit.is_script)
        result = self._results.pop(key, None)
        if not (
            result and result.covered == unit.covered and workspace.still_holds(result.answers)
        ):
            reader = Reader(workspace, {})
            traces = _trace(reader, unit)
            size = sum(len(trace.operations) + _BARE_TRACE_OPERATIONS for trace in traces)
            result = _Result(traces, reader.answers, unit.covered, size)
        if result.traces:
            self._results[key] = result
            excess = sum(kept.size for kept in self._results.values()) - self._kept_operations
            while excess > 0 and len(self._results) > 1:
                excess -= self._results.pop(next(iter(self._results))).size
        return result


def _trace(
    reader: Reader, unit: Unit, is_enough: Callable[[Conflict], bool] | None = None
) -> list[Trace]:
    parsed = reader.ask(Workspace.parsed, unit.path)
    if parsed is None or not (_is_script(reader, parsed) if unit.is_script else parsed.uses_torch):
        return []
    from torchsleuth.source.interpreter import entries

    if unit.is_script:
        return [entries.run_script(reader, unit.path, is_enough)]
    covered = {node for node, key in parsed.syntax.function_keys.items() if key in unit.covered}
    return entries.run_functions(reader, unit.path, covered, is_enough)


# CPython maps more memory for frames whenever a call crosses the end of a 16 KB chunk, and unmaps
# it on return. A frame this large gets a chunk with room for all the interpreter's recursion.
_trace.__code__ = _trace.__code__.replace(co_stacksize=2**16)


def _is_script(reader: Reader, parsed: Parsed) -> bool:
    """Whether to run the file as a script. One without torch may drive files that use it."""
    folder = parsed.syntax.path.rpartition("/")[0]
    if not parsed.uses_torch:
        is_entry = not folder or "__main__" in parsed.syntax.text
        if not (is_entry and reader.ask(Workspace.uses_torch)):
            return False
    in_package = folder and reader.ask(Workspace.is_package, folder)
    return parsed.outline.looks_like_script if in_package else parsed.outline.runs_code


def _facts(
    reader: Reader,
    traces: Sequence[Trace],
    subjects: Sequence[str],
    called: frozenset[str] = frozenset(),
) -> Facts:
    workspace = reader.workspace
    explored: dict[ast.AST, list[Trace]] = {}

    def explore(path: str, line: int) -> list[Trace]:
        from torchsleuth.source.interpreter import entries

        parsed = reader.ask(Workspace.parsed, path) if path.endswith(SOURCE_SUFFIXES) else None
        function = parsed.syntax.function_at(Location(path, line)) if parsed else None
        if parsed is None or function is None:
            return []
        if function not in explored:
            with deep_and_uncollected():
                others = parsed.syntax.function_keys.keys() - {function}
                explored[function] = entries.run_functions(reader, path, others)
        return explored[function]

    problems = [
        *filter(None, (_problem_of(reader, path) for path in subjects)),
        *dict.fromkeys(problem for trace in traces for problem in trace.problems),
    ]
    project, files = WatchedProject(reader), Files(reader)
    return Facts(project, traces, files, workspace.versions, problems, explore, subjects, called)


def _problem_of(reader: Reader, path: str) -> Problem | None:
    parsed = reader.ask(Workspace.parsed, path)
    return parsed.problem if parsed else reader.ask(Workspace.problem, path)


@contextmanager
def deep_and_uncollected() -> Iterator[None]:
    """Raises the recursion limit and turns the garbage collector off.

    Nearly all that is allocated here lives on, so collecting would only cost time.
    """
    limit, collects = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    gc.disable()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        # Moves the new objects to the oldest generation without scanning them. That would also
        # thaw what a worker has frozen, which it would then scan after every keystroke.
        if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        if collects:
            gc.enable()
