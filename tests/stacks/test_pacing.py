"""A framework's own loop gets to its validation, its checkpoints and its end."""

import sys

import pytest
from tests.rehearsal.long_programs import program
from tests.rehearsal.test_pacing import assert_saw
from tests.replay.projects import TrainingProject
from tests.support.rehearsing import rehearse

pytestmark = pytest.mark.stacks

LIGHTNING = """
import lightning as L
from lightning.pytorch.callbacks import ModelCheckpoint

class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        for index in range(10_000_000):
            yield torch.randn(4), index % 2

class Task(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = model
    def training_step(self, batch, index):
        if len(batch[0]) < 4:
            saw("short", index)
        return F.cross_entropy(self.model(batch[0]), batch[1])
    def validation_step(self, batch, index):
        self.model(batch[0])
    def on_validation_end(self):
        saw("validated", self.current_epoch)
    def on_save_checkpoint(self, checkpoint):
        saw("saved", self.global_step)
    def configure_optimizers(self):
        return optimizer

trainer = L.Trainer(logger=False, enable_progress_bar=False, accelerator="cpu", {options})
trainer.fit(Task(), {data}, loader(400_000))
saw("end", trainer.global_step)
saw("end")
"""

TRAINER = """
from transformers import Trainer, TrainerCallback, TrainingArguments

class Task(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = model
    def forward(self, x, labels):
        if len(x) < 4:
            saw("short")
        logits = self.model(x)
        return dict(loss=F.cross_entropy(logits, labels), logits=logits)

class Watcher(TrainerCallback):
    def on_evaluate(self, args, state, control, **details):
        saw("validated", state.global_step)
    def on_save(self, args, state, control, **details):
        saw("saved", state.global_step)

def collate(rows):
    x, labels = torch.utils.data.default_collate(rows)
    return dict(x=x, labels=labels)

arguments = TrainingArguments(
    "out", per_device_train_batch_size=4, disable_tqdm=True, logging_strategy="no", {options}
)
trainer = Trainer(
    Task(), arguments, collate, Rows(40_003), Rows(80_000), callbacks=[Watcher()]
)
trainer.train()
saw("end", trainer.state.global_step, len(trainer.predict(Rows(40_001)).predictions))
"""

IGNITE = """
from ignite.engine import Engine, Events, create_supervised_evaluator
from ignite.metrics import Accuracy

trainer = Engine(lambda engine, batch: learn(*batch))
evaluator = create_supervised_evaluator(model, dict(accuracy=Accuracy()))

@trainer.on(Events.EPOCH_COMPLETED(every=30))
def validate():
    evaluator.run(loader(400_000))
    saw("validated", trainer.state.epoch)

@trainer.on(Events.ITERATION_COMPLETED(every=123_456))
def save():
    saw("saved", trainer.state.iteration)

trainer.run(loader(40_003), max_epochs=100)
saw("end", trainer.state.iteration)
"""

ACCELERATE = """
from accelerate import Accelerator

accelerator = Accelerator(gradient_accumulation_steps=2)
model, optimizer, batches = accelerator.prepare(model, optimizer, loader(40_003))
updates = 0
for epoch in range(100):
    for x, y in batches:
        with accelerator.accumulate(model):
            accelerator.backward(F.cross_entropy(model(x), y))
            optimizer.step()
            optimizer.zero_grad()
        if accelerator.sync_gradients:
            updates += 1
            if updates % 200_000 == 0:
                saw("saved", updates)
        if updates >= 300_000:
            break
    if updates >= 300_000:
        break
    saw("last batch", len(x))
saw("end", updates)
"""

RUNS = {
    "lightning by epochs": (
        LIGHTNING.format(
            options="max_epochs=200, check_val_every_n_epoch=70", data="loader(4_003)"
        ),
        ["short 1000", "validated 69", "end 200200"],
    ),
    "lightning by steps": (
        LIGHTNING.format(
            options="max_steps=90_000, val_check_interval=7_000, accumulate_grad_batches=2, "
            "callbacks=[ModelCheckpoint(every_n_train_steps=33_333)]",
            data="loader(40_000)",
        ),
        ["validated 0", "saved 33333", "end 90000"],
    ),
    "lightning on a stream": (
        LIGHTNING.format(options="max_epochs=20", data="DataLoader(Stream(), batch_size=4)"),
        ["validated 0", "validated 19", "end"],
    ),
    "trainer by steps": (
        TRAINER.format(
            options="max_steps=90_000, eval_strategy='steps', eval_steps=7_000, save_steps=14_000, "
            "gradient_accumulation_steps=2, load_best_model_at_end=True"
        ),
        ["short", "validated 7000", "saved 14000", "end 90000 40001"],
    ),
    "trainer by epochs": (
        TRAINER.format(options="num_train_epochs=50, eval_strategy='epoch', save_strategy='epoch'"),
        ["short", "validated 10001", "saved 10001", "end 500050 40001"],
    ),
    "ignite": (IGNITE, ["validated 30", "saved 123456", "end 1000100"]),
    "accelerate": (ACCELERATE, ["last batch 3", "saved 200000", "end 300000"]),
}


@pytest.mark.parametrize("name", RUNS)
def test_every_phase_is_reached(write_project, name):
    text, expected = RUNS[name]
    written = TrainingProject.write(write_project, sys.executable, program(text), {})
    assert_saw(rehearse(written.root, written.command, budget=150), expected)
