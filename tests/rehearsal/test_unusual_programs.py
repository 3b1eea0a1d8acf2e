"""Programs that the probe must not disturb, and endings that must not read as a pass."""

import pytest
from tests.rehearsal.long_programs import program
from tests.support.rehearsing import loud, rehearse

from torchsleuth.reports import answers

stacks = pytest.mark.stacks
TRAINING = "for step in range(5):\n    learn()\n"
GUARDED = """
    def main():
        for step in range(500):
            learn()
        {after}
    try:
        main()
    except {kind} as error:
        print(error)
"""


def rehearsed(written, **options):
    return rehearse(written.root, written.command, **options)


def test_a_step_gets_its_arguments_and_patched_functions_can_be_pickled(project):
    text = """
        import pickle
        class Clipped(torch.optim.SGD):
            def step(self, model, optimizer=None):
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                super().step()
        optimizer = Clipped(model.parameters(), lr=0.1)
        class Chained(torch.optim.lr_scheduler.ExponentialLR):
            def step(self, scheduler=None):
                super().step()
        chained = Chained(optimizer, 0.9999)
        for x, y in loader(20):
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step(model, optimizer="name")
            chained.step(scheduler=None)
            for function in (torch.load, torch.manual_seed, torch.from_numpy, np.random.seed):
                assert pickle.loads(pickle.dumps(function)) is function
    """
    report = rehearsed(project(program(text)))
    assert report.is_clean, report.rehearsal.run.output


@stacks
@pytest.mark.parametrize(("clears", "rules"), [(True, []), (False, ["missing-zero-grad"])])
def test_an_optimizer_may_accumulate_in_its_own_step(project, clears, rules):
    text = f"""
        class Accumulating(torch.optim.SGD):
            calls = 0
            def step(self):
                self.calls += 1
                if self.calls % {4 if clears else 1} == 0:
                    super().step()
                    if {clears}:
                        super().zero_grad()
            def zero_grad(self):
                pass
        optimizer = Accumulating(model.parameters(), lr=0.1)
        for step in range(100):
            learn()
    """
    assert [finding.rule for finding in loud(rehearsed(project(program(text))))] == rules


@stacks
def test_a_password_prompt_is_waiting_and_no_crash(real_project):
    report = rehearsed(real_project("import getpass\ngetpass.getpass('Token: ')"))
    assert not report.findings
    assert "waits for input at train.py:" in report.rehearsal.run.summary


@stacks
@pytest.mark.parametrize("path", ["train.py", "parts.py"])
def test_a_syntax_error_is_shown_on_its_line(real_project, path):
    broken = "for step in range(3)\n    pass\n"
    written = real_project(broken if path == "train.py" else "import parts", parts_py=broken)
    (finding,) = loud(rehearsed(written))
    line = written.line("range(3)") if path == "train.py" else 1
    assert (finding.location.path, finding.location.line) == (path, line)
    assert "syntax" in finding.advice[0]


@stacks
def test_a_catch_all_around_main_does_not_hide_a_crash_after_training(real_project):
    text = GUARDED.format(after="model(torch.zeros(4, 5))", kind="Exception")
    report = rehearsed(real_project(program(text)))
    assert [finding.rule for finding in loud(report)] == ["matmul-shape-mismatch"]


@stacks
@pytest.mark.parametrize(
    "text",
    [
        GUARDED.format(after="import plotting_extra", kind="ImportError"),
        TRAINING + "try:\n    import plotting_extra\nexcept Exception:\n    pass",
    ],
)
def test_an_error_that_the_program_expects_after_training_is_no_crash(real_project, text):
    assert rehearsed(real_project(program(text))).is_clean


@stacks
def test_a_rehearsal_that_could_not_get_past_a_doubt_is_not_clean(project):
    text = """
        for step in range(10_000_000):
            loss = learn()
        assert loss < 1e-9, loss
        assert loss < 1e-8, loss
        assert loss < 1e-7, loss
        saw("end")
    """
    report = rehearsed(project(program(text)))
    assert (report.rehearsal.is_unfinished, loud(report)) == (True, [])
    assert not report.is_clean


@stacks
def test_copies_made_in_a_short_loop_are_not_shown_as_growth(project):
    text = """
        model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(4)), nn.Linear(4, 2))
        optimizer = torch.optim.Adam(model.parameters())
        for step in range(100):
            copies = []
            for weight in model.parameters():
                copies.append(weight.clone().detach())
            learn()
    """
    memory = answers.memory_of(rehearsed(project(program(text))).rehearsal)
    assert memory.growths
    assert not list(answers.growths(memory))


@stacks
def test_a_fix_that_brings_about_an_unconfirmed_failure_does_not_pass(project):
    text = """
        model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
        optimizer = torch.optim.SGD(model[2].parameters(), lr=0.01)
        first = model[0].weight.detach().clone()
        for step in range(10_000_000):
            learn()
        drift = (model[0].weight - first).abs().max().item()
        assert drift < 1e-9, drift
    """
    report = rehearsed(project(program(text)), tries=True)
    (finding,) = [f for f in report.findings if f.rule == "parameter-not-updated"]
    assert [fix.outcome for fix in finding.fixes] == ["next-failure"]


@stacks
def test_a_scripted_model_costs_no_gauge(real_project):
    report = rehearsed(real_project(program("model = torch.jit.script(model)\n" + TRAINING)))
    assert report.is_clean
    assert "modes" in report.rehearsal.readings.gauges
