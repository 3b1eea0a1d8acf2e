"""Samples that mix, futures that leak and losses that broadcast, by every route that we know."""

import pytest
from tests.rehearsal import flow_programs as programs
from tests.support.rehearsing import rehearse

from torchsleuth.rehearsal.gauges.flow import Flow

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


@pytest.mark.stacks
@pytest.mark.parametrize(
    "source",
    [
        pytest.param(source, id=name)
        for name, source in (programs.MIXED | programs.LEAKING | programs.BROADCAST).items()
        if name in programs.MENDED
    ],
)
def test_the_fix_passes_when_it_is_rehearsed(source, project):
    (finding,) = found_in(project(source), tries=True)
    assert finding.fixes[0].outcome == "passed"


def test_measuring_changes_nothing_that_the_program_computes(project):
    program = project(programs.STATEFUL)
    plain = program.record()
    assert plain.returncode == 0, plain.stderr
    program.edit("expected = None", f"expected = {float(plain.stdout)!r}")
    report = rehearse(program.root, program.command)
    assert report.rehearsal.run.outcome == "completed"
    assert report.rehearsal.readings.first(Flow).checked_future


@pytest.mark.stacks
@pytest.mark.parametrize("is_decoder", [False, True])
def test_a_librarys_model_is_blamed_at_its_configuration(is_decoder, real_project):
    program = real_project(programs.BERT.format(is_decoder=is_decoder))
    found = [(finding.rule, finding.location.line) for finding in found_in(program)]
    assert found == ([] if is_decoder else [("future-leak", program.line("# <-"))])
