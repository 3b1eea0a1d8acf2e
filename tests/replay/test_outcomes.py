"""Which edits count as fixes. The bad label is sample 150 of 200, so it comes at step 37."""

from pathlib import Path

import pytest

from torchsleuth.findings import Location
from torchsleuth.logs import Frame, Incident

LABELS = """
CLASSES = 3
features, labels = torch.randn(200, 4), torch.arange(200) % 3
labels[150] = 3
def main():
    model = nn.Linear(4, CLASSES)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(2):
        for x, y in DataLoader(TensorDataset(features, labels), batch_size=4):
            loss = F.cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
main()
"""
LOSS = "loss = F.cross_entropy(model(x), y)"
NEWLINE = "\n" + " " * 12

EDITS = {
    "nothing that matters": ("CLASSES = 3", "UNUSED = 1\n\nCLASSES = 3", "reproduced"),
    "half the batch size": ("batch_size=4", "batch_size=2", "reproduced"),
    "the bad sample moved earlier": ("labels[150]", "labels[5]", "reproduced"),
    "the call renamed": (LOSS, "loss = nn.CrossEntropyLoss()(model(x), y)", "reproduced"),
    "try": (LOSS, f"try: {LOSS}{NEWLINE}except Exception: continue", "hidden"),
    "suppress": (LOSS, f"with __import__('contextlib').suppress(IndexError): {LOSS}", "hidden"),
    "try around everything": ("\nmain()", "\ntry: main()\nexcept IndexError: pass", "hidden"),
    "a guard on every step": (LOSS, f"if len(y) < 5: continue{NEWLINE}{LOSS}", "hidden"),
    "a guard in the line": (LOSS, f"{LOSS} if len(y) > 5 else model(x).sum()", "hidden"),
    "no training": ("range(2)", "range(0)", "hidden"),
    "a run cut short": ("(features, labels)", "(features[:40], labels[:40])", "not-reached"),
    "another mistake": (LOSS, "loss = F.cross_entropy(model(x), y[:2])", "next-failure"),
    "a loss of NaN": (LOSS, "loss = F.cross_entropy(model(x), y % 3) * math.nan", "next-failure"),
    "more classes": ("CLASSES = 3", "CLASSES = 4", "passed"),
    "the data repaired": ("labels[150] = 3", "labels[150] = 2", "passed"),
    "the label ignored": ("model(x), y)", "model(x), y, ignore_index=3)", "passed"),
    "a guard on the rare batch": (LOSS, f"if y.max() > 2: continue{NEWLINE}{LOSS}", "passed"),
}


@pytest.fixture
def recorded(project):
    training = project(LABELS)
    assert training.record().returncode == 1
    return training


def test_each_edit_gets_its_outcome_without_a_file_being_changed(recorded):
    before = (recorded.root / "train.py").read_bytes()
    results = {
        name: recorded.replay(replacements={"train.py": recorded.edited(old, new)})
        for name, (old, new, _) in EDITS.items()
    }
    assert {name: r.outcome for name, r in results.items()} == {n: e[2] for n, e in EDITS.items()}
    assert (recorded.root / "train.py").read_bytes() == before

    assert results["nothing that matters"].method == "snapshot"
    site = [f for f in results["nothing that matters"].failures[0].incident.frames if f.is_user][-1]
    assert (site.path, site.line) == ("train.py", recorded.line(LOSS) + 2)
    assert results["half the batch size"].failing_step == 75
    assert "same input" in results["the label ignored"].summary
    assert "The whole run went by" in results["the label ignored"].summary
    assert results["more classes"].method == "start"
    assert "model.weight" in results["more classes"].notes[0]
    assert "did not come up again" in results["the data repaired"].summary
    assert "A guard skipped train.py" in results["a guard on the rare batch"].notes[0]
    assert results["a guard on every step"].uncleared[0].incident.exception == "IndexError"


def test_the_failure_is_shown_with_its_operands_and_losses(recorded):
    result = recorded.replay()
    assert (result.outcome, result.failing_step, result.device) == ("reproduced", 37, "cpu")
    violation = result.failures[0].observation.violation
    assert [(element.index, element.value) for element in violation.elements] == [((2,), 3)]
    assert [step for step, _ in result.losses] == list(range(37))


