"""A verdict sees what a real rerun would: its files, all of its data, none of the old state."""

import pytest

from torchsleuth.replay.replaying import run_replay
from torchsleuth.replay.request import ReplayRequest

TRAINING = """
model = nn.Linear(2, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def update(x, y):
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
EACH_LABEL = """
for y in torch.tensor(labels).split(2):
    update(torch.randn(len(y), 2), y)
"""
ROWS = "0 1 2 " * 10 + "7 1"


def test_a_stale_cache_is_seen_and_named(project):
    training = project(
        TRAINING
        + 'if not os.path.exists("cache.pt"): torch.save([0, 1, 2] * 10 + [7, 1], "cache.pt")\n'
        + 'labels = torch.load("cache.pt")'
        + EACH_LABEL
    )
    training.record()
    training.edit("[7, 1]", "[2, 1]")
    result = training.replay()
    assert result.outcome == "reproduced"
    assert any("left cache.pt" in note for note in result.notes)
    (training.root / "cache.pt").unlink()
    assert training.replay().outcome == "passed"


READERS = {
    "the run that wrote it": f"""
if not os.path.exists("rows.txt"): open("rows.txt", "w").write({ROWS!r})
text = open("rows.txt").read()
""",
    "another program": 'text = os.popen("cat rows.txt").read()\n',
}


@pytest.mark.parametrize("reader", READERS)
def test_an_edit_to_the_data_counts_whoever_reads_it(project, reader):
    program = TRAINING + READERS[reader] + "labels = [int(word) for word in text.split()]"
    training = project(program + EACH_LABEL, **({"rows_txt": ROWS} if "another" in reader else {}))
    training.record()
    training.edit("7", "8", "rows.txt")
    assert training.replay().outcome == "reproduced"
    training.edit("8", "2", "rows.txt")
    assert training.replay().outcome == "passed"


def test_a_run_that_would_pick_up_from_its_checkpoint_can_pass(project):
    training = project(
        TRAINING
        + """
first = torch.load("epoch.pt") if os.path.exists("epoch.pt") else 0
for epoch in range(first, 4):
    torch.save(epoch, "epoch.pt")
    for step in range(10):
        update(torch.randn(2, 2), torch.tensor([0, 1 + 6 * (epoch == 3)]))
"""
    )
    training.record()
    training.edit("6 *", "1 *")
    assert training.replay().outcome == "passed"


SLOW = (
    TRAINING
    + """
labels = torch.arange(4000) % 3
labels[10], labels[3001] = 255, SECOND
loader = DataLoader(TensorDataset(torch.ones(4000, 2), labels), 2)
"""
)
SLOW_LOOPS = {
    "its own loop": "for i, (x, y) in enumerate(loader):\n",
    "a loop that draws ahead": (
        "batches = iter(loader)\nahead = next(batches)\nfor i in range(1999):\n"
        "    (x, y), ahead = ahead, next(batches)\n"
    ),
}


@pytest.mark.parametrize(
    "loop",
    [
        pytest.param(loop, id=name, marks=[pytest.mark.stacks] if number else [])
        for number, (name, loop) in enumerate(SLOW_LOOPS.items())
    ],
)
@pytest.mark.parametrize(("second", "outcome"), [("254", "reproduced"), ("255", "passed")])
def test_data_that_the_model_has_no_time_for_is_skimmed(
    project, monkeypatch, loop, second, outcome
):
    monkeypatch.setenv("TORCHSLEUTH_VERDICT_SECONDS", "15")
    # Five minutes of training.
    body = "    time.sleep(0.15)\n    update(x, y)\n"
    training = project(SLOW.replace("SECOND", second) + loop + body)
    training.record()
    training.edit("model(x), y)", "model(x), y, ignore_index=255)")
    result = training.replay()
    assert result.outcome == outcome
    assert result.steps_executed < 200
    if outcome == "reproduced":
        assert abs(result.failing_step - 1500) <= 1
        assert result.failures[0].observation.violation.elements[0].value == 254
    else:
        assert "more held no new value" in result.summary


def test_a_verdict_that_cannot_finish_gives_its_share_and_its_first_answer_early(
    project, monkeypatch
):
    monkeypatch.setenv("TORCHSLEUTH_VERDICT_SECONDS", "1")
    training = project(
        TRAINING
        + """
