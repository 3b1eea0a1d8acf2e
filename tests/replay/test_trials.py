"""Edits that are tried against a replay's failure, while the replay is still open."""

import os
import signal
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner
from tests.replay.processes import contents, processes_in
from tests.replay.projects import TrainingProject

from torchsleuth.cli.main import cli
from torchsleuth.engine.engine import Engine
from torchsleuth.findings import Edit, Fix, Location
from torchsleuth.replay.replaying import run_replay
from torchsleuth.replay.request import ReplayRequest
from torchsleuth.replay.trials import BUDGET_VARIABLE

TRAIN = """
    from sizes import CLASSES
    model = nn.Linear(4, CLASSES)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(12):
        labels = torch.tensor([0, 1, 2 + (step == 8)])
        loss = F.cross_entropy(model(torch.randn(3, 4)), labels)
        loss.backward()
        optimizer.step()
"""
SIZES = "CLASSES = 3\nfor size in range(2):\n    str(size)\n"
WIDER = {"sizes.py": SIZES.replace("3", "4")}
LOSS = "loss = F.cross_entropy(model(torch.randn(3, 4)), labels)"
# Only a fork of the warm process finds this loaded.
FORKING = "_torchsleuth_probe.warm.forking"
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a warm process")


@pytest.fixture(autouse=True)
def ample_budget(monkeypatch):
    monkeypatch.setenv(BUDGET_VARIABLE, "600")


def investigated(training, investigate, cancelled=lambda: False, **options):
    """The replay's result, and what `investigate` returned, or None if it was not called."""
    found = []
    request = ReplayRequest(training.root, command=training.command, **options)
    result = run_replay(
        request, cancelled=cancelled, investigate=lambda _, t: found.append(investigate(t))
    )
    assert not processes_in(training.root)
    return result, found[0] if found else None


def before_sizes(code):
    """A good edit, which runs `code` first."""
    return {"sizes.py": f"import os, subprocess, sys, time, torch\n{code}\n{WIDER['sizes.py']}"}


@needs_fork
def test_forks_judge_each_edit_by_itself(write_project, any_python):
    training = TrainingProject.write(write_project, any_python, TRAIN, {"sizes_py": SIZES})
    swallowing = f"try: {LOSS}\n    except IndexError: continue"
    leaves_things = before_sizes(
        "assert not os.path.exists('out') and os.path.exists('train.py')\n"
        "os.makedirs('out/inner'); open('out/inner/a', 'w').close(); os.chmod('out', 0o500)\n"
        "subprocess.Popen(['sleep', '600'], start_new_session=True)"
    )
    before = contents(training.root)

    def investigate(trials):
        assert trials.screen({"sizes.py": SIZES.replace("3", "1 + 2")}) == "reproduced"
        stored = contents(training.store.folder, but="")
        assert trials.setback().when == "then"
        assert trials.setback().after == trials.setback().before != ""
        assert trials.screen(WIDER) == trials.judge(WIDER) == "passed"
        assert trials.screen({"sizes.py": "CLASSES = nothing"}) == "next-failure"
        assert trials.setback().when == "earlier"
        stumbling = training.edited(".step()", ".step(); 1 / (step - 8)")
        assert trials.screen({**WIDER, "train.py": stumbling}) == "next-failure"
        assert trials.setback().when == "later"
        assert trials.screen({"sizes.py": "CLASSES = ("}) == "next-failure"
        assert trials.screen({"train.py": training.edited(LOSS, swallowing)}) == "hidden"
        frozen = {**WIDER, "train.py": training.edited("lr=0.1", "lr=0.0")}
        assert trials.judge(frozen) == "hidden"
        late = {**WIDER, "train.py": training.edited(".step()", ".step(); 1 / (step - 11)")}
        assert (trials.screen(late), trials.judge(late)) == ("passed", "next-failure")

        assert [trials.screen(leaves_things) for _ in range(2)] == ["passed", "passed"]
        assert not [p for p in processes_in(training.root) if p.info["cmdline"][:1] == ["sleep"]]
        assert trials.screen(before_sizes("torch.empty(10**9)")) == "not-reached"
        assert trials.screen(before_sizes("time.sleep(600)")) == "not-reached"
        assert trials.screen(before_sizes("os.kill(os.getpid(), 9)")) == "next-failure"
        assert trials.screen(before_sizes(f"assert '{FORKING}' in sys.modules")) == "passed"
        assert contents(training.store.folder, but="") == stored
        return True

    result, was_called = investigated(training, investigate)
    assert (result.outcome, was_called) == ("failed", True)
    assert contents(training.root) == before


