"""What `check --fix` would make of a project."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from torchsleuth.engine.engine import Engine
from torchsleuth.engine.fixing import choose_fixes, fixed_contents
from torchsleuth.engine.report import Report
from torchsleuth.findings import Finding
from torchsleuth.operations.targets import Targets
from torchsleuth.source.project import Project
from torchsleuth.source.reading import Content

# One fix can uncover the next fault, so fixing takes rounds. The limit also stops two fixes that
# undo each other.
_MOST_ROUNDS = 8


@dataclass(frozen=True)
class Fixed:
    """The project with its new `contents`, and what is then left to report."""

    project: Project
    report: Report
    contents: Mapping[str, Content]
    count: int = 0


def fix_all(state: Fixed, targets: Targets, engine: Engine, unsafe: bool) -> Fixed:
    def checked(contents: Mapping[str, Content], count: int) -> Fixed:
        project = targets.project.edited(contents)
        report = targets.narrowed(engine.check(project, targets.settings))
        return Fixed(project, report, contents, count)

    if any(finding.fixes for finding in state.report.findings):
        # Workers read the files themselves. Check again, so that the fixes fit the text read here.
        state = checked({}, 0)
    tried: set[tuple[str, str, str]] = set()
    for _ in range(_MOST_ROUNDS):
        # A finding that outlived its fix would have the same edit piled on again and again.
        fresh = [finding for finding in state.report.findings if _identity(finding) not in tried]
        chosen = choose_fixes(fresh, state.project, unsafe=unsafe)
        if not chosen:
            break
        tried |= {_identity(finding) for finding, _ in chosen}
        contents = fixed_contents((edit for _, fix in chosen for edit in fix.edits), state.project)
        state = checked({**state.contents, **contents}, state.count + len(chosen))
    return state


def _identity(finding: Finding) -> tuple[str, str, str]:
    return finding.rule, finding.message, str(finding.location)
