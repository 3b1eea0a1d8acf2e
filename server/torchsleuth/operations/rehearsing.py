"""Rehearses a command, and explains what was measured."""

from __future__ import annotations

from collections.abc import Callable

from torchsleuth.engine.batch import BatchEngine
from torchsleuth.engine.report import Report
from torchsleuth.engine.settings import Settings
from torchsleuth.findings import InputError
from torchsleuth.rehearsal.rehearsing import Means, run_rehearsal
from torchsleuth.rehearsal.result import Rehearsal
from torchsleuth.replay.request import ReplayRequest
from torchsleuth.replay.result import ReplayResult
from torchsleuth.source.project import Project


def rehearse(
    request: ReplayRequest,
    project: Project,
    settings: Settings,
    gpu_memory: int | None,
    progress: Callable[[str], None],
    cancelled: Callable[[], bool] = lambda: False,
    before_trials: Callable[[ReplayResult], None] = lambda crash: None,
) -> Report:
    words = request.command or ("",)
    if len(words) <= 2 and words[-1].endswith(".ipynb"):
        raise InputError("a notebook cannot be rehearsed; export it as a script first")

    def explain(rehearsal: Rehearsal, means: Means) -> Report:
        if means.trials and rehearsal.run.failures and not cancelled():
            before_trials(rehearsal.run)
        progress("Reading the measurements")
        return BatchEngine().explain_rehearsal(rehearsal, project, settings, means)

    return run_rehearsal(request, explain, gpu_memory, progress, cancelled)