@needs_fork
def test_forks_find_modules_as_a_new_interpreter_would(real_project):
    sizes = "import os, sys\nsys.path[:0] = ['old', 'new']\nfrom kinds.count import CLASSES"
    training = real_project(TRAIN, sizes_py=sizes)
    for folder, count in (("old", 3), ("new", 4)):
        package = training.root / folder / "kinds"
        package.mkdir(parents=True)
        (package / "__init__.py").touch()
        (package / "count.py").write_text(f"CLASSES = {count}")
    edits = [
        {"sizes.py": sizes + "\npass"},
        {"old/kinds/count.py": "CLASSES = 4"},
        {"sizes.py": sizes.replace("'old', ", "")},
        {"sizes.py": sizes.replace("from", "os.rename('old', 'gone')\nfrom")},
    ]
    _, outcomes = investigated(training, lambda trials: list(map(trials.screen, edits)))
    assert outcomes == ["reproduced", "passed", "passed", "passed"]


def test_after_trials_a_verdict_takes_one_run(real_project):
    training = real_project(TRAIN.replace("step == 8", "step == 0"), sizes_py=SIZES)
    investigated(training, lambda trials: trials.screen(WIDER))
    training.edit(", labels)", ", labels, ignore_index=3)")
    said = []
    result = run_replay(ReplayRequest(training.root), said.append)
    assert (result.outcome, "ran on the same input" in result.summary) == ("passed", True)
    assert [message for message in said if ": step" not in message] == ["Testing the edit"]


@needs_fork
def test_libraries_are_loaded_with_the_variables_that_the_program_set(
    real_project, tmp_path, monkeypatch
):
    library = "import os\nMODE, PID = os.environ['MODE'], os.getpid()\nos.environ['OWN'] = 'set'"
    (tmp_path / "installed.py").write_text(library)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    sizes = "import os, torch\nos.environ['MODE'] = 'fast'\nimport installed\n" + SIZES
    check = "assert installed.MODE == 'fast' and installed.PID == os.getppid()\nCLASSES = 4"
    check += "\nassert os.environ['OWN'] == 'set' and torch._dynamo.config.verbose"
    training = real_project(TRAIN, sizes_py=sizes)
    training.edit("import numpy", "os.environ['TORCHDYNAMO_VERBOSE'] = '1'\nimport numpy")
    _, outcome = investigated(training, lambda trials: trials.screen({"sizes.py": sizes + check}))
    assert outcome == "passed"


@needs_fork
def test_a_program_that_does_not_fail_in_a_fork_gets_new_interpreters(real_project):
    sizes = f"import sys\nCLASSES = 3 + ('{FORKING}' in sys.modules)\n"
    training = real_project(TRAIN, sizes_py=sizes)
    _, outcome = investigated(training, lambda t: t.screen({"sizes.py": sizes + "UNUSED = 1"}))
    assert outcome == "reproduced"


def test_a_late_failure_is_screened_from_its_snapshot(project):
    program = TRAIN.replace("range(12)", "range(400)").replace("== 8", "== 300")
    training = project(program, sizes_py=SIZES)
    training.record()
    clamped = training.edited("labels)", "labels.clamp(max=2))")
    only_late = clamped.replace("optimizer.step()", "optimizer.step(); assert step != 1")

    def investigate(trials):
        # A wider layer does not fit the snapshot, so that edit runs from step 0.
        return (
            trials.screen({"train.py": only_late}),
            trials.judge({"train.py": only_late}),
            trials.screen(WIDER),
        )

    result, outcomes = investigated(training, investigate)
    assert (result.method, outcomes) == ("snapshot", ("passed", "next-failure", "passed"))


