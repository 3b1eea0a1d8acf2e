"""The engine as an editor needs it: what an edit shows nearby comes first, and the rest later."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from torchsleuth.engine.assessments import Assessment
from torchsleuth.engine.batch import BatchEngine
from torchsleuth.engine.carrying import Shift, carried_blame, has_same_findings, near_the_edit
from torchsleuth.engine.checking import LARGE_FILES, Judge
from torchsleuth.findings import Finding
from torchsleuth.source.facts import Facts
from torchsleuth.source.project import Project
from torchsleuth.source.reading import Content
from torchsleuth.source.units import Unit, merged

_MOST_SCRIPTS_FOR_VALUES = 2
_FEW_STEPS = 200  # A unit of so few steps is cheaper to judge in full than in two stages.


class EditorEngine(BatchEngine):
    """Indexes a large project as `check` does. After that, most of what an edit touches can wait.

    Judged at once are the edited file's own units, and enough others to renew each finding that
    points into it. The rest are `postponed`, to be judged elsewhere and brought to `adopt`. Until
    then they keep those of their findings that point into no changed file.

    While the edited file's findings are found again as they were, two more things wait: their
    blame, and those of its functions that never led to the edited one.
    """

    def __init__(self) -> None:
        super().__init__()
        self.postponed: list[Unit] = []
        self._followed: Project | None = None
        self._adopted: set[Unit] = set()
        self._is_indexed = False
        # For each file of the last edit, the digest of its earlier text and how its lines moved.
        self._retyped: dict[str, tuple[str, Shift]] = {}

    def follow(self, project: Project) -> Project:
        """Sets the snapshot that is being edited. Others, such as a run's, are judged whole."""
        self._followed, self._adopted, self._retyped = project, set(), {}
        return project

    def follow_edit(self, project: Project, contents: Mapping[str, Content]) -> Project:
        """Like `follow`, after typing in that snapshot. Nothing is read from disk again."""
        before = self._analyzer.workspace(project)
        earlier = {
            path: (before.digest(("text", path)), before.text(path) or "") for path in contents
        }
        edited = self.follow(self._analyzer.edited(project, contents))
        for path, (digest, text) in earlier.items():
            self._retyped[path] = digest, Shift(text, edited.text(path))
        return edited

    def adopt(self, assessments: Iterable[Assessment]) -> None:
        for assessment in assessments:
            self._assessments[assessment.unit] = assessment
            self._adopted.add(assessment.unit)
            self._latest = None

    def judge_apart(self, project: Project, units: Sequence[Unit]) -> list[Assessment]:
        """Judges units in full, so that another engine can `adopt` the results."""
        assessments = self._judge_here(project, units, blames=True)
        self.forget_traces()
        return assessments

    def forget_traces(self) -> None:
        """Frees the traces, which are most of the memory. Hovers rebuild them when needed."""
        self._analyzer.forget_traces()

    def values_in(self, project: Project, path: str) -> Facts:
        """Facts for hovers: of the file's own units, and of the scripts that run most of it."""
        if len(project.paths) < LARGE_FILES:
            return self.facts(project)
        assessments = self._source(project).assessments
        scripts = {
            v.unit: v.reached[path] for v in assessments if v.unit.is_script and path in v.reached
        }
        units = [assessment.unit for assessment in assessments if assessment.unit.path == path]
        seen = scripts.get(Unit(path, is_script=True), frozenset())
        for _ in range(_MOST_SCRIPTS_FOR_VALUES):
            best = max(scripts, key=lambda unit: len(scripts[unit] - seen), default=None)
            if best and not scripts[best] <= seen:
                units.append(best)
                seen |= scripts[best]
        return self._analyzer.analyze_units(project, units)

    def _known_for(self, project: Project) -> dict[Unit, Assessment]:
        """The assessments to reuse. A run's snapshot gets a copy, to protect the edited one's."""
        is_aside = self._is_indexed and project is not self._followed
        return dict(self._assessments) if is_aside else self._assessments

    @contextmanager
    def _judging(self, project: Project) -> Iterator[Judge]:
        # Checking only the open files does not count as indexing, however many they are.
        is_large = len(project.paths) >= max(LARGE_FILES, len(project.buffers) + 1)
        if project is self._followed:
            self.postponed = []
        if is_large and not self._is_indexed:
            # Index in workers, so that the syntax trees, most of the memory, are freed when they
            # exit.
            with super()._judging(project) as judge:
                yield judge
            self._is_indexed = True
        elif is_large and project is self._followed:
            yield partial(self._judge_nearby, project)
        else:
            yield partial(self._judge_here, project)

    def _judge_nearby(
        self, project: Project, units: Sequence[Unit], blames: bool
    ) -> list[Assessment]:
        if blames or not units:
            return self._judge_here(project, units, blames)
        workspace = self._analyzer.workspace(project)
        by_file = {(unit.path, unit.is_script): old for unit, old in self._assessments.items()}
        near, waiting = [], []
        renewed: set[Finding] = set()
        for unit in units:
            old = self._assessments.get(unit) or by_file.get((unit.path, unit.is_script))
            changed = old.changed_files(workspace) if old else {unit.path}
            moved = set(old.findings_in(changed)) if old else set()
            is_edited = unit.path in changed and unit.path in project.buffers
            # An adopted assessment that does not hold was made from another snapshot's files.
            is_unsettled = unit in self._adopted
            # Judged without its callers, a function may show faults that the callers prevent.
            has_new_callers = bool(unit.called) and unit not in self._assessments
            if is_edited or is_unsettled or has_new_callers or not moved <= renewed:
                near.append(self._renewed(project, unit, old, changed))
                renewed |= moved
            else:
                waiting.append(_for_now(old or Assessment(unit), unit, changed, moved))
        unfinished = (assessment for assessment in (*near, *waiting) if not assessment.is_final)
        self.postponed += [v.unit for v in sorted(unfinished, key=lambda v: not v.findings)]
        return [*near, *waiting]

    def _renewed(
        self, project: Project, unit: Unit, old: Assessment | None, changed: set[str]
    ) -> Assessment:
        """Does only the work near the edit, as long as that finds just what was found before."""
        shifts = {
            path: shift
            for path, (digest, shift) in self._retyped.items()
            if old and old.inputs.get(("parsed", path)) == digest
        }
        if old is None or not changed or not changed <= shifts.keys():
            return self._judge_here(project, [unit], blames=False)[0]
        workspace, part = self._analyzer.workspace(project), unit
        is_alone = changed == {unit.path} and old.unit == unit and not unit.is_script
        if is_alone and old.steps > _FEW_STEPS and (parsed := workspace.parsed(unit.path)):
            part = near_the_edit(unit, old, shifts[unit.path], parsed.syntax)
        (new,) = self._judge_here(project, [part], blames=False)
        if not has_same_findings(old, new, shifts):
            return new if part == unit else self._judge_here(project, [unit], blames=False)[0]
        placed = carried_blame(old, shifts) if new.placed is None else None
        if part == unit and placed is None:
            return new
        return replace(
            new,
            unit=unit,
            reached=dict(merged([old.reached, new.reached])),
            inputs={question: workspace.digest(question) for question in old.inputs} | new.inputs,
            is_final=False,
            placed=new.placed if placed is None else placed,
            steps=max(old.steps, new.steps),
            entries=old.entries | new.entries,
        )


def _for_now(old: Assessment, unit: Unit, changed: set[str], moved: set[Finding]) -> Assessment:
    kept = {name: tuple(f for f in found if f not in moved) for name, found in old.findings.items()}
    return replace(
        old,
        unit=unit,
        findings={name: found for name, found in kept.items() if found},
        problems=tuple(problem for problem in old.problems if problem.path not in changed),
        is_final=False,
    )
