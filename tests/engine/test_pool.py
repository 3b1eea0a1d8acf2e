"""Worker processes give the assessments that one process would, whatever befalls them."""

import pytest
from tests.support.analysis import project_at
from tests.support.samples import RETAINING

from torchsleuth.engine.assessments import judge
from torchsleuth.engine.registry import installed_rules
from torchsleuth.engine.workers.pool import Pool
from torchsleuth.source.analysis import Analyzer
from torchsleuth.source.units import Unit

FATAL_RULE = """\
import os
from torchsleuth.engine.rule import Rule

class Fatal(Rule):
    name = "fatal"

    def check(self, facts):
        if facts.traces[0].path == "train3.py":
            os._exit(9)
        return ()
"""


@pytest.fixture
def project(write_project):
    return project_at(write_project({f"train{number}.py": RETAINING for number in range(8)}))


def judged_in_a_pool(project):
    pool = Pool(project, 2)
    try:
        assessments = pool.judge([Unit(path, is_script=True) for path in project.paths], True)
    finally:
        pool.close()
    return {assessment.unit.path: assessment for assessment in assessments}


def test_assessments_are_those_of_one_process(project):
    rules = installed_rules().checking
    alone = {path: judge(Unit(path, True), project, Analyzer(), rules) for path in project.paths}
    assert all(assessment.findings for assessment in alone.values())
    assert judged_in_a_pool(project) == alone


def test_a_unit_that_kills_its_worker_costs_only_itself(project, tmp_path, monkeypatch):
    metadata = tmp_path / "plugins/fatal-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: fatal\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[torchsleuth.rules]\nfatal = fatal\n")
    (metadata.parent / "fatal.py").write_text(FATAL_RULE)
    monkeypatch.syspath_prepend(metadata.parent)
    assessments = judged_in_a_pool(project)
    lost = assessments.pop("train3.py")
    assert "its process ended" in str(lost.problems[0])
    assert lost.holds_in(Analyzer().workspace(project))
    assert not lost.holds_in(Analyzer().workspace(project.edited({"train3.py": ""})))
    assert [list(assessment.findings) for assessment in assessments.values()] == [
        ["graph-retained"]
    ] * 7