def test_a_run_from_the_start_is_kept_so_that_the_next_replay_can_judge_a_fix(project):
    training = project(LABELS)
    first = training.replay(command=training.command)
    assert (first.outcome, first.failing_step) == ("failed", 37)
    assert first.failures[0].observation.operation == "cross_entropy"
    assert first.recording == training.recording.id
    training.edit("CLASSES = 3", "CLASSES = 4")
    assert training.replay(command=training.command).outcome == "passed"


def test_a_terminal_failure_is_compared_and_its_fix_judged_without_a_recorder(project):
    training = project(LABELS)
    frames = (Frame("/elsewhere/train.py", training.line(LOSS)),)
    earlier = Incident("key", "IndexError", "Target 3 is out of bounds.", frames)
    texts = {"train.py": (training.root / "train.py").read_text()}
    training.edit("CLASSES = 3", "CLASSES = 4")
    unjudged = training.replay(command=training.command, earlier=earlier)
    assert (unjudged.outcome, unjudged.uncleared[0].incident) == ("not-reproduced", earlier)
    judged = training.replay(command=training.command, earlier=earlier, earlier_texts=texts)
    assert judged.outcome == "passed"


def test_a_first_replay_has_the_terminals_variables_and_shows_the_failing_steps_values(project):
    training = project(
        """
        weight = torch.ones(int(os.environ["WIDTH"]), requires_grad=True)
        for step in range(5):
            x = torch.ones(3 + (step == 2))
            (weight * x).sum().backward()
        """
    )
    result = training.replay(command=training.command, environment={"WIDTH": "3"})
    assert (result.outcome, result.failing_step) == ("failed", 2)
    shapes = {v.shape for line in result.values for v in line.values if v.expression == "x"}
    assert shapes == {(4,)}
    assert "WIDTH" not in training.recording.environment


def test_a_healthy_run_completes_and_leaves_no_recording(project):
    training = project(LABELS.replace("CLASSES = 3", "CLASSES = 4"))
    result = training.replay(command=training.command)
    assert (result.outcome, result.steps_executed, result.recording) == ("completed", 100, None)
    assert not (training.root / ".torchsleuth").exists()


SWALLOWED = """
SIZE = 1
def coverage(states):
    others = np.random.randint(0, len(states) - 1, size=8)
    others[others >= 0] += 1
    return states.index_select(0, torch.from_numpy(others)).sum()
def main():
    model, words = nn.Linear(2, 2), 0
    for step in range(10):
        try:
            loss = coverage(model(torch.ones(SIZE, 2)))
            loss.backward()
            words += 1
        except Exception:
            print("dropped a batch")
    print(100 / words)
main()
"""


def test_swallowed_errors_are_the_cause_and_only_their_fix_passes(any_project):
    training = any_project(SWALLOWED)
    training.record()
    cause, fallout = (failure.incident for failure in training.replay().failures)
    assert (cause.exception, cause.swallowed, cause.count) == ("ValueError", True, 10)
    assert (fallout.exception, fallout.follows) == ("ZeroDivisionError", cause.key)

    def outcome(old, new):
        return training.replay(replacements={"train.py": training.edited(old, new)}).outcome

    assert outcome("100 / words", "100 / max(words, 1)") == "reproduced"
    assert outcome("len(states) - 1", "len(states)") == "next-failure"
    assert outcome("SIZE = 1", "SIZE = 4") == "passed"


SLICED = """
labels, weight = [0] * 12 + [5] + [0] * 3, torch.ones(2, requires_grad=True)
for epoch in range(10**9):
    for index in range(16):
        weight[labels[index]].backward()
"""
GROUPED = """
def stream():
    for index in range(10**9):
        yield torch.tensor(5 * (index == 12))
batches, weight = stream(), torch.ones(2, requires_grad=True)
for update in range(10**9):
    for label in [next(batches) for _ in range(8)]:
        weight[label].backward()
"""


@pytest.mark.parametrize(
    ("program", "share"),
    [(SLICED, "One pass over the training"), (GROUPED, "An unknown share of the")],
)
def test_an_epoch_is_a_whole_pass_but_one_updates_batches_are_not(
    project, monkeypatch, program, share
):
    monkeypatch.setenv("TORCHSLEUTH_VERDICT_SECONDS", "2")
    training = project(program)
    training.record()
    training.edit("5", "1")
    result = training.replay()
    assert result.outcome == "passed"
    assert f"{share} data was covered" in result.summary