for row in range(10**6):
    update(torch.randn(2, 2), torch.tensor([0, 1 + 6 * (row == 30)]))
""".replace("for row in range(10**6)", "for (row,) in DataLoader(TensorDataset(torch.arange(1e6)))")
    )
    training.record()
    training.edit("6 *", "1 *")
    said = []
    result = run_replay(ReplayRequest(training.root), said.append)
    assert result.outcome == "passed"
    assert "1% of the data was covered" in result.summary
    assert any(line.startswith("Past the failing step") for line in said)


def test_a_snapshot_neither_carries_the_old_state_nor_spares_the_early_steps(project):
    training = project(
        """
        weight, history = torch.ones(30, requires_grad=True), []
        for step in range(50):
            history.append(step)
            pass
            weight[len(history)].backward()
        """
    )
    training.record()

    def outcome(new):
        return training.replay(replacements={"train.py": training.edited("pass", new)}).outcome

    assert outcome("if len(history) == 10: history.clear()") == "passed"
    assert outcome("assert step != 3; history.clear()") == "next-failure"


def test_state_that_no_optimizer_holds_is_checked_too(any_project):
    training = any_project(
        """
        model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1))
        model.register_buffer("mask", torch.tensor(-math.inf))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(20):
            x = torch.randn(4, 2) / (step != 12)
            loss = model(x).pow(2).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        """
    )
    training.record()
    guard = training.edited(
        "    optimizer.zero", "    if loss != loss: continue\n    optimizer.zero"
    )
    result = training.replay(replacements={"train.py": guard})
    assert (result.outcome, "BatchNorm1d.running_mean" in result.summary) == ("hidden", True)
    training.edit(" / (step != 12)", "")
    assert training.replay().outcome == "passed"


SCALED = """
model = nn.Linear(2, 3)
optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
for step in range(60):
    x = torch.ones(1, 2) * (math.inf if OVERFLOWS else 1)
    loss = F.cross_entropy(model(x), torch.tensor([LABEL]))
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    if step == 0: print(loss.item())
"""


def scaled(project, overflows, label="0"):
    training = project(SCALED.replace("OVERFLOWS", overflows).replace("LABEL", label))
    return training, training.record()


def test_a_step_that_the_scaler_skips_is_no_failure_and_the_loss_is_kept_unscaled(project):
    training, done = scaled(project, "step in (5, 59)")
    assert not training.recording.failed
    assert training.recording.run.main.losses[0] == (0, float(done.stdout))


def test_a_skipped_step_does_not_hide_the_crash_behind_it(project):
    training, _ = scaled(project, "step == 5", label="3 * (step == 40)")
    assert training.replay().failures[0].incident.exception == "IndexError"
    training.edit("3 * (", "4 * (")
    assert training.replay().outcome == "reproduced"
    training.edit("4 * (", "2 * (")
    assert training.replay().outcome == "passed"


@pytest.mark.parametrize("first", [20, 56])
def test_a_scaler_that_never_recovers_is_a_failure(project, first):
    training, _ = scaled(project, f"step >= {first}")
    assert training.recording.headline == f"the loss is nan at step {first}"
    result = training.replay()
    assert (result.outcome, result.failing_step) == ("reproduced", first)


CONTROL_FLOW = {
    "an exception of its own": """
        class Converged(Exception): pass
        def train():
            for step in range(20):
                weight.sum().backward()
                if step == 9:
                    raise Converged
        try:
            train()
        except Converged:
            pass
        """,
    "a look-up": """
        cache = {}
        for step in range(20):
            try:
                loss = cache[step % 2] * weight.sum()
                loss.backward()
            except KeyError:
                cache[step % 2] = 1
        """,
    "a search for the batch size": """
        def train(size):
            for step in range(20):
                if size > 8: raise RuntimeError("CUDA out of memory")
                weight.sum().backward()
        for size in (32, 16, 8):
            try:
                train(size)
            except Exception:
                continue
        """,
}


@pytest.mark.parametrize("program", CONTROL_FLOW.values(), ids=CONTROL_FLOW)
def test_an_exception_that_steers_the_program_is_no_failure(project, program):
    training = project("\n        weight = torch.ones(1, requires_grad=True)" + program)
    assert training.record().returncode == 0
    assert training.recording.steps and not training.recording.failed


def test_catching_the_programs_own_check_is_no_fix(project):
    training = project(
        """
        weight = torch.ones(1, requires_grad=True)
        def train(step):
            if step == 9:
                raise ValueError("a bad row")
            weight.sum().backward()
        for step in range(20):
            train(step)
        """
    )
    training.record()
    training.edit("    train(step)", "    try: train(step)\n    except ValueError: pass")
    assert training.replay().outcome == "hidden"


PHASES = (
    TRAINING
    + """
