import os
import sys
from unittest import mock

import pytest
from tests.rehearsal.long_programs import ARTEFACTS, CRASHES, PHASES, program
from tests.support.rehearsing import loud, rehearse

from torchsleuth.rehearsal.rehearsing import run_rehearsal
from torchsleuth.replay.request import ReplayRequest
from torchsleuth.replay.trials import BUDGET_VARIABLE

MOST_STEPS = 100


def cases(table, *quick):
    return [pytest.param(n, marks=() if n in quick else pytest.mark.stacks) for n in table]


def rehearsed(written, **options):
    return rehearse(written.root, written.command, **options)


def crashing(report):
    return report.rehearsal.answers[0]


def assert_saw(report, expected):
    run = report.rehearsal.run
    seen = [line.partition("saw ")[2] for line in run.output.splitlines() if "saw " in line]
    assert (run.outcome, report.rehearsal.doubts) == ("completed", ()), run.output
    assert set(expected) <= set(seen), "\n".join([*seen, *crashing(report).details])
    assert run.steps_executed <= MOST_STEPS


@pytest.mark.parametrize("name", cases(PHASES, "a trainer's own counter"))
def test_every_phase_of_a_long_run_is_reached(project, name):
    text, expected = PHASES[name]
    assert_saw(rehearsed(project(program(text))), expected)


@pytest.mark.parametrize("name", cases(ARTEFACTS, "the best model's file"))
def test_a_failure_of_the_shortening_is_not_reported_and_the_rest_runs(project, name):
    report = rehearsed(project(ARTEFACTS[name]))
    assert not report.rehearsal.run.failures
    assert report.rehearsal.run.outcome == "completed"
    assert "saw end" in report.rehearsal.run.output


@pytest.mark.parametrize("name", cases(CRASHES))
def test_a_late_crash_is_reported(project, name):
    text, exception = CRASHES[name]
    report = rehearsed(project(text))
    failures = report.rehearsal.run.failures
    assert [f.incident.exception for f in failures] == [exception], report.rehearsal.doubts
    assert crashing(report).status == "failed"


def test_a_crash_has_the_real_runs_step(project):
    text = """
        for x, y in loader():
            learn(x.view(4, 4), y)
    """
    report = rehearsed(project(program(text)))
    assert report.rehearsal.run.failing_step == 1_000_000
    assert "at step 1,000,000" in crashing(report).text
    assert [finding.rule for finding in loud(report)] == ["reshape-size-mismatch"]


@pytest.mark.stacks
def test_a_short_run_confirms_its_own_check(project):
    text = """
        for step in range(300):
            learn()
        assert step > 1_000
    """
    assert rehearsed(project(program(text))).rehearsal.run.outcome == "failed"


def test_the_answer_names_the_phases_and_what_never_ran(project):
    text = """
        for step in range(50_000):
            if learn() < 0:
                saw("never")
            if step % 10_000 == 9_999:
                with torch.no_grad():
                    for x, _ in loader(4_000):
                        model(x)
    """
    written = project(program(text))
    answer = crashing(rehearsed(written))
    assert answer.text.endswith("of 50,000 or in the code after training.")
    training, validation, unreached = answer.details
    assert training.startswith(f"Training over `step` at train.py:{written.line('50_000')}")
    assert validation.startswith("Evaluation or sampling over `x`")
    assert unreached == f"Never reached: train.py:{written.line('never')}."


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("model(torch.zeros(4))", "never trained"),
        ("learn()\nanswer = input('Go on? ')", "waits for input at train.py:"),
        pytest.param("int(sys.stdin.readline())", "waits for input", marks=pytest.mark.stacks),
        pytest.param("breakpoint()\nlearn()", "waits for input", marks=pytest.mark.stacks),
        pytest.param("time.sleep(1e6)", "sleeps for longer", marks=pytest.mark.stacks),
    ],
)
def test_a_program_that_does_not_get_on_is_told_so(project, text, said):
    report = rehearsed(project(program(text)))
    assert report.rehearsal.run.outcome == "not-reached"
    assert said in crashing(report).text
    assert crashing(report).status == "not-checked"
    assert not loud(report)


@pytest.mark.stacks
def test_what_was_measured_outlives_the_budget(project):
    text = """
        for step in range(1_000):
            learn()
        while True:
            time.sleep(0.1)
    """
    written = project(program(text))
    rehearsal = rehearsed(written, budget=12).rehearsal
    assert rehearsal.run.outcome == "not-reached"
    assert "The rehearsal ended at train.py:" in rehearsal.run.summary
    assert "budget of 12 s ran out" in rehearsal.run.summary
    assert rehearsal.course.loops and rehearsal.readings.gauges


@pytest.mark.stacks
def test_a_loop_with_no_end_ends_the_rehearsal(project):
    report = rehearsed(project(program("while True:\n    learn()")))
    assert report.rehearsal.run.outcome == "completed"
    assert "has no end" in crashing(report).details[-1]


@pytest.mark.stacks
@pytest.mark.parametrize("ending", ["    if step == 90_000:\n            break", "    pass"])
def test_ranks_take_the_course_that_only_rank_0_sees(real_project, ending):
    text = f"""
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    model = nn.parallel.DistributedDataParallel(model)
    step = 0
    while True:
        learn()
        step += 1
        if rank == 0 and step % 7_000 == 0:
            saw("checkpoint", step)
    {ending}
    torch.distributed.destroy_process_group()
    """
    written = real_project(program(text))
    launch = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
    report = rehearse(written.root, (*launch, "train.py"), device="cpu")
    assert_saw(report, ["checkpoint 7000"])
    assert len(report.rehearsal.readings.processes) >= 2


@pytest.mark.stacks
def test_an_edit_that_only_keeps_the_late_phase_from_running_does_not_pass(project):
    text = """
        for epoch in range(3_000):
            for x, y in loader(4_000):
                learn(x, y)
            if epoch == 2_500:
                learn(torch.zeros(4, 5), y)
    """
    written = project(program(text))
    edits = [("(4, 5)", "(4, 4)"), ("range(3_000)", "range(30)"), ("== 2_500", "== 5_000")]

    def judge(rehearsal, means):
        return [means.trials.judge({"train.py": written.edited(*edit)}) for edit in edits]

    with mock.patch.dict(os.environ, {BUDGET_VARIABLE: "120"}):
        fixed, *hidden = run_rehearsal(ReplayRequest(written.root, None, written.command), judge)
    assert fixed == "passed"
    assert "passed" not in hidden
