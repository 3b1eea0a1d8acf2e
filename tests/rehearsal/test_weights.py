"""Weights that do not learn: each route is found on its line, and its look-alikes are not."""

import sys

import pytest
from tests.rehearsal import weight_programs as programs
from tests.support.rehearsing import loud, rehearse

FAULTS = {
    "parameter-not-updated": programs.NOT_UPDATED,
    "gradient-cut": programs.CUT,
    "update-rounded-away": programs.ROUNDED,
}
IN_CI = {"unfrozen", "generator", "target-network", "unused-and-logged"}


def case(name, *values):
    return pytest.param(*values, id=name, marks=[] if name in IN_CI else [pytest.mark.stacks])


@pytest.fixture
def alarms(write_project, warm):
    def run(source, **options):
        root = write_project({"train.py": source})
        report = rehearse(root, (warm(sys.executable), "train.py"), **options)
        return [finding for finding in loud(report) if finding.rule in FAULTS], root

    return run


@pytest.mark.parametrize(
    ("rule", "source"),
    [case(name, rule, text) for rule, routes in FAULTS.items() for name, text in routes.items()],
)
def test_it_is_found_on_the_line_to_change(rule, source, alarms):
    found, root = alarms(source)
    lines = (root / "train.py").read_text().splitlines()
    guilty = next(number for number, line in enumerate(lines, 1) if programs.HERE in line)
    assert [(finding.rule, finding.location.line) for finding in found] == [(rule, guilty)]


@pytest.mark.parametrize("source", [case(*item) for item in programs.HEALTHY.items()])
def test_a_look_alike_is_left_alone(source, alarms):
    assert [finding.message for finding in alarms(source)[0]] == []