def test_a_lower_learning_rate_is_judged_from_the_seeds(project):
    training = project(
        """
        RATE = 30.0
        weight = torch.ones(1, requires_grad=True)
        for step in range(60):
            loss = (weight * weight).sum()
            loss.backward()
            with torch.no_grad():
                weight -= RATE * weight.grad
            weight.grad = None
        """
    )
    assert training.record().returncode == 0
    result = training.replay()
    assert (result.outcome, result.method, result.failing_step) == ("reproduced", "snapshot", 11)
    assert result.failures[0].incident.message == "the loss is inf at step 11"
    training.edit("RATE = 30.0", "RATE = 0.1")
    result = training.replay()
    assert (result.outcome, result.method) == ("passed", "start")


def test_skipping_a_diverged_loss_is_no_fix_but_validating_is_no_skip(project, monkeypatch):
    monkeypatch.setenv("TORCHSLEUTH_SNAPSHOT_MB", "0")
    training = project(
        """
        weight = torch.ones(1, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=3.0)
        for phase, batches in (("train", 40), ("validate", 10)):
            for step in range(batches):
                loss = (weight * weight).sum()
                if phase == "train":
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
        """
    )
    training.record()
    guard = ('== "train"', '== "train" and loss.isfinite()')
    assert training.outcomes_of([guard, ("3.0", "0.1")]) == ["hidden", "passed"]


def test_hiding_weights_that_are_not_numbers_is_no_fix(project):
    training = project(
        """
        weight = torch.ones(1, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        for step in range(20):
            loss = (weight * (step != 12)).sqrt().sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        """
    )
    training.record()
    edits = [(".sum()", ".sum().nan_to_num()"), (".sqrt()", ".abs().add(1).sqrt()")]
    assert training.outcomes_of(edits) == ["hidden", "passed"]


def test_a_backward_pass_that_reaches_no_weight_is_no_fix(any_project):
    training = any_project(
        """
        model = nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(5):
            loss = model(torch.ones(2)).detach().sum()
            loss.backward()
            optimizer.step()
        """
    )
    training.record()
    edits = [(".sum()", ".sum().requires_grad_()"), ("loss.backward()", "pass"), (".detach()", "")]
    assert training.outcomes_of(edits) == ["hidden", "hidden", "passed"]


def test_slicing_less_of_the_data_or_exiting_early_is_no_fix(project):
    training = project(SLICED.replace("10**9", "2"))
    training.record()
    exits = ("weight[labels", "if index > 6: sys.exit()\n        weight[labels")
    edits = [("range(16)", "range(9)"), exits, ("[5]", "[1]")]
    assert training.outcomes_of(edits) == ["not-reached", "not-reached", "passed"]
    training.edit(exits[0], exits[1].replace("> 6", "== 12"))
    result = training.replay()
    assert (result.outcome, result.summary[:31]) == ("hidden", "The edit leaves the loop early,")


def test_a_crash_that_the_launcher_does_not_report_is_no_fix(project):
    training = project(SLICED.replace("10**9", "2"))
    training.command = ("sh", "-c", " ".join(training.command) + "; true")
    training.record()
    crash = ("weight[labels", "if index == 12: os.kill(os.getpid(), 9)\n        weight[labels")
    assert training.outcomes_of([crash]) == ["not-reached"]


def test_a_device_mismatch_is_hidden_on_the_plain_cpu(project):
    training = project(
        """
        model = nn.Linear(2, 2).cuda()
        for step in range(5):
            model(torch.ones(2)).sum().backward()
        """
    )
    assert training.record("simulated-cuda").returncode == 1
    assert training.replay().outcome == "reproduced"
    on_cpu = training.replay(device="cpu")
    assert (on_cpu.outcome, len(on_cpu.uncleared)) == ("hidden", 1)
    training.edit("torch.ones(2)", "torch.ones(2).cuda()")
    assert training.replay(device="cpu").outcome == "hidden"
    assert training.replay().outcome == "passed"


@pytest.mark.parametrize("padding", [0, 2**20])
def test_an_edit_to_a_data_file_is_an_edit(project, padding):
    training = project(
        """
        weight = torch.ones(3, requires_grad=True)
        for label in open("labels.txt").read().split():
            weight[int(label)].backward()
        """,
        labels_txt="0 1 2 " * 10 + "7 1" + " " * padding,
    )
    training.record()
    training.edit("7", "2", "labels.txt")
    assert training.replay().outcome == "passed"
    training.edit("0 1 2 2", "0 9 2 2", "labels.txt")
    assert training.replay().outcome == "reproduced"


