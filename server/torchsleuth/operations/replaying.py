"""Replays a failure and explains it: as the files are, with one of its fixes, or with a patch."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

from torchsleuth.engine.batch import BatchEngine
from torchsleuth.engine.engine import Engine
from torchsleuth.engine.fixing import fixed_contents
from torchsleuth.engine.report import Report
from torchsleuth.findings import Fix
from torchsleuth.findings.command_line import as_replacement
from torchsleuth.patches.applying import Patched
from torchsleuth.rehearsal.recounting import replay_or_count
from torchsleuth.rehearsal.rehearsing import Means
from torchsleuth.replay.edits import Edits
from torchsleuth.replay.notebooks.replaying import with_python_command
from torchsleuth.replay.recordings import Store
from torchsleuth.replay.replaying import choose_recording
from torchsleuth.replay.request import ReplayRequest
from torchsleuth.replay.result import ReplayResult
from torchsleuth.replay.trials import Trials
from torchsleuth.source.project import Project

_NOTHING_TO_MEND = (
    "No failure was recorded without the patch, so there is nothing to judge it against. "
    "With the patch, the run ended with no failure."
)


@dataclass(frozen=True)
class Replays:
    """Runs and explains replays. `while_trying` wraps the trying of edits on a shown failure."""

    progress: Callable[[str], None]
    stop: threading.Event = field(default_factory=threading.Event)
    while_trying: Callable[[ReplayResult], AbstractContextManager[object]] = nullcontext
    engine: Engine = field(default_factory=BatchEngine)

    def of_files(self, request: ReplayRequest, project: Project) -> Report:
        explained: list[Report] = []

        def investigate(result: ReplayResult, trials: Trials) -> None:
            with self.while_trying(result):
                explained.append(self.engine.explain_replay(result, project, trials))

        def examine(result: ReplayResult, means: Means) -> None:
            explained.append(self.engine.explain_replay(result, project, means=means))

        result = replay_or_count(request, self.progress, self.stop.is_set, investigate, examine)
        return explained[0] if explained else self.engine.explain_replay(result, project)

    def of_fix(
        self, request: ReplayRequest, project: Project, fix: Fix, shown: ReplayResult
    ) -> tuple[Report, Project]:
        """Replays with `fix`, which is for the failure that was `shown`.

        Returns the report and the edited project, to which the report's locations refer.
        """
        contents = fixed_contents(fix.edits, project)
        texts = {path: text for path, text in contents.items() if isinstance(text, str)}
        notebooks = {path: new for path, new in contents.items() if not isinstance(new, str)}
        texts |= as_replacement(fix.command)
        saved = {path: old for path in notebooks if (old := project.notebook(path))}
        request = replace(_against(request, shown), notebooks=notebooks, earlier_notebooks=saved)
        result = self._run(replace(request, replacements=texts))
        project = project.edited(contents)
        return self.engine.explain_replay(result, project), project

    def of_patch(
        self, request: ReplayRequest, project: Project, patch: Patched
    ) -> tuple[Report, Project]:
        """Replays with a patch. Returns the report and the patched project."""
        request, notes = self._against_current_failure(request)
        saved = {path: old for path in patch.notebooks if (old := project.notebook(path))}
        request = replace(request, notebooks=patch.notebooks, earlier_notebooks=saved)
        result = self._run(replace(request, replacements=patch.files))
        if result.outcome == "completed":
            result = replace(result, outcome="not-reproduced", summary=_NOTHING_TO_MEND)
        project = project.edited(patch.contents)
        result = replace(result, notes=(*notes, *result.notes))
        return self.engine.explain_replay(result, project), project

    def _against_current_failure(self, request: ReplayRequest) -> tuple[ReplayRequest, list[str]]:
        """Replays edited files first, so the patch gets no credit for what they have fixed."""
        recording = choose_recording(with_python_command(request), Store(request.root))
        if request.recording or not (recording and recording.run.cause):
            return request, []
        if Edits(recording, recording.root, {}).is_cosmetic:
            return request, []
        now = self._run(request)
        request = replace(request, budget=max(request.budget - now.seconds, 1))
        if now.outcome == "passed":
            return request, ["Your files pass without the patch too."]
        if now.outcome != "next-failure":
            return request, []
        note = "Your edits since the recording led to a new failure, which was recorded."
        return _against(request, now), [note]

    def _run(self, request: ReplayRequest) -> ReplayResult:
        return replay_or_count(request, self.progress, self.stop.is_set)


def _against(request: ReplayRequest, shown: ReplayResult) -> ReplayRequest:
    """Has an edit judged against the failure that was shown, which may not be the recorded one."""
    is_new = shown.failures and shown.outcome in ("next-failure", "not-reproduced")
    earlier = shown.failures[0].incident if is_new else request.earlier
    return replace(request, recording=shown.recording, earlier=earlier)