def test_after_an_edit_the_failure_to_clear_is_the_one_shown(project):
    training = project(TRAIN, sizes_py=SIZES)
    training.record()
    training.edit("torch.randn(3, 4)", "torch.randn(3, 5)")
    mended = {"train.py": training.edited("Linear(4,", "Linear(5,")}

    def investigate(trials):
        same = trials.screen({"train.py": training.edited("Linear(4,", "Linear(6,")})
        return same, trials.screen(mended), trials.judge(mended)

    result, outcomes = investigated(training, investigate, replacements=WIDER)
    assert (result.outcome, outcomes) == ("next-failure", ("reproduced", "passed", "passed"))


@pytest.mark.parametrize("end", ["cancel", "budget", "saved edit"])
def test_trials_come_to_an_end(project, monkeypatch, end):
    training, cancels = project(TRAIN, sizes_py=SIZES), []
    if end == "budget":
        monkeypatch.setenv(BUDGET_VARIABLE, "0.001")

    def investigate(trials):
        assert trials.may_screen() and trials.may_judge()
        if end == "cancel":
            cancels.append(True)
        elif end == "saved edit":
            training.edit("3", "2 + 2", "sizes.py")
        else:
            clamped = {"train.py": training.edited("labels)", "labels.clamp(max=2))")}
            assert trials.screen(clamped) == trials.judge(clamped) == "passed"
        return (
            trials.screen({"train.py": training.edited("0.1", "0.2")}),
            trials.may_screen(),
            trials.may_judge(),
        )

    result, seen = investigated(training, investigate, lambda: bool(cancels))
    assert (result.outcome, seen) == ("failed", ("not-reached", False, False))


def test_trials_are_offered_only_against_a_failure_and_with_a_budget(project, monkeypatch):
    training = project(TRAIN, sizes_py=SIZES)
    training.record()
    cursor = Location("train.py", training.line("loss ="))
    assert investigated(training, bool, replacements=WIDER)[1] is None
    assert investigated(training, bool, cursor=cursor)[1] is None
    monkeypatch.setenv(BUDGET_VARIABLE, "0")
    assert investigated(training, bool)[1] is None


def test_a_fix_is_tried_by_the_number_that_it_was_listed_with(project, monkeypatch):
    training, explain = project(TRAIN, sizes_py=SIZES), Engine.explain_replay
    place = Location("sizes.py", 1, 10, 1, 11)
    fixes = [Fix(f"Use {count} classes", (Edit(place, str(count)),)) for count in (4, 2)]

    def with_fixes(engine, result, source, trials=None):
        report = explain(engine, result, source)
        findings = [replace(finding, fixes=tuple(fixes)) for finding in report.findings]
        return replace(report, findings=tuple(findings))

    monkeypatch.setattr(Engine, "explain_replay", with_fixes)
    monkeypatch.chdir(training.root)
    CliRunner().invoke(cli, ["replay", "--", *training.command], catch_exceptions=False)
    fixes.reverse()
    done = CliRunner().invoke(cli, ["replay", "--try-fix", "1"], catch_exceptions=False)
    assert done.exit_code == 0 and "Use 4 classes" in done.stderr


def test_an_interrupt_ends_the_trials_and_keeps_the_report(project, monkeypatch):
    training, explain = project(TRAIN, sizes_py=SIZES), Engine.explain_replay

    def interrupted(engine, result, source, trials):
        assert trials.may_screen()
        os.kill(os.getpid(), signal.SIGINT)
        assert not trials.may_screen()
        return explain(engine, result, source, trials)

    monkeypatch.setattr(Engine, "explain_replay", interrupted)
    monkeypatch.chdir(training.root)
    done = CliRunner().invoke(cli, ["replay", "--", *training.command], catch_exceptions=False)
    assert done.exit_code == 1 and "Target 3" in done.stdout
    assert done.stderr.startswith(f"train.py:{training.line('loss =')}: IndexError: Target 3")