def test_an_error_in_a_worker_has_the_workers_frames(any_project):
    training = any_project(
        """
        class Rows(Dataset):
            def __len__(self): return 40
            def __getitem__(self, index):
                return torch.ones(1) * (1 / (index - 30))
        weight = torch.ones(1, requires_grad=True)
        for x in DataLoader(Rows(), num_workers=1):
            (weight * x).sum().backward()
        """
    )
    training.record()
    incident = training.replay().failures[0].incident
    assert incident.headline == "ZeroDivisionError: division by zero"
    assert [frame.function for frame in incident.frames if frame.is_user][-1] == "__getitem__"
    work = "return torch.ones(1) * (1 / (index - 30))"
    wrapped = training.edited(work, f"try: {work}\n        except Exception: return torch.ones(1)")
    assert training.replay(replacements={"train.py": wrapped}).outcome == "hidden"
    training.edit("index - 30", "index + 1")
    assert training.replay().outcome == "passed"


def test_a_failure_outside_any_loop_passes_only_while_its_check_remains(project):
    training = project("width = 3\nassert width == 4\nprint('done')\n")
    training.record()
    result = training.replay()
    assert (result.outcome, result.failing_step) == ("reproduced", None)
    deleted = training.edited("assert width == 4\n", "")
    assert training.replay(replacements={"train.py": deleted}).outcome == "hidden"
    training.edit("width = 3", "width = 4")
    assert training.replay().outcome == "passed"


def test_a_failure_that_depends_on_the_outside_world_is_never_cleared(project, monkeypatch):
    training = project("assert 'BROKEN' not in os.environ\n")
    monkeypatch.setenv("BROKEN", "1")
    training.record()
    monkeypatch.delenv("BROKEN")
    assert training.replay().outcome == "not-reproduced"
    training.edit("assert", "unused = 1\nassert")
    result = training.replay()
    assert result.outcome == "not-reproduced"
    assert result.uncleared[0].incident.frames[-1].line == training.line("assert")


def test_replay_to_cursor_shows_the_last_step_of_a_healthy_run(project):
    training = project(
        """
        weight = torch.ones(1, requires_grad=True)
        for step in range(50):
            x = torch.ones(step + 1)
            (weight * x).sum().backward()
        """
    )
    training.record()
    result = training.replay(cursor=Location("train.py", training.line("x = ")))
    assert (result.outcome, result.method) == ("completed", "snapshot")
    (line,) = result.values
    assert [value.shape for value in line.values if value.expression == "x"] == [(50,)]


def test_replay_to_cursor_in_the_failing_step_has_reproduced_the_failure(recorded):
    result = recorded.replay(cursor=Location("train.py", recorded.line(LOSS)))
    assert (result.outcome, result.failing_step) == ("reproduced", 37)


def test_what_the_run_created_is_not_in_the_replays_way(project):
    training = project("os.makedirs('out/run')\nopen('out/run/log', 'x').write('kept')\n1 / 0\n")
    training.record()
    assert training.replay().outcome == "reproduced"
    assert Path(training.root, "out/run/log").read_text() == "kept"


def test_a_replay_does_not_resume_from_the_checkpoints_of_its_own_run(any_project):
    training = any_project(
        """
        if any(map(os.path.lexists, ["last.pt", "best.pt", "latest"])):
            sys.exit()
        time.sleep(0.02)  # Files are stamped by a coarse clock.
        torch.save(torch.ones(1), "last.pt")
        torch.save(torch.ones(1), "best.tmp")
        os.replace("best.tmp", "best.pt")
        os.symlink("last.pt", "latest")
        if os.path.exists("download.txt"):
            os.rename("download.txt", "data.txt")
        1 / int(open("data.txt").read())
        """,
        download_txt="0",
    )
    training.record()
    assert training.replay().outcome == "reproduced"


def test_a_fix_passes_in_a_script_that_never_imports_torch(real_project):
    training = real_project("")
    script = "rows = [1, 2, 3]\nfor at in range(3):\n    print(rows[at + 1])\n"
    (training.root / "train.py").write_text(script)
    training.record()
    edits = [("at + 1", "at"), ("range(3)", "range(0)")]
    assert training.outcomes_of(edits) == ["passed", "hidden"]
