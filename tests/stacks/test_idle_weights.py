"""Weights that do not learn under Lightning, the Trainer, peft and DDP."""

import sys

import pytest
from tests.rehearsal.weight_programs import HEAD, HERE
from tests.support.rehearsing import loud, rehearse

pytestmark = pytest.mark.stacks

LIGHTNING = (
    HEAD
    + """
import lightning as L


class Task(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.last = model, nn.Linear(1, 1)

    def training_step(self, batch):
        x, y = batch
        return F.mse_loss(self.last(self.net(x)), y)

    def configure_optimizers(self):
        return {optimizer}


L.Trainer(
    accelerator="cpu",
    precision={precision}
    max_epochs=2,
    logger=False,
    enable_checkpointing=False,
).fit(Task(), torch.utils.data.DataLoader(batches(), batch_size=None))
"""
)
TRAINER = """
import torch
from peft import LoraConfig, get_peft_model
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

config = BertConfig(
    vocab_size=20, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
)
model = BertForSequenceClassification(config)
{setup}
rows = [{{"input_ids": torch.randint(20, (6,)), "labels": n % 2}} for n in range(96)]
settings = TrainingArguments("out", max_steps=12, use_cpu=True, report_to=[], save_strategy="no")
Trainer(model, settings, train_dataset=rows, optimizers=(optimizer, None)).train()
"""
LORA = 'model = get_peft_model(model, LoraConfig(target_modules=["query"], task_type="SEQ_CLS"))'
ADAM = "optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)"
RANKS = (
    HEAD
    + """
torch.distributed.init_process_group("gloo")
torch.manual_seed(torch.distributed.get_rank())
model.forward = lambda x: model.head(model.body(x){cut}
)
wrapped = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
optimizer = Adam(wrapped.parameters())
for x, y in batches():
    optimizer.zero_grad()
    F.mse_loss(wrapped(x), y).backward()
    optimizer.step()
"""
)
CASES = {
    "lightning-one-of-two": (
        "parameter-not-updated",
        LIGHTNING.format(optimizer=f"Adam(self.net.parameters()){HERE}", precision="32,"),
    ),
    "lightning-true-half": (
        "update-rounded-away",
        LIGHTNING.format(
            optimizer="Adam(self.parameters(), lr=1e-5)", precision=f'"bf16-true",{HERE}'
        ),
    ),
    "adapters-after-the-optimizer": (
        "parameter-not-updated",
        TRAINER.format(setup=f"{ADAM}{HERE}\n{LORA}"),
    ),
    "adapters-in-a-reentrant-checkpoint": (
        "gradient-cut",
        TRAINER.format(
            setup='model.gradient_checkpointing_enable({"use_reentrant": True})'
            f"{HERE}\nmodel.disable_input_require_grads()\n"
            f"model.bert.embeddings.requires_grad_(False)\n{ADAM}"
        ),
    ),
    "ranks": ("gradient-cut", RANKS.format(cut=f".detach(){HERE}")),
}


@pytest.mark.parametrize(("rule", "source"), CASES.values(), ids=CASES)
def test_it_is_found_on_the_line_to_change(rule, source, write_project):
    root = write_project({"train.py": source})
    launcher = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
    command = (sys.executable, *(launcher if "gloo" in source else ()), "train.py")
    found = loud(rehearse(root, command))
    lines = (root / "train.py").read_text().splitlines()
    guilty = next(number for number, line in enumerate(lines, 1) if HERE in line)
    assert [(finding.rule, finding.location.line) for finding in found] == [(rule, guilty)]


def test_a_llama_keeps_its_own_layers_on_simulated_cuda(write_project):
    """On a GPU, transformers would take kernels for them from its hub."""
    program = """
        import torch
        from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

        sizes = dict(hidden_size=32, intermediate_size=64, num_attention_heads=2)
        config = LlamaConfig(vocab_size=40, num_hidden_layers=1, **sizes)
        AutoModelForCausalLM.from_config(config).save_pretrained("base")
        model = AutoModelForCausalLM.from_pretrained("base")
        rows = [{"input_ids": row, "labels": row} for row in torch.randint(40, (64, 16))]
        trainer = Trainer(model, TrainingArguments("out", report_to=[]), None, rows, rows)
        trainer.evaluate()
        trainer.train()
    """
    report = rehearse(write_project({"train.py": program}), (sys.executable, "train.py"))
    assert (report.rehearsal.run.outcome, loud(report)) == ("completed", [])
