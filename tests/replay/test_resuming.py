"""Each program is unseeded, and fails at step 57 with a message that sums up all of its state."""

import sys
from textwrap import dedent

import pytest

SETUP = """
def make_model():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1))

def check(step, model, *values):
    state = [float(v.detach().double().sum()) for v in (*model.state_dict().values(), *values)]
    assert step != 57, f"state {sum(state)!r}"

def update(step, x, model, optimizer):
    check(step, model, x)
    optimizer.zero_grad()
    model(x).pow(2).mean().backward()
    optimizer.step()

model = make_model()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
rows = torch.randn(100, 4)
data = TensorDataset(rows)
"""

EPOCHS = """
def main():
    loader, step = DataLoader(data, 4, shuffle=True, %s), 0
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    for epoch in range(5):
        for i, (x,) in enumerate(loader):
            update(step, x, model, optimizer)
            step += 1
        schedule.step()
main()
"""

LOOPS = {
    "loader": EPOCHS % "",
    "workers": EPOCHS % "num_workers=2",
    "persistent workers": EPOCHS % "num_workers=1, persistent_workers=True",
    "a loader's own generator": EPOCHS % "generator=torch.Generator().manual_seed(3)",
    "generator that reshuffles": """
        def batches():
            while True:
                for index in torch.randperm(100).split(4):
                    yield rows[index]
        for step, x in enumerate(batches()):
            update(step, x, model, optimizer)
    """,
    "list shuffled in place": """
        examples, step = rows.tolist(), 0
        for epoch in range(5):
            random.shuffle(examples)
            for start in range(0, 100, 4):
                update(step, torch.tensor(examples[start:start + 4]), model, optimizer)
                step += 1
    """,
    "while with next": """
        loader, step = DataLoader(data, 4, shuffle=True), 0
        batches = iter(loader)
        while step < 100:
            try:
                (x,) = next(batches)
            except StopIteration:
                batches = iter(loader)
                (x,) = next(batches)
            update(step, x, model, optimizer)
            step += 1
    """,
    "next on an endless loader": """
        def endless(loader):
            while True:
                yield from loader
        batches = endless(DataLoader(data, 4, shuffle=True, num_workers=1))
        for step in range(100):
            (x,) = next(batches)
            update(step, x, model, optimizer)
    """,
    "accumulation": """
        pending = []
        for step, (x,) in enumerate(DataLoader(TensorDataset(torch.randn(400, 4)), 4)):
            pending.append(x)
            check(step, model, *pending, *[p.grad for p in model.parameters() if step % 7])
            model(x).mean().backward()
            if len(pending) == 7:
                optimizer.step()
                optimizer.zero_grad()
                pending = []
    """,
    "inner accumulation": """
        for outer in range(40):
            for inner in range(2):
                check(2 * outer + inner, model)
                model(torch.randn(4, 4)).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    """,
    "validation and a step-triggered branch": """
        model[0].weight.requires_grad_(False)
        for step in range(100):
            if step == 20:
                model[0].weight.requires_grad_(True)
                optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
            if step % 19 == 0:
                model.eval()
                for (x,) in DataLoader(data, 10):
                    check(step, model, model(x))
                model.train()
            update(-1, rows[np.random.choice(100, 4)], model, optimizer)
    """,
    "reinforcement learning": """
        from collections import deque, namedtuple
        Move = namedtuple("Move", "state reward")
        class World:
            def __init__(self):
                self.rng, self.state = np.random.default_rng(), np.zeros(4)
            def step(self):
                self.state += self.rng.normal(size=4)
                return Move(self.state.copy(), 1.0)
        world, memory, step = World(), deque(maxlen=70), 0
        for episode in range(20):
            for tick in range(30):
                memory.append(world.step())
                if len(memory) > 40:
                    states = np.stack([move.state for move in random.sample(list(memory), 4)])
                    update(step, torch.tensor(states).float(), model, optimizer)
                    step += 1
    """,
}

MIXED_PRECISION = """
    scaler = torch.amp.GradScaler("cpu", growth_interval=5, init_scale=4.0)
    for step in range(100):
        check(step, model, torch.tensor(scaler.get_scale()))
        with torch.autocast("cpu"):
            loss = model(torch.randn(4, 4)).float().pow(2).mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
"""

