"""A rehearsal as one call, in this process."""

import os
from unittest import mock

from tests.support.analysis import project_at

from torchsleuth.engine.engine import Engine
from torchsleuth.engine.settings import load_settings
from torchsleuth.rehearsal.rehearsing import run_rehearsal
from torchsleuth.replay.request import ReplayRequest
from torchsleuth.replay.trials import BUDGET_VARIABLE


def rehearse(root, command, *, tries=False, gpu_memory=None, **options):
    """The report. Edits are tried only if asked, and no rule or gauge may crash on the way."""

    def explain(rehearsal, means):
        return Engine().explain_rehearsal(rehearsal, project_at(root), load_settings(root), means)

    with mock.patch.dict(os.environ, {BUDGET_VARIABLE: "60" if tries else "0"}):
        report = run_rehearsal(ReplayRequest(root, root, command, **options), explain, gpu_memory)
    assert not report.problems
    return report


def loud(report):
    return [finding for finding in report.findings if finding.severity != "hint"]
