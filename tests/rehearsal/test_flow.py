"""Samples that mix, futures that leak and losses that broadcast, by every route that we know."""

import pytest
from tests.rehearsal import flow_programs as programs
from tests.support.rehearsing import rehearse

FAULTS = {
    "samples-mixed": programs.MIXED,
    "future-leak": programs.LEAKING,
    "loss-shape-mismatch": programs.BROADCAST,
}
IN_CI = {"view-of-state", "buffer", "causal-convolution"}


def case(name, *values):
    return pytest.param(*values, id=name, marks=[] if name in IN_CI else [pytest.mark.stacks])


def found_in(project, **options):
    report = rehearse(project.root, project.command, **options)
    assert (report.rehearsal.run.outcome, report.rehearsal.faults) == ("completed", {})
    assert "flow" in report.rehearsal.readings.gauges
    return [finding for finding in report.findings if finding.rule in FAULTS]


@pytest.mark.parametrize(
    ("rule", "source"),
    [case(name, rule, source) for rule, some in FAULTS.items() for name, source in some.items()],
)
def test_the_line_to_change_is_named(rule, source, project):
    program = project(source)
    found = found_in(program)
    assert [(f.rule, f.location.line) for f in found] == [(rule, program.line("# <-"))]


@pytest.mark.parametrize(
    "source",
    [
        case(
            *entry,
        )
        for entry in programs.HEALTHY.items()
    ],
)
def test_a_look_alike_is_left_alone(source, project):
    assert found_in(project(source)) == []
