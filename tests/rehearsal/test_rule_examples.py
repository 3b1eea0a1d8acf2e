"""The examples of every rule that measures, rehearsed."""

import sys
from importlib.util import find_spec

import pytest
from tests.support.analysis import places
from tests.support.rehearsing import loud, rehearse

from torchsleuth.engine.registry import installed_rules

# The other examples and the near misses take too long for CI.
LATER = [pytest.mark.stacks]
RULES = installed_rules().measuring
SILENT = [(rule, [example for example in rule.examples if example.symptom]) for rule in RULES]
EXAMPLES = [
    pytest.param(rule, example, id=f"{rule.name}-{n}", marks=LATER if n or example.needs else [])
    for rule, examples in SILENT
    for n, example in enumerate(examples)
]
HEALTHY = [
    pytest.param(rule, example, source, id=f"{case.id}-{n}", marks=LATER)
    for case in EXAMPLES
    for rule, example in [case.values]
    for n, source in enumerate((example.fixed, *example.near_misses))
]


@pytest.fixture
def rehearsed(write_project, warm):
    def run(example, source, **options):
        if example.needs and not find_spec(example.needs):
            pytest.skip(f"it needs {example.needs}")
        root = write_project({"train.py": source})
        return rehearse(root, (warm(sys.executable), "train.py"), **options)

    return run


@pytest.mark.parametrize(("rule", "example"), EXAMPLES)
def test_a_rehearsal_measures_it_and_tries_its_fix(rule, example, rehearsed):
    report = rehearsed(example, example.bad, tries=True)
    own = [finding for finding in report.findings if finding.rule == rule.name]
    assert own, places(report.findings)
    assert {finding.rule for finding in loud(report)} <= {rule.name}
    assert own[0].location.path == "train.py"
    assert "rehearsal" in {evidence.witness for evidence in own[0].evidence}
    if own[0].fixes and own[0].severity != "hint":
        assert own[0].fixes[0].outcome == "passed"


@pytest.mark.parametrize(("rule", "example", "source"), HEALTHY)
def test_a_rehearsal_leaves_the_healthy_alone(rule, example, source, rehearsed):
    report = rehearsed(example, source)
    assert places(f for f in report.findings if f.rule == rule.name or f.severity != "hint") == []