for step in range(10**9):
    for phase in ("train", "validate"):
        for y in (torch.arange(40) % 3 + 1).split(2):
            if phase == "train":
                update(torch.randn(2, 2), y)
    if step == 2:
        break
"""
)


def test_only_the_edits_own_guards_count_against_it(project):
    training = project(PHASES)
    training.record()
    training.edit(" + 1)", ")")
    call = "update(torch.randn(2, 2), y)"
    edits = {
        ("def update(x, y):", "def update(x, y):\n    if not len(y): return"): "passed",
        (call, f"if y[0] == 1: {call}"): "hidden",
        (call, f"{call}\n                if y[0] == 1: break"): "hidden",
        ("(torch.arange(40) % 3).split(2)", "iter((torch.arange(40) % 3).split(2)[:3])"): "hidden",
    }
    assert training.outcomes_of(edits) == list(edits.values())


def test_another_error_does_not_reproduce_a_device_side_assert(project, monkeypatch):
    training = project(
        """
        weight = torch.ones(1, requires_grad=True)
        for step in range(110):
            on_gpu = "GPU" in os.environ
            if on_gpu and step == 100:
                raise RuntimeError("CUDA error: device-side assert triggered")
            dtype = torch.int if step == 92 and not on_gpu else None
            (weight @ torch.ones(1, dtype=dtype)).backward()
        """
    )
    monkeypatch.setenv("GPU", "1")
    training.record()
    monkeypatch.delenv("GPU")
    assert training.replay().outcome == "not-reproduced"


def test_a_failure_is_on_disk_before_the_process_can_be_aborted(real_project):
    training = real_project(
        """
        weight = torch.ones(20, requires_grad=True)
        try:
            for step in range(30):
                weight[step].backward()
        finally:
            os.kill(os.getpid(), 9)
        """
    )
    training.record()
    assert training.recording.headline.startswith("IndexError: index 20")


def test_a_diverged_checkpoint_that_a_rerun_would_load_is_no_pass(project):
    training = project(
        TRAINING
        + """
done = os.path.exists("last.pt") and model.load_state_dict(torch.load("last.pt"))
for step in range(0 if done else 12):
    update(torch.ones(2, 2) / (step != 5), torch.tensor([0, 1]))
torch.save(model.state_dict(), "last.pt")
"""
    )
    training.record()
    training.edit(" / (step != 5)", "")
    result = training.replay()
    assert result.outcome == "hidden"
    assert any("left last.pt" in note for note in result.notes)


GUARDED = """
model = nn.Linear(2, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def batches():
    for y in (torch.arange(80) % 3).split(2):
        pass
        yield y
for step, y in enumerate(batches()):
    scores = model(torch.randn(2, 2))
    loss = F.cross_entropy(scores, y)
    loss = loss + scores[:step % 2].max()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def test_a_guard_may_spare_a_term_but_not_the_update_or_the_data(project):
    training = project(GUARDED)
    training.record()
    training.edit("loss = loss +", "if step % 2: loss = loss +")
    edits = {
        ("pass", "pass"): "passed",
        ("pass", "if y[0] == 1: return"): "hidden",
        ("optimizer.step()", "if step < 3: optimizer.step()"): "hidden",
    }
    assert training.outcomes_of(edits) == list(edits.values())


def test_validation_still_runs_after_a_skimmed_pass(project, monkeypatch):
    monkeypatch.setenv("TORCHSLEUTH_VERDICT_SECONDS", "12")
    loop = "for x, y in loader:\n    time.sleep(0.05)\n    update(x, y)\n"
    validation = "F.cross_entropy(model(x), y * 0 + 255)\n"
    training = project(SLOW.replace("SECOND", "255") + loop + validation)
    training.record()
    training.edit("model(x), y)", "model(x), y, ignore_index=255)")
    result = training.replay()
    assert (result.outcome, result.failing_step) == ("reproduced", 2000)