FRAMEWORKS = {
    "ignite": """
        from ignite.engine import Engine
        def process(engine, batch):
            update(engine.state.iteration - 1, batch[0], model, optimizer)
        Engine(process).run(DataLoader(data, 4, shuffle=True), max_epochs=5)
    """,
    "lightning": """
        import lightning
        class Task(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.model = model
            def training_step(self, batch, index):
                check(self.global_step, self.model, batch[0])
                return self.model(batch[0]).pow(2).mean()
            def configure_optimizers(self):
                return optimizer
        trainer = lightning.Trainer(max_epochs=5, accelerator="cpu", enable_progress_bar=False)
        trainer.fit(Task(), DataLoader(data, 4, shuffle=True))
    """,
    "transformers": """
        from transformers import Trainer, TrainingArguments
        class Task(nn.Module):
            def __init__(self):
                super().__init__()
                self.model = model
            def forward(self, x):
                check(trainer.state.global_step, self.model, x)
                return {"loss": self.model(x).pow(2).mean()}
        settings = TrainingArguments("out", per_device_train_batch_size=4, use_cpu=True)
        trainer = Trainer(Task(), settings, train_dataset=[{"x": row} for row in rows])
        trainer.train()
    """,
}


def assert_resumes_exactly(training, method="snapshot"):
    done = training.record()
    recorded = training.recording.run.cause
    assert recorded and recorded.incident.message.startswith("state "), done.stderr
    result = training.replay()
    assert (result.outcome, result.method) == ("reproduced", method), result.notes
    assert result.failures[0].incident.message == recorded.incident.message
    assert result.failing_step == 57
    assert result.steps_executed <= 8


@pytest.mark.parametrize("name", LOOPS)
def test_resumes_with_the_very_same_state(any_project, name):
    assert_resumes_exactly(any_project(SETUP + dedent(LOOPS[name])))


def test_resumes_mixed_precision(project):
    assert_resumes_exactly(project(SETUP + dedent(MIXED_PRECISION)))


@pytest.mark.parametrize("name", FRAMEWORKS)
@pytest.mark.stacks
def test_resumes_inside_a_framework(project, name):
    assert_resumes_exactly(project(SETUP + dedent(FRAMEWORKS[name])))


def test_resumes_a_compiled_model_with_a_loop_in_one_graph(project):
    program = """
        def repeated(x):
            for layer in model:
                x = layer(x)
            return x
        compiled = torch.compile(repeated, backend="eager", fullgraph=True)
        for step in range(100):
            check(step, model)
            optimizer.zero_grad()
            compiled(torch.randn(4, 4)).pow(2).mean().backward()
            optimizer.step()
    """
    assert_resumes_exactly(project(SETUP + dedent(program)))


def test_seeking_loads_only_a_few_of_the_skipped_batches(project):
    training = project(
        """
        class Rows(Dataset):
            def __len__(self): return 300
            def __getitem__(self, index):
                print("loading")
                return torch.ones(1) * index
        weight = torch.ones(1, requires_grad=True)
        for x in DataLoader(Rows()):
            assert x != 250
            (weight * x).sum().backward()
        """
    )
    training.record()
    result = training.replay()
    assert (result.outcome, result.failing_step) == ("reproduced", 250)
    assert 0 < result.output.count("loading") < 15


def test_draws_and_discards_when_workers_hold_random_state(project):
    training = project(
        """
        class Walk(Dataset):
            position = 0
            def __len__(self): return 100
            def __getitem__(self, index):
                self.position += 1
                return torch.tensor([self.position])
        weight = torch.ones(1, requires_grad=True)
        for x in DataLoader(Walk(), num_workers=1):
            assert x != 60
            (weight * x).sum().backward()
        """
    )
    training.record()
    result = training.replay()
    assert (result.outcome, result.method, result.failing_step) == ("reproduced", "drain", 59)


def test_starts_again_when_state_is_out_of_reach_and_remembers_that(project):
    training = project(
        """
        import itertools
        weight, tick = torch.ones(1, requires_grad=True), itertools.count().__next__
        for step in range(100):
            assert tick() != 40
            weight.sum().backward()
        """
    )
    training.record()
    first, second = training.replay(), training.replay()
    assert (first.outcome, first.method, first.steps_executed) == ("reproduced", "start", 41)
    assert any("Started again" in note for note in first.notes)
    assert (second.outcome, second.method) == ("reproduced", "start")
    assert not any("Started again" in note for note in second.notes)


def test_a_damaged_snapshot_costs_only_the_shortcut(project):
    training = project(SETUP + dedent(LOOPS["loader"]))
    training.record()
    for file in training.recording.folder.glob("*.pt"):
        file.write_bytes(b"damaged")
    result = training.replay()
    assert (result.outcome, result.method, result.failing_step) == ("reproduced", "start", 57)


def test_a_real_interpreter_resumes_a_module(write_project, real_project, any_python):
    training = real_project(SETUP + dedent(LOOPS["workers"]))
    training.command = (
        any_python,
        *(["-m", "train"] if any_python == sys.executable else ["train.py"]),
    )
    assert_resumes_exactly(training)
