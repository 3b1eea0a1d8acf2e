"""What the recorder takes for a failure, where it puts it, and what the program sees of it."""

import os
import subprocess
from textwrap import dedent

import pytest

SET_UP = """
torch.manual_seed(0)
model = nn.Linear(2, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.01)
def loss_of(is_bad=False):
    return model(torch.ones(4, 2) * (math.inf if is_bad else 1)).square().mean()
def plot_loss(is_bad=True):
    return 1 / (not is_bad)
"""


def complaints(done):
    """Some of these programs never step, and are rightly told so."""
    return [line for line in done.stderr.splitlines() if "weights never changed" not in line]


def recorded(project, program):
    training = project(SET_UP + dedent(program))
    done = training.record()
    assert (done.returncode, complaints(done)) == (0, [])
    return training


HEALTHY = {
    "errors between epochs": """
        sched = torch.optim.lr_scheduler.ReduceLROnPlateau(opt)
        for epoch in range(4):
            for step in range(10):
                opt.zero_grad(); loss_of().backward(); opt.step()
            try: sched.step()
            except TypeError: sched.step(1.0)
            try: plot_loss()
            except ZeroDivisionError: pass
        """,
    "a fallback for the loss": """
        for step in range(40):
            try: loss = plot_loss()
            except ZeroDivisionError: loss = loss_of()
            loss.backward()
        """,
    "a skipped update of eight micro-batches": """
        scaler = torch.amp.GradScaler("cpu")
        for step in range(40):
            scaler.scale(loss_of(8 <= step < 16)).backward()
            if step % 8 == 7:
                scaler.step(opt); scaler.update(); opt.zero_grad()
        """,
    "an update skipped on its norm": """
        for step in range(40):
            opt.zero_grad(); loss_of(step in (9, 37)).backward()
            if nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite(): opt.step()
        """,
    "restored weights": """
        saved = {name: value.clone() for name, value in model.state_dict().items()}
        for step in range(10):
            opt.zero_grad(); loss_of(step == 9).backward(); opt.step()
        model.load_state_dict(saved)
        for step in range(30):
            opt.zero_grad(); loss_of().backward(); opt.step()
        """,
}


@pytest.mark.parametrize("program", HEALTHY.values(), ids=HEALTHY)
def test_what_a_program_gets_over_is_no_failure(project, program):
    recording = recorded(project, program).recording
    assert (recording.failed, recording.steps) == (False, 40)


FAILING = {
    "a lost backward pass": """
        for step in range(40):
            try: plot_loss(step == 9)
            except ZeroDivisionError: continue
            loss_of().backward()
        """,
    "a lost update": """
        for step in range(40):
            try:
                loss_of().backward()
                plot_loss(step == 9)
                opt.step()
            except ZeroDivisionError: pass
        """,
    "a list of losses": """
        for step in range(40):
            torch.autograd.backward([loss_of(), loss_of(step == 9)]); opt.step()
        """,
    "spoiled weights behind finite losses": """
        other = nn.Linear(2, 1)
        for step in range(10):
            loss_of(step == 9).backward(); opt.step()
        for step in range(30):
            other(torch.ones(2)).backward()
        """,
    "spoiled running statistics": """
        model = nn.Sequential(nn.BatchNorm1d(2), model)
        for step in range(40):
            model.zero_grad(); loss_of(step == 9).backward()
        """,
    "a gradient that is applied much later": """
        for step in range(40):
            loss_of(step == 9).backward()
            if step == 30: opt.step()
        """,
}


@pytest.mark.parametrize("program", FAILING.values(), ids=FAILING)
def test_lasting_harm_is_a_failure_at_its_first_step(project, program):
    recording = recorded(project, program).recording
    assert ([failure.step for failure in recording.run.failures], recording.steps) == ([9], 40)


def test_a_nan_is_blamed_on_the_backward_that_got_it_and_replayed(project):
    program = """
        other = nn.Linear(2, 1)
        for step in range(40):
            other(torch.ones(2)).backward()
            loss_of(step == 21).backward()
            opt.step()
        """
    training = recorded(project, program)
    (failure,) = training.recording.run.failures
    lines = [frame.line for frame in failure.incident.frames if frame.is_user]
    assert (lines, failure.position[-1][2]) == ([training.line("step == 21")], 21)
    result = training.replay()
    assert (result.outcome, result.method, result.failing_step) == ("reproduced", "snapshot", 21)
    assert result.failures[0].observation


def test_a_sharded_loss_is_read_from_its_local_part(project):
    program = """
        class Sharded(torch.Tensor):
            __slots__ = ("_local_tensor",)
            def to_local(self): pass
        for step in range(3):
            loss = loss_of().as_subclass(Sharded)
            loss._local_tensor = torch.tensor(7.0)
            loss.backward()
        """
    assert dict(recorded(project, program).recording.run.main.losses) == {0: 7, 1: 7, 2: 7}


UNSEEN = """
from torch.utils._python_dispatch import TorchDispatchMode
class Show(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        print(function)
        return function(*args, **(kwargs or {}))
with Show():
    for step in range(6):
        loss_of().backward()
class Empty:
    def __iter__(self): raise StopIteration
try:
    for item in Empty(): print(item)
except Exception as error:
    print(type(error))

graphs, scaler = [], torch.amp.GradScaler("cpu")
def backend(graph, inputs):
    graphs.append(graph)
    return graph.forward
def plain():
    loss_of().backward()
def listed():
    torch.autograd.backward([loss_of() + 1])
def scaled():
    scaler.scale(loss_of() + 2).backward()
def looped():
    for turn in range(10):
        loss_of().backward()
for function in (plain, listed, scaled, looped):
    compiled = torch.compile(function, backend=backend)
    for step in range(6):
        compiled()
    print(len(graphs))
"""


def test_neither_modes_nor_the_compiler_see_the_recorder(project):
    # With these the quick stand-in runs the folder, and no recorder.
    training = project(SET_UP + UNSEEN, sitecustomize_py="", __main___py="import train")
    command, variables = [training.command[0], "."], {**os.environ, "PYTHONPATH": "."}
    plain = subprocess.run(
        command, cwd=training.root, env=variables, capture_output=True, text=True
    )
    done = training.record()
    assert (done.returncode, done.stdout, complaints(done)) == (0, plain.stdout, complaints(plain))
    assert training.recording.steps >= 30


def test_a_snapshot_that_cannot_be_copied_is_abandoned(project):
    program = """
        def dead(tensor): raise RuntimeError("CUDA error: device-side assert triggered")
        for step in range(40):
            loss_of().backward()
            if step == 20: torch.Tensor.contiguous = dead
        """
    steps = [kept.step for kept in recorded(project, program).recording.run.main.snapshots]
    assert steps and max(steps) <= 20
